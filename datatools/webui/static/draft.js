// The unsaved shapes of one photo, with undo and redo. Shapes are immutable.

import { buildObjectEdit, wrapObjectEdits, buildPhotoEdit } from "./edits.js";
import { status } from "./status.js";

// The server computes a polygon's box, and derives the outline of other shapes from the box.
const getGeometry = ({ kind, box, parts, holes }) =>
  kind === "polygon" ? { polygon: ["polygon", parts, holes] } : { box };

const isDeepEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);

const isSameShape = (first, second) =>
  Boolean(first && second) &&
  first.label === second.label &&
  isDeepEqual(getGeometry(first), getGeometry(second));

const findById = (shapes, id) => shapes.find((shape) => id && shape.id === id);

export class Draft {
  #undoStack = [];
  #redoStack = [];

  constructor(base, shapes = base.objects) {
    Object.assign(this, { base, shapes });
  }

  setShapes(shapes) {
    this.#undoStack.push(this.shapes);
    this.#redoStack = [];
    this.shapes = shapes;
  }

  undo = () => this.#restoreShapes(this.#undoStack, this.#redoStack);
  redo = () => this.#restoreShapes(this.#redoStack, this.#undoStack);

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  #restoreShapes(from, to) {
    if (!from.length) return false;
    to.push(this.shapes);
    this.shapes = from.pop();
    return true;
  }

  get isChanged() {
    return this.#diffObjects().length > 0;
  }

  #diffObjects() {
    const removed = this.base.objects.filter(({ id }) => !findById(this.shapes, id));
    const edits = this.shapes.map((shape) => {
      const original = findById(this.base.objects, shape.id);
      if (!original) return { label: shape.label, ...getGeometry(shape) };
      const isMoved = !isDeepEqual(getGeometry(original), getGeometry(shape));
      return (
        !isSameShape(original, shape) &&
        buildObjectEdit(original, { label: shape.label, ...(isMoved && getGeometry(shape)) })
      );
    });
    return [
      ...removed.map((original) => buildObjectEdit(original, { remove: true })),
      ...edits.filter(Boolean)
    ];
  }

  /** Build the outbox entry. Saving pre-labels marks all of them as checked. */
  toEntry() {
    const { base, shapes } = this;
    const isPrelabel = base.guessed || base.shelf === "prelabels";
    const objects = this.#diffObjects();
    const edit = isPrelabel
      ? buildPhotoEdit(base, { objects, checked: true })
      : wrapObjectEdits(base, objects);
    const newClassShapes = shapes.filter(
      (shape) => shape.isNewClass && !status.classes.includes(shape.label),
    );
    return {
      title: base.name,
      order: base.shelf === "prelabels" ? "accept" : "change",
      body: { edits: [edit], new_classes: [...new Set(newClassShapes.map(({ label }) => label))] },
      base,
      shapes,
    };
  }

  /** Three-way merge onto the current `photo`. A conflicting object is kept in both versions. */
  rebaseOnto(photo) {
    const localChanges = this.shapes.filter(
      (shape) => !isSameShape(findById(this.base.objects, shape.id), shape)
    );
    const isUnchanged = (object) => isSameShape(findById(this.base.objects, object.id), object);
    const shapes = photo.objects.flatMap((object) => {
      if (!isUnchanged(object)) return [object];
      const local = findById(this.shapes, object.id);
      return local ? [localChanges.includes(local) ? local : object] : [];
    });
    for (const shape of localChanges.filter(
      (local) => !shapes.some((other) => isSameShape(local, other))
    )) {
      shapes.push({ ...shape, id: 0, kind: shape.parts ? "polygon" : "box" });
    }
    const draft = new Draft(photo);
    if (new Draft(photo, shapes).isChanged) draft.setShapes(shapes);
    return draft;
  }
}
