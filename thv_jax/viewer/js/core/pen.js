// Draws a layer's SVG elements. Points are in image coordinates; line widths and text are independent of the zoom.
import { clamp, formatPath, svg } from "core/dom.js";

const LINE_HEIGHT = 14; // of a label, in screen pixels
const textContext = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: "600 12px system-ui, sans-serif" }); // as .marks text

export class Pen {
  /** The draggable points: {name, position, startDrag(point) -> drag}. */
  handles = [];
  elements = [];
  /** The screen positions of every line's points. */
  vertices = [];
  /** {x, y, halfWidth} of each label drawn so far. x is its centre, and y its baseline. */
  #labels = [];

  /** With `editable` false, as in print, no handle is drawn. */
  constructor(camera, editable) {
    Object.assign(this, { camera, editable });
  }

  /** A null point leaves a gap. `hasOutline` adds a dark outline, which keeps the line visible on bright tissue. */
  drawLine(points, colour, { width = 1.5, closed = false, dashed = false, opacity = 1, hasOutline = false } = {}) {
    const positions = points.map((point) => point && this.camera.toScreen(point)), d = formatPath(positions, closed);
    this.vertices = this.vertices.concat(positions.filter(Boolean));
    const style = `stroke: ${colour}; stroke-width: ${width}; opacity: ${opacity}`;
    if (hasOutline) this.elements.push(svg("path", { d, style: `stroke: #0009; stroke-width: ${width + 2}` }));
    this.elements.push(svg("path", { d, style, "stroke-dasharray": dashed && "5 5" }));
  }

  drawDot(point, colour, radius = 2.5) {
    const [cx, cy] = this.camera.toScreen(point);
    this.elements.push(svg("circle", { cx, cy, r: radius, style: `fill: ${colour}` }));
  }

  /** Draws a ring around the point that a tap has selected. */
  drawSelection(point) {
    const [cx, cy] = this.camera.toScreen(point);
    this.elements.push(svg("circle", { cx, cy, r: 22, class: "selection" }));
  }

  /** Draws `text` beside `point`, opposite `awayFrom`, inside the view and without overlapping other labels. */
  drawLabel(point, text, colour, awayFrom = [point[0], point[1] + 1]) {
    const [[x, y], from] = [point, awayFrom].map((imagePoint) => this.camera.toScreen(imagePoint));
    const angle = Math.atan2(y - from[1], x - from[0]), [width, height] = this.camera.size;
    if (x < 0 || y < 0 || x > width || y > height) return;
    const halfWidth = textContext.measureText(text).width / 2, saturate = (fraction) => clamp(1.8 * fraction, -1, 1);
    const centreX = clamp(x + saturate(Math.cos(angle)) * (halfWidth + 9), halfWidth + 2, width - halfWidth - 2);
    const outwards = Math.sin(angle) < 0 ? -LINE_HEIGHT : LINE_HEIGHT;
    const baselines = [0, 1, 2, 3, -1, -2, -3].map((lines) => clamp(y + Math.sin(angle) * 16 + 4 + lines * outwards, LINE_HEIGHT, height - 4));
    const isFree = (baseline) =>
      this.#labels.every((other) => Math.abs(other.x - centreX) >= other.halfWidth + halfWidth || Math.abs(other.y - baseline) >= LINE_HEIGHT);
    const position = { x: centreX, y: baselines.find(isFree) ?? baselines[0] };
    this.#labels.push({ ...position, halfWidth });
    this.elements.push(svg("text", { ...position, style: `fill: ${colour}` }, text));
  }

  /** `startDrag(point)` has the same contract as a tool's. */
  addHandle(point, colour, name, startDrag) {
    if (!this.editable) return;
    const position = this.camera.toScreen(point), [cx, cy] = position;
    this.handles.push({ name, position, startDrag });
    this.elements.push(svg("circle", { cx, cy, r: 5, class: "handle", "data-handle": name, style: `stroke: ${colour}` }));
  }
}
