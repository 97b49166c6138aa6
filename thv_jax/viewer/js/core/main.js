// The entry point. It builds the viewer in an emptied element, so a copy that a browser saved works too.
import { createAxisStrip } from "core/axis.js";
import { createIconButton, html, setChildren } from "core/dom.js";
import { EmbeddedSource } from "core/embedded-source.js";
import { addGestures } from "core/gestures.js";
import { addKeyListeners, showShortcuts } from "core/keyboard.js";
import { createFrameCard, createHeadline } from "core/labeled-values.js";
import { createPanels } from "core/panels.js";
import { createPlaybackControls } from "core/playback.js";
import { createPrintout } from "core/print.js";
import { createCasePanel, formatReview } from "core/provenance.js";
import { createReviewPanel } from "core/review-queue.js";
import { addCalibrationLines, addRulers } from "core/rulers.js";
import { createTimeline } from "core/timeline.js";
import { createToolbar, createToolStatus } from "core/toolbar.js";
import { Viewer } from "core/viewer.js";
import { Viewport } from "core/viewport.js";

function createOverviewPanel(viewer) {
  const tables = html("div", { id: "tables" });
  viewer.addListener("case", () => setChildren(tables, viewer.tables.map((createTable) => createTable(true))));
  return { getTitle: () => "Overview", element: html("div", { id: "overview" }, createTimeline(viewer), tables) };
}

function createHeader(viewer, editor, printout) {
  const state = html("span", { id: "state" });
  viewer.addListener("case", () => {
    const { review } = viewer.case;
    Object.assign(state, { textContent: review.state, title: formatReview(review) });
    state.className = `chip ${review.state.replace(" ", "-")}`;
  });
  viewer.shortcuts.push({ keys: ["?"], text: "This list", onPress: () => showShortcuts(viewer) });
  return html("header", { id: "top" },
    editor?.home, html("h1", {}, viewer.case.name), state,
    editor?.status ?? html("span", { id: "status" }, "Research software, not a medical device"), editor?.history,
    createIconButton("print", "Print a one-page summary", "", printout.printPage), editor?.download,
    createIconButton("help", "Keys and gestures", "?", () => showShortcuts(viewer)), editor?.signOffButtons);
}

/** `addTask` registers the task's layers, tools and strips. `addEditing` is null in the offline report. */
export function startViewer(addTask, addEditing) {
  const data = JSON.parse(document.getElementById("data").textContent);
  const viewer = new Viewer(data, new EmbeddedSource());
  const editor = addEditing?.(viewer, data);
  addTask(viewer);
  editor?.addCommonTools();
  addRulers(viewer);
  addCalibrationLines(viewer);
  viewer.strips.push(() => createAxisStrip(viewer));
  viewer.panels = [createOverviewPanel(viewer), ...viewer.panels, createReviewPanel(viewer), createCasePanel(viewer, editor?.settings)];

  const viewport = new Viewport(viewer), printout = createPrintout(viewer);
  const stage = html("section", { id: "stage", "aria-label": "Picture" },
    createToolbar(viewer, viewport), viewport.element, editor && createToolStatus(viewer), createPlaybackControls(viewer));
  setChildren(document.getElementById("app"),
    createHeader(viewer, editor, printout),
    html("main", {}, stage, createFrameCard(viewer), html("div", { id: "sidebar" }, createHeadline(viewer), createPanels(viewer))),
    editor?.alert, printout.element);
  addGestures(viewer, viewport);
  addKeyListeners(viewer);
  viewer.invalidate("case");
}
