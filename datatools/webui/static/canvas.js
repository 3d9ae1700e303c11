// Pointer gestures that draw and edit shapes. The editor owns the shapes and the selection.

import { setChildren, svg } from "./dom.js";
import {
  computeArea,
  computeBounds,
  clamp,
  getCorners,
  fitToBox,
  toSvgPath,
  getRings,
  translateShape,
  mapRings,
} from "./geometry.js";
import { renderShape } from "./picture.js";
import { getClassColour } from "./status.js";
import { Viewport } from "./viewport.js";

const DRAG_THRESHOLD_PX = 3; // pointer movement that turns a click into a drag
const CLOSE_DISTANCE_PX = 8; // a click this near the first vertex closes the polygon
const BOX_HANDLE_GAP_PX = 9; // keeps the box handles off the vertex handles
const MAX_VISIBLE_LABELS = 40; // more label texts would hide the photo
const MIN_SIDE = 0.5; // in photo pixels

const hasArea = ([x1, y1, x2, y2]) => Math.min(x2 - x1, y2 - y1) >= MIN_SIDE;

export class Canvas {
  viewport = new Viewport(() => this.editor.draft && this.drawActive());
  shapeLayer = svg("g");
  activeLayer = svg("g");
  points = []; // vertices of the polygon being drawn

