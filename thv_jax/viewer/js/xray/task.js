// Registers the layer, tools and strips of any X-ray task whose result is a mask.
import { createChartStrip } from "core/charts.js";
import { addMaskLayer, createBrushTools } from "xray/mask.js";

export default function addTask(viewer) {
  const maskLayer = addMaskLayer(viewer, "Trace");
  viewer.tools.push(...createBrushTools(viewer, maskLayer));
  viewer.strips.push(() => viewer.case.charts.map((chart) => createChartStrip(viewer, chart)));
}
