// The page layout around the view: tabs, check progress, undo button and banners.

import { postJson } from "./api.js";
import { createButton, joinClasses, formatCount, setChildren, html, formatNumber } from "./dom.js";
import { extractFilter } from "./filters.js";
import { discardEntry, entries, describeLastChange, listWaiting } from "./outbox.js";
import { buildHash, navigateTo } from "./routes.js";
import { pollStatus, status } from "./status.js";

const MAX_DRAFT_BANNERS = 3;
const renderKeys = new Map();

/** Redrawing with an unchanged `state` could replace a button in the middle of a click. */
function redrawIfChanged(id, state, renderChildren) {
  const renderKey = JSON.stringify(state);
  if (renderKeys.get(id) !== renderKey) setChildren(document.getElementById(id), renderChildren());
  renderKeys.set(id, renderKey);
}

export function drawFrame(view) {
  const findingCount = status.sections.reduce((sum, section) => sum + section.count, 0);
  const current = view.name === "edit" ? (view.params.from ?? "photos") : view.name;
  const filter = extractFilter(view.params);
  const renderTab = (name, title, params, badgeCount) =>
    html(
      "a",
      { href: buildHash(name, params), class: joinClasses({ current: name === current }) },
      title,
      badgeCount && html("b", {}, formatNumber(badgeCount)),
    );
  document.title = `Review: ${status.name}`;
  redrawIfChanged("name", status.name, () => status.name);
  redrawIfChanged("tabs", [current, findingCount, filter], () => [
    status.prelabels && renderTab("prelabels", "Pre-labels"),
    renderTab("findings", "Findings", {}, findingCount),
    renderTab("photos", "Photos", filter),
    renderTab("objects", "Objects", filter),
  ]);
  redrawIfChanged("checks", [status.checks, status.offline], renderProgress);
  const undoButton = document.getElementById("undo");
  undoButton.disabled = !view.canUndo && !describeLastChange();
  undoButton.title = (!view.canUndo && describeLastChange()) || "";

  const drafts = entries.filter((entry) => entry.state !== "waiting" && entry !== view.entry);
  const bannerState = [
    status.offline,
    status.held,
    status.problem,
    status.checks.problem,
    listWaiting().length,
  ];
  redrawIfChanged(
    "banners",
    [bannerState, drafts.map(({ title, problem }) => [title, problem])],
    () => renderBanners(drafts),
  );
}

function renderProgress() {
  const { title, done, total } = status.checks;
  if (status.offline) return [];
  if (!title)
    return createButton("Check again", "", () => postJson("check").then(pollStatus, pollStatus), {
      class: "plain",
    });
  const bar = html("progress", total ? { value: `${done}`, max: total } : {});
  return [
    html("span", {}, total ? `${title}: ${formatNumber(done)} of ${formatNumber(total)}` : title),
    bar
  ];
}

function renderBanners(drafts) {
  const renderBanner = (variant, headline, text, ...buttons) =>
    html(
      "div",
      { class: `banner ${variant}` },
      html("p", {}, html("b", {}, headline), " ", text),
      buttons,
    );
  const waitingNote = listWaiting().length
    ? ` Waiting: ${formatCount(listWaiting().length, "change")}.`
    : "";
  const openDraft = ({ base }) =>
    navigateTo(base.shelf === "prelabels" ? "prelabels" : "edit", { photo: base.id });
  return [
    status.offline
      ? renderBanner(
          "error",
          "The server has stopped.",
          `Run datatools review again and open its new address. This browser keeps your edits until then.${waitingNote}`,
        )
      : status.held &&
        renderBanner(
          "warning",
          "Another command, such as train, is using the dataset.",
          `Go on: your edits are kept, and saved when it ends.${waitingNote}`,
        ),
    !status.offline &&
      (status.problem || status.checks.problem) &&
      renderBanner(
        "error",
        status.problem ? "The dataset cannot be used." : "The checks could not finish.",
        status.problem || status.checks.problem,
      ),
    drafts.slice(0, MAX_DRAFT_BANNERS).map((entry) =>
      renderBanner(
        "warning",
        `Your edits to ${entry.title} are not saved.`,
        entry.problem,
        createButton("Open", "", () => openDraft(entry)),
        createButton("Discard", "", () => discardEntry(entry)),
      ),
    ),
  ];
}
