// Base class of both editors: draft, tools and shortcuts. Subclasses implement navigation.

import { Canvas } from "./canvas.js";
import { setChildren, html, showToast } from "./dom.js";
import { Draft } from "./draft.js";
import { getContextRegion } from "./geometry.js";
import { discardEntry, findEntry, isSending, putEntry } from "./outbox.js";
import { View } from "./routes.js";
import { status } from "./status.js";
import { drawTools, TOOLS } from "./tools.js";

let lastLabel; // default class of new shapes, kept across photos

export class Editor extends View {
  canvas = new Canvas(this);
  heading = html("div", { class: "heading" });
  panel = html("aside", { class: "tools" });
  footer = html("div", { class: "actions" });
  body = html("div", { class: "editor" });
  element = this.body;
  tool = "select";
  selected = null;
  newClasses = [];

  get entry() {
    return this.draft && findEntry(this.draft.base);
  }

  /** The photo's outbox entry was sent, saved, discarded or adopted from a closed tab. */
  get isOutOfSync() {
    return this.entry !== this.knownEntry;
  }

  get isLocked() {
    const { gone, aside } = this.draft.base;
    return this.isOutOfSync || isSending(this.entry) || gone || Boolean(aside);
  }

  get labels() {
    return [
      ...new Set([
        ...status.classes,
        ...this.newClasses,
        ...this.draft.shapes.map(({ label }) => label),
      ]),
    ];
  }

  get label() {
    return this.labels.includes(lastLabel) ? lastLabel : this.labels[0];
  }

  /** Display the server's version of `photo`, with any uncommitted local edits applied. */
  openPhoto(photo) {
    const [entry, displayed] = [findEntry(photo), this.draft?.base];
    const isSamePhoto = displayed?.id === photo.id;
    const isUnchanged = isSamePhoto && JSON.stringify(displayed) === JSON.stringify(photo);
    if (isUnchanged && entry?.state !== "refused" && !this.isOutOfSync) return this.draw();
    this.knownEntry = entry;
    const index = isSamePhoto ? this.draft.shapes.indexOf(this.selected) : -1;
    const isEditable = !photo.gone && !photo.aside;
    if (!entry) this.draft = new Draft(photo);
    else if (isEditable) this.draft = new Draft(entry.base, entry.shapes).rebaseOnto(photo);
    else this.draft = new Draft({ ...photo, objects: entry.base.objects }, entry.shapes);
    if (!isSamePhoto || !entry) this.warning = "";
    if (entry && isEditable && entry.state !== "waiting") {
      const hasChanged = entry.base.version !== photo.version || entry.base.digest !== photo.digest;
      this.warning = hasChanged
        ? "This photo was changed meanwhile. Both changes are shown: check them, and save."
        : entry.problem;
      this.persistDraft();
    }
    this.selected = this.draft.shapes[index] ?? null;
    if (!this.canvas.viewport.element.isConnected) {
      setChildren(
        this.body,
        html("div", { class: "stage" }, this.heading, this.canvas.viewport.element, this.footer),
        this.panel,
      );
    }
    this.canvas.viewport.showPhoto(photo);
    this.canvas.cancelGesture();
    this.draw();
  }

  clearState() {
    this.draft = undefined;
  }

  persistDraft() {
    const { entry, draft } = this;
    this.knownEntry = draft.isChanged ? { ...draft.toEntry(), state: "draft" } : undefined;
    if (this.knownEntry) putEntry(this.knownEntry, entry);
    else discardEntry(entry);
  }

  /** A subclass passes `isStale` to force a reload of the photo. */
  onStatusChange(previous, isStale) {
    this.isStale ||= isStale || previous.revision !== status.revision;
    const needsReload =
      this.isStale || (this.draft && this.isOutOfSync) || this.entry?.state === "refused";
    if (needsReload && !this.isBusy && !this.canvas.isInteracting) {
      this.isStale = false;
      this.refresh();
    }
    if (this.draft) this.drawToolbars();
  }

  updateShapes(shapes, selected) {
    if (this.isLocked) return;
    this.draft.setShapes(shapes);
    this.selected = selected;
    this.persistDraft();
    this.draw();
  }

  putShape(shape, oldShape) {
    const { shapes } = this.draft;
    this.updateShapes(
      oldShape ? shapes.with(shapes.indexOf(oldShape), shape) : [...shapes, shape],
      shape
    );
  }

  createShape = (geometry) => ({ id: 0, ...this.buildLabelFields(this.label), ...geometry });
  buildLabelFields = (label) => ({
    label,
    isNewClass: !status.classes.includes(label),
    score: null
  });

