// Render a photo, or a region of it, with shape overlays.

import { buildImageUrl } from "./api.js";
import { html, svg } from "./dom.js";
import { getContextRegion, getCorners, toSvgPath, getRings } from "./geometry.js";
import { getClassColour } from "./status.js";

const CROP_SIZE_PX = 256;

export function renderShape(shape, style = "", colour = getClassColour(shape.label)) {
  const box = toSvgPath([getCorners(shape.box)]);
  const outline = shape.parts ? toSvgPath(getRings(shape)) : box;
  return svg(
    "g",
    { class: `mark ${style}`, "--colour": colour },
    svg("title", {}, shape.label),
    svg("path", { class: "halo", d: outline }),
    shape.parts && svg("path", { class: "bounds", d: box }),
    svg("path", { class: "outline", d: outline }),
  );
}

export const renderPlaceholder = () =>
  html("div", { class: "picture missing" }, "No picture can be shown");

export function renderPhoto(photo, maxSide, overlays, region) {
  const [x, y, right, bottom] = region ?? [0, 0, photo.width, photo.height];
  const [width, height] = [right - x, bottom - y];
  const href = buildImageUrl(photo, maxSide, region);
  const onerror = () => container.replaceWith(renderPlaceholder());
  const image = svg("image", { href, x, y, width, height, preserveAspectRatio: "none", onerror });
  // The inner SVG clips the overlays to the region.
  const viewBox = [x, y, width, height].join(" ");
  const container = svg(
    "svg",
    { class: "picture", viewBox, role: "img", "aria-label": photo.name },
    svg("svg", { viewBox, x, y, width, height }, image, overlays),
  );
  return container;
}

export const renderCrop = (photo, object) =>
  renderPhoto(photo, CROP_SIZE_PX, renderShape(object), getContextRegion(object.box, photo));
