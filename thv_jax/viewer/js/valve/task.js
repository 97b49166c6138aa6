// Registers the layers, tools and strips of the valve task.
import { createChartStrip, createProfileStrip } from "core/charts.js";
import { html } from "core/dom.js";
import { addAnnulus, addCallipers } from "valve/callipers.js";
import { createAnnulusTool, createRimsTool, createValveControls } from "valve/controls.js";
import { createStageStrip } from "valve/stages.js";
import { addMaskLayer, createBrushTools } from "xray/mask.js";

function formatAbsence({ verdict: presence, doubtful: hasLowConfidence }) {
  if (presence === "none") return "There is no valve in this cine.";
  return hasLowConfidence ? "No valve was found for certain. Look at the doubtful frames." : "No valve was found in this cine.";
}

export default function addTask(viewer) {
  const maskLayer = addMaskLayer(viewer, "Struts");
  addCallipers(viewer);
  addAnnulus(viewer);
  viewer.printedFrameCount = 2;
  viewer.tools.push(...createBrushTools(viewer, maskLayer), createRimsTool(viewer), createAnnulusTool(viewer));
  viewer.strips.push(() => [
    createStageStrip(viewer),
    createProfileStrip(viewer, (frame) => frame.profile),
    ...viewer.case.charts.map((chart) => createChartStrip(viewer, chart)),
  ]);
  const controls = viewer.sendEdit && createValveControls(viewer);
  viewer.tables.push((onScreen) => [
    !viewer.case.task_data.present && html("p", { class: "absence" }, formatAbsence(viewer.case.task_data)),
    onScreen && viewer.editable && controls,
  ]);
}
