// A paginated grid of photos or object crops, with bulk actions on the selection.

import { getJson } from "./api.js";
import {
  createButton,
  formatCount,
  setChildren,
  html,
  createNotice,
  formatNumber,
  createSelect
} from "./dom.js";
import { buildObjectEdit, wrapObjectEdits, buildPhotoEdit } from "./edits.js";
import { renderFilterBar, extractFilter } from "./filters.js";
import { submitEntry, listWaiting } from "./outbox.js";
import { renderCrop, renderShape, renderPhoto } from "./picture.js";
import { buildHash, navigateTo, View } from "./routes.js";
import { getClassColour, status } from "./status.js";

const PAGE_SIZE = { photos: 48, objects: 96 };
const THUMBNAIL_SIZE_PX = 400;
const MAX_OVERLAYS = 80;

const getItemKey = ({ photo, object }) => `${photo}/${object}`;

export class GridView extends View {
  filterBar = html("div", { class: "filters" });
  body = html("div", { class: "cells" });
  footer = html("div", { class: "actions" });
  element = html("div", { class: `grid of-${this.name}` }, this.filterBar, this.body, this.footer);
  start = Number(this.params.start ?? 0);
  noun = this.name.slice(0, -1);
  selected = new Set();
  cells = [];

  async load() {
    const { name, params, start } = this;
    this.drawFilters();
    const page = await this.awaitLatest(
      getJson("grid", { ...extractFilter(params), of: name, start, length: PAGE_SIZE[name] }),
    );
    if (start && start >= page.total && status.indexed) return this.goToOffset(0);
    const renderKey = JSON.stringify([
      page.items,
      page.photos,
      page.items.length || status.indexed
    ]);
    this.page = page;
    if (renderKey !== this.cellsRenderKey) this.drawCells();
    this.cellsRenderKey = renderKey;
    this.drawSelection();
  }

  clearState() {
    this.cellsRenderKey = this.page = undefined;
  }

  onStatusChange(previous) {
    const watchedKeys = [
      "revision",
      "catalogueRevision",
      "indexed",
      this.params.finding && "queueRevision",
    ];
    if (watchedKeys.some((name) => previous[name] !== status[name])) this.refresh();
    else if (this.page) this.drawSelection();
  }

  handleKey(key) {
    const { selected, page, cells } = this;
    if (!page) return false;
    if (key === "ArrowRight" || key === "ArrowLeft")
      return this.stepPage(key === "ArrowLeft" ? -1 : 1);
    if (key === "Ctrl+a") return this.setSelected(page.items, true);
    if (key === "Escape") return this.setSelected(page.items, false);
    if (!selected.size || !cells.length) return false;
    if (key === "x" || key === "Delete") return this.dropSelected();
    if (key === "e" || key === "Enter") return this.editItem(this.getSelectedItems()[0]);
    const label = /^[1-9]$/.test(key) && this.name === "objects" && status.classes[key - 1];
    return label ? this.relabelSelected(label) : false;
  }

  stepPage(step) {
    const start = this.start + step * PAGE_SIZE[this.name];
    if (start >= 0 && start < this.page.total) this.goToOffset(start);
  }

  goToOffset = (start) => navigateTo(this.name, { ...this.params, start });
  editItem = ({ photo, object }) =>
    navigateTo("edit", { ...this.params, from: this.name, photo, object });
  getSelectedItems = () => this.page.items.filter((item) => this.selected.has(getItemKey(item)));

  findObject = ({ photo, object }) =>
    this.page.photos[photo].objects.find(({ id }) => id === object);

  setSelected(items, isSelected) {
    for (const item of items) this.selected[isSelected ? "add" : "delete"](getItemKey(item));
    this.drawSelection();
  }

  handleClick(event, index) {
    const { items } = this.page;
    const from = event.shiftKey ? (this.anchor ?? index) : index;
    const range = items.slice(Math.min(from, index), Math.max(from, index) + 1);
    this.anchor = index;
    this.setSelected(range, event.shiftKey || !this.selected.has(getItemKey(items[index])));
  }

  async submitEdits(title, edits) {
    const items = [...this.selected];
    this.selected.clear();
    await submitEntry({ title, order: "change", body: { edits }, items });
    await this.refresh();
  }

  editPhotos(verb, fields) {
    const edits = this.getSelectedItems().map(({ photo }) =>
      buildPhotoEdit(this.page.photos[photo], fields)
    );
    return this.submitEdits(`${verb} ${formatCount(edits.length, "photo")}`, edits);
  }

  editObjects(verb, fields) {
    const selection = this.getSelectedItems();
    const edits = [...Map.groupBy(selection, ({ photo }) => photo)].map(([photo, items]) =>
      wrapObjectEdits(
        this.page.photos[photo],
        items.map((item) => buildObjectEdit(this.findObject(item), fields)),
      ),
    );
    return this.submitEdits(`${verb} ${formatCount(selection.length, "object")}`, edits);
  }

