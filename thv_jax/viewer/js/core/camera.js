// Converts between image coordinates and screen coordinates, under zoom and pan.
import { clamp } from "core/dom.js";

const MAX_ZOOM = 24;
const LABEL_MARGIN_PX = [104, 36]; // horizontal and vertical, on each side of the box that is zoomed on

export class Camera {
  size = [1, 1];
  box = [0, 0, 1, 1];
  /** A pixel's height over its width. */
  aspect = 1;
  zoom = 1;
  /** The centre of the view, in fractions of the image's size, so that it is constant across frames. */
  centre = [0.5, 0.5];

  /** Screen pixels per image pixel, in x and y. */
  get scale() {
    const scaleX = this.zoom * Math.min(this.size[0] / this.box[2], this.size[1] / this.box[3] / this.aspect);
    return [scaleX, scaleX * this.aspect];
  }

  #getCentre(axis) {
    return this.box[axis] + this.centre[axis] * this.box[axis + 2];
  }

  toScreen(point) {
    return this.scale.map((scale, axis) => (point[axis] - this.#getCentre(axis)) * scale + this.size[axis] / 2);
  }

  toImage(position) {
    return this.scale.map((scale, axis) => (position[axis] - this.size[axis] / 2) / scale + this.#getCentre(axis));
  }

  /** Zooms by `factor`, and moves the image point at the screen position `from` to `to`. */
  moveView(from, to, factor = 1) {
    const point = this.toImage(from);
    this.zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    const targetPoint = this.toImage(to);
    this.centre = this.centre.map((fraction, axis) => clamp(fraction + (point[axis] - targetPoint[axis]) / this.box[axis + 2], 0, 1));
  }

  zoomBy(factor) {
    const centre = this.size.map((side) => side / 2);
    this.moveView(centre, centre, factor);
  }

  /** Zooms until [left, top, width, height] fills the view, apart from a margin for labels. */
  zoomToBox(box) {
    this.resetZoom();
    const zooms = this.scale.map((scale, axis) =>
      Math.max(this.size[axis] - 2 * LABEL_MARGIN_PX[axis], this.size[axis] / 2) / (scale * box[axis + 2]));
    this.zoom = clamp(Math.min(...zooms), 1, MAX_ZOOM);
    if (this.zoom > 1) this.centre = [0, 1].map((axis) => clamp((box[axis] + box[axis + 2] / 2 - this.box[axis]) / this.box[axis + 2], 0, 1));
  }

  resetZoom() {
    Object.assign(this, { zoom: 1, centre: [0.5, 0.5] });
  }
}
