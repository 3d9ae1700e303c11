// A zoomable, pannable photo. SVG coordinates are photo pixels.

import { buildImageUrl } from "./api.js";
import { setChildren, html, svg } from "./dom.js";
import { clamp } from "./geometry.js";
import { renderPlaceholder } from "./picture.js";

const PREVIEW_SIZE_PX = 2048; // a larger photo loads at full resolution only on zoom
const MAX_SCALE = 40;
const MARGIN_PX = 16;

export const buildPreviewUrl = (photo) =>
  buildImageUrl(photo, Math.max(photo.width, photo.height) > PREVIEW_SIZE_PX && PREVIEW_SIZE_PX);

export class Viewport {
  imageLayer = svg("g");
  surface = svg("svg", { class: "surface" }, this.imageLayer);
  element = html("div", { class: "viewport" }, this.surface);
  centre = [0, 0];
  scale = 1; // screen pixels per photo pixel

  constructor(onZoom) {
    this.onZoom = onZoom;
    this.surface.addEventListener("wheel", (event) => this.handleWheel(event), { passive: false });
    new ResizeObserver(
      () => this.photo && (this.region ? this.fitRegion(this.region) : this.updateViewBox()),
    ).observe(this.element);
  }

  showPhoto(photo) {
    if (this.photo?.digest === photo.digest) return;
    this.photo = photo;
    this.isFullResolution = Math.max(photo.width, photo.height) <= PREVIEW_SIZE_PX;
    const onerror = () => this.photo === photo && this.element.append(renderPlaceholder());
    setChildren(this.element, this.surface);
    setChildren(this.imageLayer, this.createImage(buildPreviewUrl(photo), onerror));
    this.fitPhoto();
  }

  createImage(href, onerror) {
    const { width, height } = this.photo;
    return svg("image", { href, width, height, preserveAspectRatio: "none", onerror });
  }

  fitPhoto = () => this.fitRegion([0, 0, this.photo.width, this.photo.height]);

  fitRegion(region) {
    const [x1, y1, x2, y2] = region;
    this.centre = [(x1 + x2) / 2, (y1 + y2) / 2];
    this.scale = Math.min(this.computeFitScale(x2 - x1, y2 - y1), MAX_SCALE);
    this.updateViewBox(region);
  }

  computeFitScale(width, height) {
    const { clientWidth, clientHeight } = this.element;
    return Math.max(
      Math.min((clientWidth - 2 * MARGIN_PX) / width, (clientHeight - 2 * MARGIN_PX) / height),
      1e-3,
    );
  }

  /** `anchor`, in photo pixels, keeps its screen position. */
  zoomBy(factor, anchor = this.centre) {
    const scale = clamp(
      this.scale * factor,
      this.computeFitScale(this.photo.width, this.photo.height) / 2,
      MAX_SCALE,
    );
    this.centre = this.centre.map(
      (value, axis) => anchor[axis] + ((value - anchor[axis]) * this.scale) / scale,
    );
    this.scale = scale;
    this.updateViewBox();
  }

  panBy(dx, dy) {
    const [x, y] = this.centre;
    this.centre = [
      clamp(x - dx / this.scale, 0, this.photo.width),
      clamp(y - dy / this.scale, 0, this.photo.height),
    ];
    this.updateViewBox();
  }

  handleWheel(event) {
    event.preventDefault();
    this.zoomBy(
      Math.exp(-clamp(event.deltaY * (event.deltaMode ? 30 : 1), -150, 150) / 400),
      this.toPhotoPoint(event),
    );
  }

  toPhotoPoint({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(
      this.surface.getScreenCTM().inverse(),
    );
    return [x, y];
  }

  /** `region` is refitted on window resize, until the user pans or zooms. */
  updateViewBox(region) {
    const { scale, photo } = this;
    const [width, height] = [this.element.clientWidth / scale, this.element.clientHeight / scale];
    this.region = region;
    this.surface.setAttribute(
      "viewBox",
      [this.centre[0] - width / 2, this.centre[1] - height / 2, width, height].join(" "),
    );
    this.surface.style.setProperty("--pixel", 1 / scale);
    this.surface.classList.toggle("magnified", scale > 6);
    if (
      !this.isFullResolution &&
      scale * devicePixelRatio * Math.max(photo.width, photo.height) > PREVIEW_SIZE_PX
    ) {
      this.isFullResolution = true;
      this.imageLayer.append(this.createImage(buildImageUrl(photo)));
    }
    if (scale !== this.renderedScale) this.onZoom();
    this.renderedScale = scale;
  }
}