  constructor(editor) {
    this.editor = editor;
    const { surface } = this.viewport;
    surface.append(this.shapeLayer, this.activeLayer);
    surface.addEventListener("pointerdown", (event) => this.handlePointerDown(event));
    surface.addEventListener("pointermove", (event) => this.handlePointerMove(event));
    surface.addEventListener("pointerup", (event) => this.handlePointerUp(event));
    surface.addEventListener("pointercancel", () => this.cancelGesture());
    surface.addEventListener("dblclick", () => this.closePolygon());
    surface.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  get photo() {
    return this.editor.draft.base;
  }

  get isInteracting() {
    return Boolean(this.gesture || this.points.length);
  }

  draw() {
    const { draft, selected, tool } = this.editor;
    this.viewport.surface.dataset.tool = tool;
    // Smaller shapes are drawn last, so that every shape is clickable.
    const shapes = draft.shapes
      .filter((shape) => shape !== selected)
      .sort((a, b) => computeArea(b.box) - computeArea(a.box));
    setChildren(
      this.shapeLayer,
      shapes.map((shape) =>
        this.bindGesture(renderShape(shape), () => this.createSelectGesture(shape))
      ),
      shapes.length < MAX_VISIBLE_LABELS && shapes.map((shape) => renderLabel(shape)),
    );
    this.drawActive();
  }

  drawActive(pointer) {
    const shape = this.gesture?.shape ?? this.editor.selected;
    if (this.points.length) {
      const d = toSvgPath([pointer ? [...this.points, pointer] : this.points]).slice(0, -1);
      const line = [svg("path", { class: "halo", d }), svg("path", { class: "outline", d })];
      const vertices = this.points.map((point) => this.createHandle(point, "point"));
      return setChildren(
        this.activeLayer,
        svg("g", { class: "mark", "--colour": getClassColour(this.editor.label) }, line, vertices),
      );
    }
    if (!shape) return setChildren(this.activeLayer);
    const body = this.bindGesture(renderShape(shape, "strong selected"), () =>
      this.createMoveGesture(shape)
    );
    const handles = [
      this.createBoxHandles(shape),
      shape.kind === "polygon" && this.createVertexHandles(shape)
    ];
    setChildren(
      this.activeLayer,
      body,
      renderLabel(shape, true),
      svg("g", { "--colour": getClassColour(shape.label) }, handles),
    );
  }

  /** A pointerdown on `element` starts the gesture that `createGesture` returns. */
  bindGesture(element, createGesture) {
    element.addEventListener(
      "pointerdown",
      (event) => (this.startGesture = () => createGesture(event))
    );
    return element;
  }

  createHandle([cx, cy], style) {
    return svg("circle", {
      cx,
      cy,
      r: (style === "middle" ? 3 : 4.5) / this.viewport.scale,
      class: `handle ${style}`,
    });
  }

  createBoxHandles(shape) {
    const gap = shape.parts ? BOX_HANDLE_GAP_PX / this.viewport.scale : 0;
    const getCoordinate = (axis, side) => {
      const [start, end] = [shape.box[axis] - gap, shape.box[axis + 2] + gap];
      return start + ((side + 1) * (end - start)) / 2;
    };
    const sides = [-1, 0, 1]
      .flatMap((x) => [-1, 0, 1].map((y) => [x, y]))
      .filter(([x, y]) => x || y);
    return sides.map(([x, y]) => {
      const cursor = !x ? "ns" : !y ? "ew" : x === y ? "nwse" : "nesw";
      return this.bindGesture(
        this.createHandle([getCoordinate(0, x), getCoordinate(1, y)], `side ${cursor}`),
        () => this.createResizeGesture(shape, [x, y]),
      );
    });
  }

  createVertexHandles(shape) {
    return getRings(shape).map((ring, ringIndex) => {
      const editRing = (transform) =>
        mapRings(
          shape,
          (points, index) => (index === ringIndex ? transform(points) : points),
          this.photo,
        );
      return ring.map((point, index) => {
        const next = ring[(index + 1) % ring.length];
        const isLongEdge =
          Math.hypot(next[0] - point[0], next[1] - point[1]) * this.viewport.scale > 24;
        const midpoint = [(point[0] + next[0]) / 2, (point[1] + next[1]) / 2];
        const insertGesture = {
          onDrag: (to) => editRing((points) => points.toSpliced(index + 1, 0, this.clampPoint(to))),
        };
        const moveGesture = {
          onDrag: (to) => editRing((points) => points.with(index, this.clampPoint(to)))
        };
        const removeGesture = {
          onClick: () =>
            ring.length > 3 && this.commitShape(editRing((points) => points.toSpliced(index, 1))),
        };
        return [
          isLongEdge &&
            this.bindGesture(this.createHandle(midpoint, "middle"), () => insertGesture),
          this.bindGesture(this.createHandle(point, "point"), (event) =>
            event.button === 2 || event.altKey ? removeGesture : moveGesture,
          ),
        ];
      });
    });
  }

  clampPoint = ([x, y]) => [clamp(x, 0, this.photo.width), clamp(y, 0, this.photo.height)];

  /** Dragging an unselected shape pans, so that navigating a dense photo never moves a label. */
  createSelectGesture = (shape) => ({ onClick: () => this.editor.selectShape(shape) });

  createMoveGesture = (shape) => ({
    onDrag: (to, from) => translateShape(shape, to[0] - from[0], to[1] - from[1], this.photo),
    onClick: (point) => this.editor.selectShape(this.findNextShapeAt(shape, point) ?? shape),
  });

  /** Cycle through the shapes at a point, since the selected shape covers the others. */
  findNextShapeAt(shape, [x, y]) {
    const containsPoint = ({ box: [x1, y1, x2, y2] }) => x1 <= x && x <= x2 && y1 <= y && y <= y2;
    const hits = this.editor.draft.shapes
      .filter(containsPoint)
      .sort((a, b) => computeArea(a.box) - computeArea(b.box));
    return hits[(hits.indexOf(shape) + 1) % hits.length];
  }

  createResizeGesture = (shape, sides) => ({
    onDrag: (to, from) => {
      const box = [...shape.box];
      sides.forEach((side, axis) => {
        const [shift, max] = [to[axis] - from[axis], axis ? this.photo.height : this.photo.width];
        if (side < 0) box[axis] = clamp(box[axis] + shift, 0, box[axis + 2] - MIN_SIDE);
        if (side > 0) box[axis + 2] = clamp(box[axis + 2] + shift, box[axis] + MIN_SIDE, max);
      });
      return fitToBox(shape, box, this.photo);
    },
  });

  handlePointerDown(event) {
    const [{ tool, isLocked }, startGesture] = [this.editor, this.startGesture];
    this.startGesture = null;
    document.activeElement.blur(); // restores the keyboard shortcuts
    const isHandle = event.target.classList.contains("handle") && startGesture;
    let gesture = {};
    if (isLocked || event.button === 1 || (event.button === 2 && !isHandle)) gesture = {};
    else if (isHandle) gesture = startGesture();
    else if (tool === "select")
      gesture = startGesture?.() ?? { onClick: () => this.editor.selectShape(null) };
    else if (tool === "polygon") gesture = { onClick: (point) => this.addPoint(point) };
    else
      gesture = {
        isNew: true,
        onDrag: (to, from) =>
          this.editor.createShape({ kind: "box", box: computeBounds([from, to], this.photo) }),
      };
    this.gesture = { ...gesture, from: this.viewport.toPhotoPoint(event), lastEvent: event };
    this.viewport.surface.setPointerCapture(event.pointerId);
  }

  handlePointerMove(event) {
    const { gesture, viewport } = this;
    if (!gesture) return this.points.length && this.drawActive(viewport.toPhotoPoint(event));
    const [dx, dy] = [
      event.clientX - gesture.lastEvent.clientX,
      event.clientY - gesture.lastEvent.clientY,
    ];
    if (!(gesture.isDrag ||= Math.hypot(dx, dy) > DRAG_THRESHOLD_PX)) return;
    gesture.lastEvent = event;
    if (!gesture.onDrag) return viewport.panBy(dx, dy);
    gesture.shape = gesture.onDrag(viewport.toPhotoPoint(event), gesture.from);
    this.drawActive();
  }

  handlePointerUp() {
    const { gesture } = this;
    this.gesture = null;
    if (gesture?.shape) this.commitShape(gesture.shape, gesture.isNew);
    else if (gesture && !gesture.isDrag) gesture.onClick?.(gesture.from);
  }

  commitShape(shape, isNew) {
    if (hasArea(shape.box)) this.editor.putShape(shape, isNew ? null : this.editor.selected);
    else this.draw();
  }

  /** Returns whether a gesture or a polygon was in progress. */
  cancelGesture() {
    const { isInteracting } = this;
    this.gesture = null;
    this.points = [];
    this.draw();
    return isInteracting;
  }

  addPoint(point) {
    const isNear = (other, radius) =>
      other && Math.hypot(other[0] - point[0], other[1] - point[1]) * this.viewport.scale < radius;
    if (this.points.length > 2 && isNear(this.points[0], CLOSE_DISTANCE_PX))
      return this.closePolygon();
    if (!isNear(this.points.at(-1), DRAG_THRESHOLD_PX)) this.points.push(this.clampPoint(point));
    this.editor.selectShape(null);
  }

  removePoint() {
    this.points.pop();
    this.drawActive();
  }

  closePolygon() {
    const { points } = this;
    if (points.length < 3) return;
    this.points = [];
    this.commitShape(
      this.editor.createShape({
        kind: "polygon",
        parts: [points],
        holes: [],
        box: computeBounds(points, this.photo),
      }),
      true,
    );
  }
}

/** Position the label text at the shape's top left, above any handles. */
function renderLabel({ label, score, box, parts }, hasHandles) {
  const points = hasHandles || !parts ? getCorners(box) : parts.flat();
  const [x, y] = points.reduce((top, point) =>
    point[0] + point[1] < top[0] + top[1] ? point : top,
  );
  const attributes = {
    x, y, dy: hasHandles ? "-1.5em" : "-.4em", "--colour": getClassColour(label)
  };
  return svg("text", attributes, score ? `${label} ${score.toFixed(2)}` : label);
}
