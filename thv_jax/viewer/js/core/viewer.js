// The state that all views share, and the registries of a task's layers, tools and strips.
import { clamp } from "core/dom.js";

// Invalidating one level also notifies the listeners of all later levels.
const LEVELS = ["case", "frame", "image"];

export class Viewer {
  /** The overlays: {title, colour, description, isVisible, isAvailable(), getLegend(frame) -> [[colour, text]],
   *  drawLayer(pen, frame, index), findDrag(point, hitRadius, frame) -> startDrag}. A mask layer has getTintColour(frame) and opacity. */
  layers = [];
  /** The editing tools: {title, icon, key, hint, options, onHover(point), onCancel(), startDrag(point) -> {onMove(point), onEnd(point, hasMoved)}}
   *  Unless a tool `isImmediate`, `startDrag` is called again once pending edits complete: see edit-drag.js. */
  tools = [];
  /** Functions that return timeline strips: see timeline.js. */
  strips = [];
  /** The tabs beside the image: {getTitle(), element} */
  panels = [];
  /** Functions that return buttons for the current frame. */
  actions = [];
  /** Functions that return the elements below the strips. Their argument is true on screen and false in print. */
  tables = [];
  /** The keyboard shortcuts: {keys, text, onPress(), repeats} */
  shortcuts = [];

  /** How many key frames are printed. */
  printedFrameCount = 3;

  tool = null;
  /** A function of a pen that draws the edit in progress, or the pending one. */
  draft = null;
  /** Sends an edit. It stays null in the offline report. */
  sendEdit = null;
  /** The queue of edits, which is also null in the offline report: see editing/connection.js. */
  connection = null;
  playing = false;

  #listeners = [];
  #staleLevel = LEVELS.length;

  constructor(data, source) {
    Object.assign(this, { case: data.case, frames: data.frames, staticImages: data.static_images, source });
    this.index = data.case.start_index;
  }

  get frame() {
    return this.frames[this.index];
  }

  get editable() {
    return Boolean(this.sendEdit) && this.case.review.state !== "signed off";
  }

  /** In `thv review`, replaces each sentence of `text` that names a flag with one that names the page's control. */
  substituteText(text) {
    const remedies = this.sendEdit ? Object.entries(this.case.served_substitutions) : [];
    return remedies.reduce((result, [offline, served]) => result.replaceAll(offline, served), text);
  }

  addLayer(layer) {
    this.layers.push(Object.assign(layer, { isVisible: layer.isVisible ?? true }));
    return layer;
  }

  addListener(level, listener) {
    this.#listeners.push([LEVELS.indexOf(level), listener]);
  }

  invalidate(level) {
    if (this.#staleLevel === LEVELS.length) requestAnimationFrame(() => this.notifyListeners());
    this.#staleLevel = Math.min(this.#staleLevel, LEVELS.indexOf(level));
  }

  /** Calls the listeners of all invalidated levels. */
  notifyListeners() {
    const staleLevel = this.#staleLevel;
    this.#staleLevel = LEVELS.length;
    for (const [level, listener] of this.#listeners) if (level >= staleLevel) listener();
  }

  /** Stops any playback, and shows frame `index`. */
  goToFrame(index) {
    this.playing = false;
    this.showFrame(index);
  }

  showFrame(index) {
    index = clamp(index, 0, this.frames.length - 1);
    if (index !== this.index) this.cancelDraft();
    this.index = index;
    this.invalidate("frame");
  }

  setDraft(drawDraft) {
    this.draft = drawDraft;
    this.invalidate("image");
  }

  cancelDraft() {
    this.tool?.onCancel?.();
    this.setDraft(null);
  }

  selectTool(tool) {
    this.cancelDraft();
    Object.assign(this, { tool, playing: false });
    this.invalidate("frame");
  }
}