  relabelSelected = (label) => this.editObjects("Reclass", { label });
  dropSelected = () =>
    this.name === "photos"
      ? this.editPhotos("Drop", { drop: true })
      : this.editObjects("Delete", { remove: true });

  drawFilters() {
    const renderKey = JSON.stringify([
      status.classes,
      status.facets,
      status.sections.map(({ kind }) => kind),
    ]);
    if (renderKey === this.filterRenderKey || this.filterBar.contains(document.activeElement))
      return;
    this.filterRenderKey = renderKey;
    setChildren(
      this.filterBar,
      renderFilterBar(this.params, (changes) =>
        navigateTo(this.name, { ...this.params, ...changes, start: 0 })
      ),
    );
  }

  drawCells() {
    this.cells = this.page.items.map((item, index) =>
      html(
        "figure",
        {
          onclick: (event) => this.handleClick(event, index),
          ondblclick: () => this.editItem(item)
        },
        item.object
          ? this.renderObjectCell(item)
          : this.renderPhotoCell(this.page.photos[item.photo]),
      ),
    );
    const isFiltered = Object.values(extractFilter(this.params)).some(Boolean);
    const emptyState = !status.indexed
      ? createNotice("note", "Reading the dataset", `The ${this.name} appear here in a moment.`)
      : createNotice(
          "note",
          `No ${this.noun} ${isFiltered ? "matches" : "is in the dataset"}`,
          isFiltered && "Loosen or clear a filter.",
        );
    setChildren(this.body, this.cells.length ? this.cells : emptyState);
  }

  renderObjectCell(item) {
    const [photo, object] = [this.page.photos[item.photo], this.findObject(item)];
    const label = html(
      "span",
      { class: "swatched file", "--colour": getClassColour(object.label) },
      object.label,
    );
    return [renderCrop(photo, object), html("figcaption", { title: photo.name }, label)];
  }

  renderPhotoCell(photo) {
    const { label } = this.params;
    const overlays = photo.objects
      .slice(0, MAX_OVERLAYS)
      .map((object) => renderShape(object, label && object.label !== label ? "faint" : "thin"));
    const sceneLink = {
      href: buildHash("photos", { scene: photo.scene }),
      title: "Show this scene"
    };
    return [
      renderPhoto(photo, THUMBNAIL_SIZE_PX, overlays),
      html(
        "figcaption",
        {},
        html("span", { class: "file", title: photo.file }, photo.name),
        photo.guessed && html("span", { class: "badge warning" }, "guess"),
        photo.scene > 0 && html("a", sceneLink, `#${photo.scene}`),
        photo.split !== "all" && html("span", {}, photo.split),
      ),
    ];
  }

  drawSelection() {
    const { items, total, photos } = this.page;
    const pending = new Set(listWaiting().flatMap((entry) => entry.items ?? []));
    const selection = this.getSelectedItems();
    this.selected = new Set(selection.map(getItemKey));
    items.forEach((item, index) => {
      this.cells[index].classList.toggle("chosen", this.selected.has(getItemKey(item)));
      this.cells[index].classList.toggle("pending", pending.has(getItemKey(item)));
    });
    const renderKey = JSON.stringify([
      [...this.selected],
      total,
      items.length,
      status.indexed,
      status.classes,
    ]);
    if (renderKey === this.footerRenderKey) return;
    this.footerRenderKey = renderKey;
    const labels = status.classes.map((name, index) => [
      name,
      index < 9 ? `${index + 1}  ${name}` : name,
    ]);
    const hasPrelabels =
      this.name === "photos" && selection.some(({ photo }) => photos[photo].guessed);
    const actions = [
      html("b", {}, `${formatCount(selection.length, this.noun)} selected`),
      this.name === "objects" &&
        createSelect("Set class", [["", "Set class (1–9)"], ...labels], "", this.relabelSelected),
      hasPrelabels &&
        createButton("Mark as checked", "", () => this.editPhotos("Check", { checked: true })),
      createButton(this.name === "photos" ? "Drop" : "Delete", "X", this.dropSelected, {
        class: "danger"
      }),
      createButton("Edit", "E", () => this.editItem(selection[0])),
      createButton("Select none", "Esc", () => this.setSelected(items, false), { class: "plain" }),
    ];
    const hint = items.length > 0 && [
      createButton("Select all", "Ctrl A", () => this.setSelected(items, true)),
      html(
        "span",
        { class: "muted" },
        "Click to select, Shift-click for a range, double-click to edit",
      ),
    ];
    const end = Math.min(this.start + PAGE_SIZE[this.name], total);
    const range = total ? `${formatNumber(this.start + 1)}–${formatNumber(end)} of ` : "";
    setChildren(
      this.footer,
      selection.length ? actions : hint,
      html("span", { class: "spacer" }),
      html(
        "span",
        { class: "muted total" },
        range + formatCount(total, this.noun) + (status.indexed ? "" : " so far"),
      ),
      createButton("Previous", "←", () => this.stepPage(-1), { disabled: !this.start }),
      createButton("Next", "→", () => this.stepPage(1), { disabled: end >= total }),
    );
  }
}
