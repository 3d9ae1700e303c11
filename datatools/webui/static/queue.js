// The queue view, which displays one finding at a time.

import { getJson } from "./api.js";
import { createButton, joinClasses, setChildren, html, createNotice, formatNumber } from "./dom.js";
import { renderEvidence } from "./evidence.js";
import { submitEntry, listWaiting } from "./outbox.js";
import { buildAcceptEntry, countChoices, buildDropEntry, findOwnerPhoto } from "./remedies.js";
import { buildHash, navigateTo, View } from "./routes.js";
import { status, updateStatus } from "./status.js";

const INPUT_DELAY_MS = 400; // action keys are ignored this long after the finding auto-updates

// Persists across views. With an empty `key`, the highest-priority finding is displayed.
const cursor = { key: "", index: 0, dismissed: false };

export class QueueView extends View {
  sidebar = html("aside", { class: "kinds" });
  body = html("section", { class: "case" });
  element = html("div", { class: "queue" }, this.sidebar, this.body);
  choice = 0;
  readyAt = 0;

  async load(step = 0) {
    const response = await this.awaitLatest(getJson("finding", { ...cursor, step }));
    const [previous, finding] = [this.finding, response.finding];
    this.finding = finding;
    if (cursor.key) this.pinFinding();
    if (previous?.key !== finding?.key) {
      this.choice = finding?.best;
      if (previous && !this.isBusy) this.readyAt = performance.now() + INPUT_DELAY_MS;
    }
    updateStatus({ sections: response.sections, dismissed: response.dismissed });
    if (JSON.stringify(previous) !== JSON.stringify(finding)) this.draw();
  }

  clearState() {
    this.finding = undefined;
  }

  onStatusChange(previous) {
    this.isStale ||= ["revision", "queueRevision"].some((name) => previous[name] !== status[name]);
    if (this.isStale && !this.isBusy) {
      this.isStale = false;
      this.refresh();
    }
    this.drawSidebar();
    if (this.finding === null) this.draw();
    else if (this.isWaiting !== this.hasWaitingChange()) this.draw();
  }

  onUndo() {
    this.runExclusive(() => {
      if (this.lastKey) cursor.key = this.lastKey;
      return this.load();
    });
  }

  handleKey(key) {
    if (/^[1-9]$/.test(key)) return this.setChoice(key - 1);
    const action = this.listActions().find(({ keys }) => keys.includes(key));
    if (action) return performance.now() < this.readyAt || action.run();
    if (key === "ArrowRight" || key === "ArrowLeft")
      return this.stepFinding(key === "ArrowLeft" ? -1 : 1);
    return false;
  }

  /** Keep the current finding displayed even if higher-priority findings arrive. */
  pinFinding() {
    if (this.finding) Object.assign(cursor, { key: this.finding.key, index: this.finding.index });
  }

  runExclusive(action) {
    if (!this.isBusy) this.pinFinding();
    return super.runExclusive(action);
  }

  stepFinding = (step) => this.runExclusive(() => this.load(step));

  jumpTo = (index, dismissed) =>
    this.runExclusive(() => {
      Object.assign(cursor, { key: "-", index, dismissed });
      return this.load();
    });

  submitChange = (change) =>
    this.runExclusive(async () => {
      this.lastKey = this.finding.key;
      const entry = await submitEntry({ ...change, finding: this.finding.key });
      await this.load(entry.state === "waiting" ? 1 : 0);
    });

  setChoice(choice) {
    if (!this.finding || choice >= countChoices(this.finding)) return;
    this.pinFinding();
    this.choice = choice;
    this.draw();
  }

  hasWaitingChange = () =>
    listWaiting().some((entry) => entry.finding && entry.finding === this.finding?.key);

  listActions() {
    const { finding, choice } = this;
    if (!finding || this.hasWaitingChange()) return [];
    const buildAction = (keys, change, style) =>
      change && { keys, title: change.title, style, run: () => this.submitChange(change) };
    const buildDismissal = (title, field) => ({
      title,
      order: "change",
      body: { [field]: [finding.key] },
    });
    const [accept, drop] = [buildAcceptEntry(finding, choice), buildDropEntry(finding, choice)];
    const isSameAction = accept?.title === drop?.title;
    const photo = finding.photos.length > 1 ? finding.photos[choice] : finding.photos[0];
    const object =
      photo &&
      photo === findOwnerPhoto(finding) &&
      finding.objects[finding.photos.length > 1 ? 0 : choice];
    const openEditor = () => {
      this.pinFinding();
      navigateTo("edit", {
        photo: photo.id,
        object,
        from: "findings",
        at: finding.predicted?.[0].join()
      });
    };
    const dismiss = cursor.dismissed
      ? buildDismissal("Put back in the queue", "reopen")
      : buildDismissal("Dismiss", "dismiss");
    return [
      buildAction(isSameAction ? ["a", "x"] : ["a"], accept, "primary"),
      buildAction(["d"], finding.canDismiss && dismiss),
      buildAction(["x"], !isSameAction && drop, "danger"),
      photo && !photo.aside && { keys: ["e"], title: "Edit", run: openEditor },
    ].filter(Boolean);
  }

