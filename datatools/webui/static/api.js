// API client. URLs are relative, so each includes the page's token.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** A retry may succeed: the server is down or was restarted, or the dataset is locked. */
  get isTransient() {
    return [0, 403, 423].includes(this.status);
  }
}

async function sendRequest(url, options) {
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new ApiError("The server has stopped.", 0);
  }
  const isJson = response.headers.get("content-type") === "application/json";
  if (response.ok) return JSON.parse(text);
  throw new ApiError(isJson ? JSON.parse(text).problem : text, response.status);
}

export const buildQuery = (params) =>
  new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();

export const getJson = (endpoint, params = {}) =>
  sendRequest(`api/${endpoint}?${buildQuery(params)}`);

export const postJson = (endpoint, body = {}) =>
  sendRequest(`api/${endpoint}`, { method: "POST", body: JSON.stringify(body) });

/** `side` limits the longer side in pixels; omit it for the original. `region` is a crop box. */
export function buildImageUrl(photo, side, region) {
  const [left, top, right, bottom] = region ?? [0, 0, 0, 0];
  const query = buildQuery({ side, left, top, width: right - left, height: bottom - top });
  return `pictures/${photo.shelf}/${photo.id}/${photo.digest}?${query}`;
}
