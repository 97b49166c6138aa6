// Renders one frame with its layers and a scale bar, for the viewport and for the printout.
import { Camera } from "core/camera.js";
import { html, roundUpStep, setChildren, svg } from "core/dom.js";
import { Pen } from "core/pen.js";

const MAX_SMOOTHED_SCALE = 4; // screen pixels per image pixel; above it, interpolation is nearest-neighbour

export class FrameCanvas {
  camera = new Camera();
  imageCanvas = html("canvas");
  #tintCanvas = html("canvas");
  #marks = svg("svg", { class: "marks" });
  element = html("div", { class: "frame-canvas" }, this.imageCanvas, this.#tintCanvas, this.#marks);

  constructor(viewer) {
    this.viewer = viewer;
  }

  /** Draws frame `index` from its decoded images, after zooming to any `focusBox`. Returns the pen that drew its layers. */
  drawFrame(index, { image, tint }, { editable = false, draft: drawDraft = null, density = devicePixelRatio, focusBox = null } = {}) {
    const { viewer, camera } = this, frame = viewer.frames[index], pen = new Pen(camera, editable);
    const [row, column] = (frame.scale ?? viewer.case).pixel_size, layers = viewer.layers.filter((layer) => layer.isVisible);
    Object.assign(camera, { box: frame.box ?? camera.box, aspect: row / column });
    if (focusBox) camera.zoomToBox(focusBox);
    this.#paintImage(this.imageCanvas, image, camera.box, density);
    this.#paintTint(tint, layers.find((layer) => layer.getTintColour), frame, density);

    if (frame.box) for (const layer of layers) layer.drawLayer?.(pen, frame, index);
    drawDraft?.(pen);
    this.#marks.setAttribute("viewBox", `0 0 ${camera.size.join(" ")}`);
    setChildren(this.#marks, pen.elements, frame.box && this.#drawScaleBar(frame.scale ?? viewer.case));
    return pen;
  }

  #paintTint(tint, layer, frame, density) {
    if ((this.#tintCanvas.hidden = !(tint && layer))) return;
    const [left, top, width, height] = tint.box;
    const context = this.#paintImage(this.#tintCanvas, tint.image, [left - 0.5, top - 0.5, width, height], density);
    Object.assign(context, { globalCompositeOperation: "source-in", fillStyle: layer.getTintColour(frame), globalAlpha: layer.opacity });
    context.fillRect(0, 0, ...this.camera.size);
  }

  #paintImage(canvas, image, [left, top, width, height], density) {
    const { camera } = this, context = canvas.getContext("2d");
    const size = camera.size.map((side) => Math.round(side * density));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    context.setTransform(density, 0, 0, density, 0, 0);
    Object.assign(context, { globalCompositeOperation: "source-over", globalAlpha: 1 });
    context.clearRect(0, 0, ...camera.size);
    if (!image) return context;
    const [scaleX, scaleY] = camera.scale;
    context.imageSmoothingEnabled = scaleX * width / image.width < MAX_SMOOTHED_SCALE;
    context.drawImage(image, ...camera.toScreen([left, top]), width * scaleX, height * scaleY);
    return context;
  }

  #drawScaleBar({ unit, pixel_size: [, column] }) {
    const [width, height] = this.camera.size;
    const pixelsPerUnit = this.camera.scale[0] / column, length = roundUpStep(width / 12 / pixelsPerUnit);
    const right = width - 12, left = right - length * pixelsPerUnit, y = height - 12;
    return svg("g", { class: "scale-bar" },
      ["outline", "bar"].map((part) => svg("path", { class: part, d: `M${left} ${y - 5}V${y}H${right}V${y - 5}` })),
      svg("text", { x: (left + right) / 2, y: y - 7 }, `${length} ${unit}`));
  }
}
