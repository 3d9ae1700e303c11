// The editor for pre-labels. A photo is imported into the dataset only when it is accepted.

import { getJson } from "./api.js";
import { createButton, formatCount, setChildren, html, createNotice, formatNumber } from "./dom.js";
import { Editor } from "./editor.js";
import { entries, submitEntry, listWaiting } from "./outbox.js";
import { buildHash, navigateTo } from "./routes.js";
import { status } from "./status.js";
import { buildPreviewUrl } from "./viewport.js";

export class PrelabelEditor extends Editor {
  stateFilter = this.params.show ?? "waiting";
  photos = [];
  decisions = new Map(); // photo id -> outbox entry submitted by this view

  async loadList() {
    const settled = [...this.decisions].filter(([, entry]) => entry.state !== "waiting");
    Object.assign(this, await this.awaitLatest(getJson("prelabels")));
    for (const [id] of settled) this.decisions.delete(id);
  }

  getState({ id, state }) {
    const entry = listWaiting().find(({ prelabel }) => prelabel === id) ?? this.decisions.get(id);
    const isEffective =
      entry?.state === "saved" || (entries.includes(entry) && entry.state === "waiting");
    return isEffective ? (entry.order === "accept" ? "accepted" : "rejected") : state;
  }

  listIds = (state) =>
    this.photos.filter((photo) => this.getState(photo) === state).map(({ id }) => id);

  /** Find the next id that matches `stateFilter`, cyclically. Step 0 includes the current photo. */
  findNeighbour(step) {
    const { photos } = this;
    const currentIndex = photos.findIndex(({ id }) => id === Number(this.params.photo));
    const start = currentIndex < 0 ? 0 : currentIndex + Math.max(step, 0);
    const rotated = [...photos.slice(start), ...photos.slice(0, start)];
    return rotated[step < 0 ? "findLast" : "find"](
      (photo) => this.getState(photo) === this.stateFilter
    )?.id;
  }

  async load() {
    await this.loadList();
    await this.showNeighbour(0);
  }

  async showNeighbour(step) {
    const id = this.findNeighbour(step);
    if (!id) return this.showSummary();
    this.params = { ...this.params, photo: id };
    history.replaceState(null, "", buildHash("prelabels", this.params));
    const { photo, key } = await this.awaitLatest(getJson("prelabel", { number: id }));
    this.dismissalKey = key;
    this.openPhoto(photo);
    getJson("prelabel", { number: this.findNeighbour(1) }).then(
      (next) => (new Image().src = buildPreviewUrl(next.photo)),
      () => {},
    );
  }

  showError(error) {
    super.showError(error);
    if (!this.draft)
      this.body.querySelector(".notice")?.append(createButton("Skip", "", () => this.stepPhoto(1)));
  }

  onStatusChange(previous) {
    const unsavedCount = listWaiting().length;
    const isStale =
      previous.catalogueRevision !== status.catalogueRevision ||
      (!this.draft && unsavedCount !== this.unsavedCount);
    this.unsavedCount = unsavedCount;
    super.onStatusChange(previous, isStale);
  }

  onUndo() {
    if (this.lastId) this.params = { ...this.params, photo: this.lastId };
    this.decisions.clear();
    this.refresh();
  }

  formatPosition() {
    const [waitingCount, accepted, rejected] = ["waiting", "accepted", "rejected"].map(
      (state) => this.listIds(state).length,
    );
    return `${formatNumber(waitingCount)} to check, ${formatNumber(accepted)} accepted, ${formatNumber(rejected)} rejected`;
  }

  stepPhoto = (step) => this.runExclusive(() => this.showNeighbour(step));

  /** Advances to the next photo without awaiting the commit. */
  submitDecision = (entry, oldEntry) =>
    this.runExclusive(() => {
      const prelabel = (this.lastId = this.draft.base.id);
      submitEntry({ ...entry, prelabel }, oldEntry);
      this.decisions.set(
        prelabel,
        entries.findLast((candidate) => candidate.prelabel === prelabel),
      );
      return this.showNeighbour(1);
    });

  acceptPhoto = () => this.submitDecision(this.draft.toEntry(), this.entry);

  rejectPhoto = () => {
    const title = `Reject ${this.draft.base.name}`;
    return this.submitDecision(
      { title, order: "change", body: { dismiss: [this.dismissalKey] } },
      this.entry
    );
  };

  getKeyBindings = () => ({
    Enter: this.acceptPhoto,
    a: this.acceptPhoto,
    x: this.rejectPhoto,
    ArrowLeft: () => this.stepPhoto(-1),
    ArrowRight: () => this.stepPhoto(1),
  });

  renderButtons = () => [
    createButton("Accept as checked", "Enter", this.acceptPhoto, { class: "primary" }),
    createButton("Reject photo", "X", this.rejectPhoto, { class: "danger" }),
    createButton("Discard edits", "", () => this.discardDraft(), { disabled: !this.entry }),
    html("span", { class: "spacer" }),
    createButton("Previous", "←", () => this.stepPhoto(-1)),
    createButton("Skip", "→", () => this.stepPhoto(1)),
  ];

  showSummary() {
    this.clearState();
    const [accepted, rejected, waitingCount] = ["accepted", "rejected", "waiting"].map(
      (state) => this.listIds(state).length,
    );
    const unsavedCount = listWaiting().filter(({ order }) => order === "accept").length;
    const nextAction = waitingCount
      ? [`Check the ${formatNumber(waitingCount)} that are left`, {}]
      : rejected && [`Look at the ${formatNumber(rejected)} rejected again`, { show: "rejected" }];
    setChildren(
      this.body,
      createNotice(
        unsavedCount ? "note" : "good",
        unsavedCount
          ? `Taking ${formatCount(unsavedCount, "photo")} into the dataset`
          : "No pre-label is left to check",
        `Of ${formatCount(this.photos.length, "photo")} in ${status.prelabels}, ${formatNumber(accepted)} accepted and ${formatNumber(rejected)} rejected.`,
        this.problems.length > 0 &&
          html(
            "p",
            { class: "muted" },
            `Left out: ${this.problems[0]}`,
            this.problems.length > 1 &&
              ` The terminal lists ${formatNumber(this.problems.length - 1)} more.`,
          ),
        nextAction && createButton(nextAction[0], "", () => navigateTo("prelabels", nextAction[1])),
      ),
    );
  }
}
