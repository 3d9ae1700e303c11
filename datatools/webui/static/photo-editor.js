// The editor for a dataset photo. Navigating away saves the draft.

import { getJson } from "./api.js";
import { createButton, html, formatNumber } from "./dom.js";
import { Editor } from "./editor.js";
import { buildPhotoEdit } from "./edits.js";
import { extractFilter } from "./filters.js";
import { getContextRegion } from "./geometry.js";
import { discardEntry, submitEntry } from "./outbox.js";
import { buildHash, navigateTo } from "./routes.js";

export class PhotoEditor extends Editor {
  async load(step = 0) {
    const { object, at, ...params } = this.params;
    const response = await this.awaitLatest(
      getJson("photo", { ...extractFilter(params), photo: params.photo, step }),
    );
    this.response = response;
    this.params = { ...params, photo: response.photo.id };
    history.replaceState(null, "", buildHash("edit", this.params));
    this.openPhoto(response.photo);
    const target = this.draft.shapes.find(({ id }) => id === Number(object));
    if (target) this.focusShape(target);
    else if (at)
      this.canvas.viewport.fitRegion(getContextRegion(at.split(",").map(Number), response.photo));
  }

  formatPosition = () =>
    this.response.place && this.params.from !== "findings"
      ? `${formatNumber(this.response.place)} of ${formatNumber(this.response.total)}`
      : "";

  /** Returns false if the server refused. `confirmPrelabels` also saves unedited pre-labels. */
  async submitDraft(confirmPrelabels) {
    const { draft } = this;
    if (this.isLocked || !(draft.isChanged || (confirmPrelabels && draft.base.guessed)))
      return true;
    const entry = await submitEntry(draft.toEntry(), this.entry);
    const isRefused = entry.state === "refused";
    this.warning = "";
    if (isRefused) await this.load();
    return !isRefused;
  }

  savePhoto = () =>
    this.runExclusive(
      async () =>
        (await this.submitDraft(true)) &&
        (this.params.from === "findings" ? this.goBack() : this.load()),
    );
  closeEditor = () =>
    this.runExclusive(async () => (await this.submitDraft(false)) && this.goBack());
  stepPhoto = (step) =>
    this.runExclusive(async () => (await this.submitDraft(false)) && this.load(step));

  dropPhoto = () =>
    this.runExclusive(async () => {
      const { base } = this.draft;
      const entry = await submitEntry({
        title: `Drop ${base.name}`,
        order: "change",
        body: { edits: [buildPhotoEdit(base, { drop: true })] },
      });
      if (entry.state === "refused") return this.load();
      discardEntry(this.entry);
      return this.params.from === "findings" ? this.goBack() : this.load(1);
    });

  goBack() {
    const { from = "photos", photo, ...params } = this.params;
    navigateTo(from, params);
  }

  /** Autosave, unless there is a conflict, which the user must review first. */
  onLeave() {
    super.onLeave();
    const isDraft = this.entry?.state === "draft" && !this.isLocked;
    if (isDraft && !this.warning) submitEntry(this.draft.toEntry(), this.entry);
  }

  getKeyBindings = () => ({
    Enter: this.savePhoto,
    "Ctrl+s": this.savePhoto,
    Escape: this.closeEditor,
    ArrowLeft: () => this.stepPhoto(-1),
    ArrowRight: () => this.stepPhoto(1),
  });

  renderButtons() {
    const { guessed, gone } = this.draft.base;
    const canSave = (guessed || this.entry) && !this.isWaiting() && !this.isLocked;
    return [
      createButton(guessed ? "Save as checked" : "Save", "Enter", this.savePhoto, {
        class: "primary",
        disabled: !canSave,
      }),
      createButton("Discard edits", "", () => this.discardDraft(), { disabled: !this.entry }),
      createButton("Drop photo", "", this.dropPhoto, { class: "danger", disabled: gone }),
      html("span", { class: "spacer" }),
      createButton("Back", "Esc", this.closeEditor),
      createButton("Previous", "←", () => this.stepPhoto(-1)),
      createButton("Next", "→", () => this.stepPhoto(1)),
    ];
  }
}
