// Shapes in photo pixels: a `box` [x1, y1, x2, y2], and optional rings in `parts` and `holes`.

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const getRings = (shape) => [...(shape.parts ?? []), ...(shape.holes ?? []).flat()];
export const computeArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
export const getCorners = ([x1, y1, x2, y2]) => [
  [x1, y1],
  [x2, y1],
  [x2, y2],
  [x1, y2],
];
export const toSvgPath = (rings) => rings.map((ring) => `M${ring.join("L")}Z`).join("");

export function computeBounds(points, { width, height }) {
  const computeRange = (axis, max) => {
    const values = points.map((point) => clamp(point[axis], 0, max));
    return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  };
  const [[x1, x2], [y1, y2]] = [computeRange(0, width), computeRange(1, height)];
  return [x1, y1, x2, y2];
}

/** `transform` receives each ring and its index in `getRings`. A polygon's box is recomputed. */
export function mapRings(shape, transform, photo) {
  let ringIndex = 0;
  const mapRing = (points) => transform(points, ringIndex++);
  const parts = shape.parts.map(mapRing);
  const holes = shape.holes.map((holeRings) => holeRings.map(mapRing));
  const box = shape.kind === "polygon" ? computeBounds(parts.flat(), photo) : shape.box;
  return { ...shape, parts, holes, box };
}

/** Replace the shape's box with `box`, translating and scaling its outline to match. */
export function fitToBox(shape, box, photo) {
  const mapCoordinate = (value, axis) => {
    const fraction = (value - shape.box[axis]) / (shape.box[axis + 2] - shape.box[axis]);
    return box[axis] + fraction * (box[axis + 2] - box[axis]);
  };
  const moved = { ...shape, box };
  return shape.parts
    ? mapRings(moved, (ring) => ring.map((point) => point.map(mapCoordinate)), photo)
    : moved;
}

/** The translation is clamped to the photo's bounds. */
export function translateShape(shape, shiftX, shiftY, photo) {
  const [x1, y1, x2, y2] = shape.box;
  const [dx, dy] = [clamp(shiftX, -x1, photo.width - x2), clamp(shiftY, -y1, photo.height - y2)];
  return fitToBox(shape, [x1 + dx, y1 + dy, x2 + dx, y2 + dy], photo);
}

/** Return a padded square around the box, clamped to the photo's bounds. */
export function getContextRegion([x1, y1, x2, y2], photo) {
  const side = Math.max(1.6 * (x2 - x1), 1.6 * (y2 - y1), 48);
  const [width, height] = [Math.min(side, photo.width), Math.min(side, photo.height)];
  const left = clamp((x1 + x2 - width) / 2, 0, photo.width - width);
  const top = clamp((y1 + y2 - height) / 2, 0, photo.height - height);
  return [left, top, left + width, top + height];
}
