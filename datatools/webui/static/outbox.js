// Every change stays in localStorage until the server has committed it, so none is lost when
// the dataset is locked, the server stops or the tab is closed.
//
// An entry has `order` (the endpoint), `body`, `title` and `state`: "draft" while its photo is
// being edited, then "waiting", then "saved", or "refused" with a `problem`. An entry from the
// editor also has `base`, the photo version that was edited, and `shapes`.

import { postJson } from "./api.js";
import { showToast } from "./dom.js";
import { pollStatus, status, updateStatus } from "./status.js";

export const entries = [];
const inFlight = new Set();
const tabId = crypto.randomUUID();
let activeFlush = Promise.resolve();
let queuedFlush = null;
let releaseTabLock;

// Other tabs do not adopt this tab's entries while it holds this lock.
navigator.locks.request(tabId, () => new Promise((resolve) => (releaseTabLock = resolve)));

/** Release the stored entries, so that a tab with the server's new URL can adopt them. */
export function releaseEntries() {
  entries.length = 0;
  releaseTabLock();
}

const getKeyPrefix = () => `${status.dataset}/`;
export const isSending = (entry) => inFlight.has(entry);
export const listWaiting = () => entries.filter((entry) => entry.state === "waiting");

export const findEntry = (photo) =>
  entries.find(({ base }) => base?.id === photo.id && base.shelf === photo.shelf);

function persistEntries() {
  if (status.isTokenExpired) return;
  try {
    if (entries.length) localStorage.setItem(getKeyPrefix() + tabId, JSON.stringify(entries));
    else localStorage.removeItem(getKeyPrefix() + tabId);
  } catch {
    showToast(
      "The browser's storage is full or off. Keep this tab open until all is saved.",
      "warning",
    );
  }
  updateStatus({});
}

export function putEntry(entry, oldEntry) {
  const index = entries.indexOf(oldEntry);
  entries.splice(index < 0 ? entries.length : index, 1, entry);
  persistEntries();
  return entry;
}

export function discardEntry(entry) {
  if (entries.includes(entry)) entries.splice(entries.indexOf(entry), 1);
  persistEntries();
}

/** Adopt the stored entries of closed tabs. */
export const adoptOrphanedEntries = () =>
  navigator.locks.request("adopting", async () => {
    const storedKeys = Object.keys(localStorage).filter((key) => key.startsWith(getKeyPrefix()));
    const liveKeys = (await navigator.locks.query()).held.map((lock) => getKeyPrefix() + lock.name);
    for (const key of storedKeys.filter(
      (key) => key !== getKeyPrefix() + tabId && !liveKeys.includes(key)
    )) {
      entries.push(...JSON.parse(localStorage.getItem(key)));
      persistEntries();
      localStorage.removeItem(key);
    }
  });

/** Resolves after one attempt, with the entry in state "saved", "refused" or "waiting". */
export async function submitEntry(fields, oldEntry) {
  const entry = putEntry({ ...fields, state: "waiting" }, oldEntry);
  await flushOutbox();
  return entry;
}

export function flushOutbox() {
  queuedFlush ??= activeFlush = activeFlush.then(async () => {
    queuedFlush = null;
    while (listWaiting().length && (await sendNext()));
  });
  return queuedFlush;
}

/** Importing is slow, so all waiting "accept" entries are batched into one commit. */
async function sendNext() {
  const [first] = listWaiting();
  const isBatch = first.order === "accept";
  const batch = isBatch ? listWaiting().filter((entry) => entry.order === "accept") : [first];
  batch.forEach((entry) => inFlight.add(entry));
  try {
    const body = isBatch ? { changes: batch.map((entry) => entry.body) } : first.body;
    const result = await postJson(first.order, body);
    if (result.number) saveCommits([...loadCommits(), result]);
    if (result.summary)
      showToast([result.summary, ...result.remarks].join(". "), getToastVariant(result));
    for (const entry of batch) settleEntry(entry, result.refused?.[entry.base.id]);
  } catch (error) {
    if (error.isTransient) return false;
    for (const entry of batch) settleEntry(entry, error.message);
  } finally {
    inFlight.clear();
  }
  return true;
}

const getToastVariant = (result) => (result.remarks.length ? "warning" : "good");

function settleEntry(entry, problem) {
  Object.assign(entry, { state: problem ? "refused" : "saved", problem });
  if (problem) showToast(`Not saved. ${problem}`, "error");
  if (problem && entry.base) persistEntries();
  else discardEntry(entry);
  pollStatus();
}

// Commits are recorded per tab, so that undo never reverts another tab's commit.
const loadCommits = () => JSON.parse(sessionStorage.getItem(location.pathname) ?? "[]");
const saveCommits = (commits) => sessionStorage.setItem(location.pathname, JSON.stringify(commits));
const findLastUnsent = () => listWaiting().findLast((entry) => !isSending(entry));

export const describeLastChange = () => findLastUnsent()?.title ?? loadCommits().at(-1)?.summary;

export async function undoLastChange() {
  if (!status.held && !status.offline) await activeFlush;
  const [entry, lastCommit] = [findLastUnsent(), loadCommits().at(-1)];
  try {
    if (entry) {
      showToast(`Took back: ${entry.title}`);
      discardEntry(entry);
    } else if (lastCommit) {
      showToast((await postJson("undo", { number: lastCommit.number })).summary);
      saveCommits(loadCommits().slice(0, -1));
    }
  } catch (error) {
    showToast(`Not undone. ${error.message}`, "error");
  }
  await pollStatus();
}
