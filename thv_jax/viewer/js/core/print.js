// The one-page printout that replaces the viewer in print.
import { html, setChildren, svg } from "core/dom.js";
import { FrameCanvas } from "core/frame-canvas.js";
import { createLabeledValue } from "core/labeled-values.js";
import { createProvenanceList } from "core/provenance.js";
import { createStripHeading, FrameScale, listViewerStrips } from "core/timeline.js";

const WIDTH = 690, HEIGHT = 950; // of A4 and of US Letter within their margins, in CSS pixels
const STRIPS_HEIGHT = 190;
const DEBOUNCE_MS = 600;

async function createFigure(viewer, [index, title], width) {
  const height = Math.min(width, 280);
  const frame = viewer.frames[index], canvas = new FrameCanvas(viewer);
  const images = await viewer.source.loadRedactedPictures(index);
  canvas.camera.size = [width, height];
  canvas.element.style.cssText = `width: ${width}px; height: ${height}px`;
  const { focus_box: focusBox, start_index: startIndex } = viewer.case;
  canvas.drawFrame(index, images, { density: 3, focusBox: focusBox && (index === startIndex ? focusBox : images.tint?.box) });
  const labels = [title, frame.review_status, ...frame.flags.map((name) => viewer.case.flags[name].title)];
  const numbers = frame.labeled_values.filter(({ value }) => value).map(({ name, value }) => `${name} ${value}`);
  return html("figure", { style: `width: ${width}px` }, canvas.element,
    html("figcaption", {}, html("b", {}, [`Frame ${index + 1}`, ...labels].filter(Boolean).join(" · ")), numbers.join("; ")));
}

function createStrips(viewer) {
  const strips = listViewerStrips(viewer), totalGrow = strips.reduce((sum, strip) => sum + (strip.grow ?? 0), 0);
  return strips.map((strip) => {
    const height = strip.grow ? Math.min(STRIPS_HEIGHT * strip.grow / totalGrow, 130) : strip.height;
    const elements = strip.drawStrip(new FrameScale(viewer.frames.length, WIDTH, height, false));
    return [createStripHeading(strip), html("div", { class: "strip", style: `height: ${height}px` }, svg("svg", {}, elements))];
  });
}

/** Images cannot be decoded while the browser prints, so the printout is rendered in advance. */
export function createPrintout(viewer) {
  const element = html("article", { id: "printout", style: `width: ${WIDTH}px` });
  let timer, figures = [];

  function renderPage() {
    const { name, headline_values: headlineValues, notes } = viewer.case;
    setChildren(element,
      html("h1", {}, name), createProvenanceList(viewer.case), html("div", { class: "headline-values" }, headlineValues.map(createLabeledValue)),
      html("div", { class: "figures" }, figures), createStrips(viewer), viewer.tables.map((createTable) => createTable(false)),
      notes.map((note) => html("p", { class: "note" }, note)),
      html("footer", {}, "Images are blurred to hide burned-in text. Made by thv-jax. Research software, not a medical device."));
    // Measure the content, and shrink it if that is needed to fit one page.
    Object.assign(element.style, { display: "block", position: "fixed", zoom: 1 });
    Object.assign(element.style, { zoom: Math.min(HEIGHT / element.offsetHeight, 1), display: "", position: "" });
  }

  async function preparePage() {
    const caseData = viewer.case, keyFrames = caseData.key_frames.slice(0, viewer.printedFrameCount).sort((a, b) => a[0] - b[0]);
    const width = Math.floor((WIDTH - 8 * (keyFrames.length - 1)) / Math.max(keyFrames.length, 2));
    const newFigures = await Promise.all(keyFrames.map((keyFrame) => createFigure(viewer, keyFrame, width).catch(() => null)));
    if (caseData === viewer.case) figures = newFigures;
    renderPage();
  }

  let preparedCase;
  viewer.addListener("case", () => {
    clearTimeout(timer);
    if (preparedCase !== viewer.case) figures = []; // never print an outdated image beside new values
    timer = setTimeout(preparePage, preparedCase ? DEBOUNCE_MS : 0);
    preparedCase = viewer.case;
  });
  addEventListener("beforeprint", renderPage);
  return { element, printPage: () => preparePage().then(() => print()) };
}
