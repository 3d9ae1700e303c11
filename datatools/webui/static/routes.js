// Hash routing. The URL holds the view and its filter, so reload and the Back button work.

import { ApiError, buildQuery } from "./api.js";
import { createButton, setChildren, createNotice } from "./dom.js";

export const buildHash = (view, params = {}) => `#${view}?${buildQuery(params)}`.replace(/\?$/, "");

export function navigateTo(view, params) {
  location.hash = buildHash(view, params);
}

export function parseRoute() {
  const [view, params] = location.hash.slice(1).split("?");
  return [view, Object.fromEntries(new URLSearchParams(params))];
}

class SupersededError extends Error {}

/** Subclasses define `element`, its descendant `body`, `load` and `onStatusChange`. */
export class View {
  #requestId = 0;

  constructor(name, params) {
    Object.assign(this, { name, params });
  }

  refresh() {
    return this.runGuarded(() => this.load());
  }

  /** Await `request`. Throws SupersededError if a newer request has started. */
  async awaitLatest(request) {
    const requestId = ++this.#requestId;
    const response = await request;
    if (requestId !== this.#requestId) throw new SupersededError();
    return response;
  }

  /** Ignores `action` while busy, so that a key never acts on data that is not yet displayed. */
  async runExclusive(action) {
    if (this.isBusy) return;
    this.element.ariaBusy = this.isBusy = true;
    try {
      await this.runGuarded(action);
    } finally {
      this.element.ariaBusy = this.isBusy = false;
    }
  }

  async runGuarded(action) {
    try {
      await action();
      this.needsRetry = false;
    } catch (error) {
      if (error instanceof SupersededError) return;
      if (!(error instanceof ApiError)) throw error;
      this.needsRetry = error.isTransient;
      this.showError(error);
    }
  }

  /** A banner reports transient errors, so they leave the existing content displayed. */
  showError(error) {
    if (error.isTransient && this.body.childElementCount) return;
    this.clearState();
    const retryButton = createButton("Try again", "", () => this.refresh());
    setChildren(
      this.body,
      createNotice("error", "This cannot be shown", error.message, retryButton)
    );
  }

  clearState() {}

  onLeave() {
    this.#requestId++;
  }

  onUndo() {
    this.refresh();
  }

  /** Returns false for an unhandled key. */
  handleKey() {
    return false;
  }
}
