// The latest server status, shared by all views.

import { getJson } from "./api.js";

export const status = { classes: [], colours: [], sections: [], dismissed: [], checks: {} };

const listeners = [];
export const addStatusListener = (listener) => listeners.push(listener);

export function updateStatus(fields) {
  const previous = { ...status };
  Object.assign(status, fields);
  for (const listener of listeners) listener(previous);
}

export async function pollStatus() {
  let fields;
  try {
    fields = { ...(await getJson("status")), offline: false };
  } catch (error) {
    fields = { offline: true, isTokenExpired: error.status === 403 }; // the server was restarted
  }
  updateStatus(fields);
}

const NEW_CLASS_COLOUR = "#e0199b";

export function getClassColour(label) {
  const index = status.classes.indexOf(label);
  return index < 0 ? NEW_CLASS_COLOUR : status.colours[index % status.colours.length];
}
