// Entry point: renders the view for the current route, dispatches keys and polls the status.

import { setChildren, createNotice } from "./dom.js";
import { drawFrame } from "./frame.js";
import { GridView } from "./grid.js";
import {
  adoptOrphanedEntries,
  flushOutbox,
  releaseEntries,
  undoLastChange,
  listWaiting
} from "./outbox.js";
import { PhotoEditor } from "./photo-editor.js";
import { PrelabelEditor } from "./prelabel-editor.js";
import { QueueView } from "./queue.js";
import { parseRoute } from "./routes.js";
import { addStatusListener, pollStatus, status } from "./status.js";

const VIEWS = {
  findings: QueueView,
  photos: GridView,
  objects: GridView,
  edit: PhotoEditor,
  prelabels: PrelabelEditor,
};
const POLL_INTERVAL_MS = 700;
// Auto-repeat is ignored for other keys, so that holding one cannot resolve many findings.
const REPEATABLE_KEYS = ["ArrowLeft", "ArrowRight", "+", "-", "="];

const main = document.querySelector("main");
const waitForPoll = () => new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
let view, isUndoing;

function showRoute() {
  const [requested, params] = parseRoute();
  const name = Object.hasOwn(VIEWS, requested)
    ? requested
    : status.prelabels ? "prelabels" : "findings";
  const previousView = view;
  view = new VIEWS[name](name, params);
  previousView?.onLeave();
  setChildren(main, view.element);
  drawFrame(view);
  view.refresh();
}

async function handleUndo() {
  if (view.canUndo) return view.undo();
  if (isUndoing) return;
  isUndoing = true;
  await undoLastChange();
  isUndoing = false;
  view.onUndo();
}

function handleKeyDown(event) {
  const isTyping = event.target.matches("input, select");
  const isActivation =
    event.target.matches(":is(a, button):focus-visible") && event.key === "Enter";
  if (isTyping || isActivation || event.altKey || status.isTokenExpired) return;
  const isShortcut = event.ctrlKey || event.metaKey;
  const letter = isShortcut && event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase();
  const key = (isShortcut ? "Ctrl+" : "") + (event.key.length === 1 ? letter : event.key);
  if (event.repeat && !REPEATABLE_KEYS.includes(key)) return;
  if ((key === "u" || key === "Ctrl+z" ? handleUndo() : view.handleKey(key)) !== false)
    event.preventDefault();
}

for (await pollStatus(); !status.dataset; await waitForPoll(), await pollStatus()) {
  setChildren(
    main,
    createNotice(
      "error",
      "The server does not answer",
      "Run datatools review again, and open its new address.",
    ),
  );
}
await adoptOrphanedEntries();
showRoute();
addStatusListener((previous) => {
  if (status.isTokenExpired) return;
  drawFrame(view);
  view.onStatusChange(previous);
});
addEventListener("hashchange", showRoute);
addEventListener("keydown", handleKeyDown);
// A focused button would intercept Enter.
addEventListener("click", (event) => event.detail && event.target.closest("a, button")?.blur());
// A label file may have been edited externally.
addEventListener("focus", () => view.isBusy || view.refresh());
addEventListener("beforeunload", (event) => listWaiting().length && event.preventDefault());
document.getElementById("undo").addEventListener("click", handleUndo);

while (!status.isTokenExpired) {
  if (!status.held && !status.offline) flushOutbox();
  await waitForPoll();
  await Promise.all([pollStatus(), adoptOrphanedEntries()]);
  if (view.needsRetry && !status.offline) view.refresh();
}
releaseEntries();
document.body.replaceChildren(
  createNotice(
    "note",
    "This page has a new address",
    "Open the one that datatools review printed. It takes over any unsaved edits, and you can close this tab.",
  ),
);