  drawSidebar() {
    const sections = cursor.dismissed ? status.dismissed : status.sections;
    const otherCount = (cursor.dismissed ? status.sections : status.dismissed).reduce(
      (sum, s) => sum + s.count,
      0,
    );
    const renderKey = JSON.stringify([
      sections,
      otherCount,
      this.finding?.kind,
      this.finding?.severity
    ]);
    if (renderKey === this.sidebarRenderKey) return;
    this.sidebarRenderKey = renderKey;
    let total = 0;
    const rows = sections.map(({ severity, kind, title, count }) => {
      const start = (total += count) - count;
      const current = kind === this.finding?.kind && severity === this.finding.severity;
      const label = [html("span", {}, title), html("b", {}, formatNumber(count))];
      const style = `${severity} ${joinClasses({ current })}`;
      return createButton(label, "", () => this.jumpTo(start, cursor.dismissed), {
        class: style,
        title: `${severity}: ${kind}`,
      });
    });
    const toggleLabel = [
      html("span", {}, cursor.dismissed ? "Back to the queue" : "Dismissed"),
      html("b", {}, formatNumber(otherCount)),
    ];
    setChildren(
      this.sidebar,
      html("h3", {}, cursor.dismissed ? "Dismissed" : "Worst first"),
      rows,
      !rows.length && html("p", { class: "muted" }, "No findings"),
      (otherCount > 0 || cursor.dismissed) &&
        createButton(toggleLabel, "", () => this.jumpTo(0, !cursor.dismissed), { class: "other" }),
    );
  }

  draw() {
    const { finding } = this;
    this.isWaiting = this.hasWaitingChange();
    if (finding === undefined) return;
    if (finding === null) return setChildren(this.body, this.renderEmptyState());
    const sections = cursor.dismissed ? status.dismissed : status.sections;
    const section = sections.find(
      ({ kind, severity }) => kind === finding.kind && severity === finding.severity,
    );
    const isTruncated = finding.photoCount > finding.photos.length;
    setChildren(
      this.body,
      html(
        "div",
        { class: "heading" },
        html("span", { class: `badge ${finding.severity}` }, finding.severity),
        html("h2", {}, finding.title),
        html(
          "span",
          { class: "muted" },
          `${formatNumber(finding.inSection + 1)} of ${formatNumber(section?.count ?? 1)}`,
        ),
      ),
      html("p", { class: "message" }, formatMessage(finding)),
      html(
        "p",
        { class: "muted files" },
        finding.origin ? `From ${finding.origin}` : !finding.owner && finding.files.join(", "),
        !finding.owner && finding.more_files > 0 && ` and ${formatNumber(finding.more_files)} more`,
        isTruncated &&
          html(
            "a",
            { href: buildHash("photos", { finding: finding.key }) },
            `See all ${formatNumber(finding.photoCount)} photos`,
          ),
      ),
      renderEvidence(finding, this.choice, (choice) => this.setChoice(choice)),
      html(
        "div",
        { class: "actions" },
        this.isWaiting &&
          html("span", { class: "badge warning" }, "Your decision is waiting to be saved"),
        this.listActions().map(({ title, keys, run, style }) =>
          createButton(title, keys[0].toUpperCase(), run, { class: style }),
        ),
        html("span", { class: "spacer" }),
        createButton("Previous", "←", () => this.stepFinding(-1)),
        createButton("Skip", "→", () => this.stepFinding(1)),
      ),
    );
  }

  renderEmptyState() {
    const { title, problem } = status.checks;
    if (cursor.dismissed) return createNotice("note", "Nothing is dismissed");
    if (problem) return createNotice("error", "The checks could not finish", problem);
    const browseHint = html(
      "p",
      {},
      "Seeing ",
      html("a", { href: buildHash("objects") }, "all objects of one class"),
      " is the quickest way to spot wrong labels.",
    );
    return title
      ? createNotice(
          "note",
          "Checking the dataset",
          "Findings appear here as they are found.",
          browseHint
        )
      : createNotice(
          "good",
          "Nothing is left to review",
          "The checks find no fault that you have not seen.",
          browseHint,
        );
  }
}

/** Messages normally follow a file name, so a subject is prepended where one is missing. */
function formatMessage({ message, photoCount, files }) {
  const text =
    /^(is|has|looks|was) /.test(message) && files.length
      ? `${photoCount ? "This photo" : "This file"} ${message}`
      : message;
  return text[0].toUpperCase() + text.slice(1);
}