  selectShape(shape) {
    this.selected = shape;
    this.draw();
  }

  focusShape(shape) {
    this.selectShape(shape);
    this.canvas.viewport.fitRegion(getContextRegion(shape.box, this.draft.base));
  }

  setTool(tool) {
    if (tool !== "select" && !this.label) return showToast("Add a class first.", "warning");
    Object.assign(this, { tool, selected: tool === "select" ? this.selected : null });
    this.canvas.cancelGesture();
    this.draw();
  }

  setLabel(label) {
    lastLabel = label;
    if (this.selected && this.selected.label !== label)
      this.putShape({ ...this.selected, ...this.buildLabelFields(label) }, this.selected);
    else this.draw();
  }

  addClass(input) {
    const label = input.value.normalize("NFC").trim();
    input.blur();
    if (!label) return;
    this.newClasses.push(label);
    this.setLabel(label);
  }

  removeSelected() {
    if (this.canvas.points.length) this.canvas.removePoint();
    else if (this.selected)
      this.updateShapes(
        this.draft.shapes.filter((shape) => shape !== this.selected),
        null,
      );
  }

  get canUndo() {
    return Boolean(
      this.draft && !this.isLocked && (this.draft.canUndo || this.canvas.points.length),
    );
  }

  undo(step = this.draft.undo) {
    if (this.canvas.points.length) return this.canvas.removePoint();
    if (this.isLocked || !step()) return;
    this.selected = null;
    this.persistDraft();
    this.draw();
  }

  discardDraft() {
    discardEntry(this.entry);
  }

  handleKey(key) {
    const { draft, canvas, selected } = this;
    if (!draft) return false;
    if (canvas.gesture) return key === "Escape" && canvas.cancelGesture();
    const tool = TOOLS.find(([, , letter]) => letter === key);
    if (tool) return this.setTool(tool[0]);
    if (/^[1-9]$/.test(key) && this.labels[key - 1]) return this.setLabel(this.labels[key - 1]);
    if (canvas.points.length && key === "Enter") return canvas.closePolygon();
    if (canvas.points.length && key === "Escape") return canvas.cancelGesture();
    if (selected && key === "Escape") return this.selectShape(null);
    const next = draft.shapes[(draft.shapes.indexOf(selected) + 1) % draft.shapes.length];
    const isFitted =
      canvas.viewport.region?.join() === [0, 0, draft.base.width, draft.base.height].join();
    const action = {
      Delete: () => this.removeSelected(),
      Backspace: () => this.removeSelected(),
      "Ctrl+Z": () => this.undo(draft.redo),
      "Ctrl+y": () => this.undo(draft.redo),
      "+": () => canvas.viewport.zoomBy(1.5),
      "=": () => canvas.viewport.zoomBy(1.5),
      "-": () => canvas.viewport.zoomBy(1 / 1.5),
      f: () => (selected && isFitted ? this.focusShape(selected) : canvas.viewport.fitPhoto()),
      n: () => next && this.focusShape(next),
      h: () => void canvas.viewport.surface.classList.toggle("bare"),
      ...(!canvas.points.length && this.getKeyBindings()),
    }[key];
    return action ? void action() : false;
  }

  draw() {
    this.canvas.viewport.surface.classList.remove("bare");
    this.canvas.draw();
    this.drawToolbars();
    if (!this.panel.querySelector("input:focus")) drawTools(this);
  }

  drawToolbars() {
    const { draft, entry } = this;
    const { base } = draft;
    const warning = base.gone
      ? "This photo has been taken out of the dataset."
      : base.aside
        ? `This photo is set aside (${base.aside}). Mend its files first.`
        : this.warning;
    const renderKey = JSON.stringify([
      base.id,
      base.version,
      base.guessed,
      warning,
      entry?.state,
      this.formatPosition(),
      this.isWaiting(),
    ]);
    if (renderKey === this.toolbarRenderKey) return;
    this.toolbarRenderKey = renderKey;
    const createBadge = (variant, text) => html("span", { class: `badge ${variant}` }, text);
    setChildren(
      this.heading,
      html("h2", { class: "file", title: base.file }, base.name),
      base.shelf === "photos" && base.split !== "all" && createBadge("note", base.split),
      base.guessed && createBadge("warning", "unchecked guesses"),
      entry && createBadge("warning", this.isWaiting() ? "waiting to be saved" : "not saved yet"),
      html("span", { class: "muted" }, this.formatPosition()),
      warning && html("p", { class: "remark warning" }, warning),
    );
    setChildren(this.footer, this.renderButtons());
  }

  isWaiting = () => this.entry?.state === "waiting";
}
