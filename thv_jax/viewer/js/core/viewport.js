// Displays the current frame: loads its images, and applies the contrast and the captions.
import { createSwatch, html, setChildren } from "core/dom.js";
import { FrameCanvas } from "core/frame-canvas.js";

const FULL_IMAGE_DELAY_MS = 70; // a frame's full-resolution image is fetched only once it has been shown for this long

export class Viewport {
  brightness = 1;
  contrast = 1;
  /** The pen of the last redraw, which holds the handles' positions. */
  pen = null;
  /** The frame on the screen. It lags behind `viewer.frame` while an image loads. */
  displayed = null;

  /** The {index, point} that a finger has tapped, and may now drag. */
  selection = null;

  #caption = html("div", { class: "caption" });
  #legend = html("div", { class: "legend" });
  #quality = html("div", { class: "quality" });
  #isLoading = false;
  #fullImageTimer = null;
  /** The first frame of the acquisition that the camera was last zoomed on. */
  #focusedRun = null;

  constructor(viewer) {
    this.viewer = viewer;
    this.canvas = new FrameCanvas(viewer);
    this.camera = this.canvas.camera;
    this.element = html("div", { id: "viewport" }, this.canvas.element, this.#caption, this.#legend, this.#quality,
      !viewer.sendEdit && html("div", { class: "redaction" }, "Blurred away from the result, to hide burned-in text"));
    new ResizeObserver(() => viewer.invalidate("image")).observe(this.element);
    viewer.addListener("frame", () => this.#loadFrame());
    viewer.addListener("image", () => this.#drawFrame());
  }

  /** Fetches one frame at a time, and skips the frames that were passed meanwhile. */
  async #loadFrame() {
    if (this.#isLoading) return;
    clearTimeout(this.#fullImageTimer);
    const { viewer } = this, { index, frame } = viewer;
    this.#isLoading = true;
    const images = frame.box ? await viewer.source.loadImages(index, frame).catch(() => ({})) : {};
    this.#isLoading = false;
    this.displayed = { index, frame, ...images };
    this.#drawFrame();
    if (frame !== viewer.frame) this.#loadFrame();
    else if (frame.box && !viewer.playing) this.#fullImageTimer = setTimeout(() => this.#loadFullImage(this.displayed), FULL_IMAGE_DELAY_MS);
  }

  async #loadFullImage(displayed) {
    const image = await this.viewer.source.loadFullImage(displayed.index);
    if (!image || displayed !== this.displayed) return;
    displayed.image = image;
    this.#drawFrame();
  }

  /** Zooms on the result again at the next redraw. */
  resetFocus() {
    this.#focusedRun = null;
  }

  /** Returns the box to zoom on, once per acquisition, because each has its result at a different position. */
  #takeFocusBox({ index, frame, tint }) {
    const { focus_box: focusBox, run_starts: runStarts, start_index: startIndex } = this.viewer.case;
    const findRun = (frameIndex) => runStarts.findLast((first) => first <= frameIndex);
    if (!focusBox || !frame.box || findRun(index) === this.#focusedRun) return null;
    this.#focusedRun = findRun(index);
    return this.#focusedRun === findRun(startIndex) ? focusBox : tint?.box ?? frame.box;
  }

  #drawFrame() {
    const { viewer, displayed, element } = this;
    if (!displayed || !element.clientWidth) return;
    const { index, frame, image } = displayed, isCurrent = index === viewer.index;
    this.camera.size = [element.clientWidth, element.clientHeight];
    const editable = viewer.editable && isCurrent && !viewer.playing;
    const drawDraft = (pen) => {
      if (isCurrent) viewer.draft?.(pen);
      if (editable && this.selection?.index === index) pen.drawSelection(this.selection.point);
    };
    this.pen = this.canvas.drawFrame(index, displayed, { editable, draft: drawDraft, focusBox: this.#takeFocusBox(displayed) });
    const isNeutral = this.brightness === 1 && this.contrast === 1; // even then a filter costs time
    this.canvas.imageCanvas.style.filter = isNeutral ? "" : `brightness(${this.brightness}) contrast(${this.contrast})`;
    element.dataset.frame = index + 1;
    setChildren(this.#caption,
      frame.review_status && html("span", { class: `chip ${frame.review_status}` }, frame.review_status),
      frame.flags.filter((name) => name !== frame.review_status).map((name) =>
        html("span", { class: `chip ${frame.needs_review ? "waiting" : ""}` }, viewer.case.flags[name]?.title)));
    const legend = viewer.layers.filter((layer) => layer.isVisible).flatMap((layer) => layer.getLegend?.(frame) ?? []);
    setChildren(this.#legend, legend.map((entry) => createSwatch(...entry)));
    const isReduced = image && image.width < Math.floor(frame.box[2]);
    setChildren(this.#quality, [
      this.camera.zoom > 1 && `×${this.camera.zoom.toFixed(1)}`,
      isReduced && `Reduced to ${image.width} of ${Math.round(frame.box[2])} px`,
    ].filter(Boolean).join(" · "));
  }
}
