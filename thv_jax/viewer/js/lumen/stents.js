// Each stent's values, and a map of its struts by frame and angle.
import { createAxisStrip } from "core/axis.js";
import { createChartStrip } from "core/charts.js";
import { createButton, formatInterval, html, setChildren, svg } from "core/dom.js";
import { createLinkedValue } from "core/labeled-values.js";
import { createTimeline } from "core/timeline.js";
import { convertRadii } from "lumen/contour.js";
import { drawStrutDots, listStrutLegend, listStruts, STRUT_COLOURS } from "lumen/struts.js";

/** Returns a function for a point's angle around the lumen's centroid. Struts are evenly spaced around that, not the catheter. */
function createAngleFunction(frame) {
  const wall = convertRadii(frame.radii), weights = frame.radii.map((radius) => radius ** 2), total = weights.reduce((a, b) => a + b);
  const [x, y] = [0, 1].map((axis) => 2 / 3 * wall.reduce((sum, point, ray) => sum + weights[ray] * point[axis], 0) / total);
  return ([pointX, pointY]) => (Math.atan2(pointX - x, y - pointY) / (2 * Math.PI) + 1) % 1;
}

const createUnrolledStrip = (viewer) => ({
  title: "Stent, unrolled",
  legend: listStrutLegend(viewer),
  grow: 1.2,
  drawStrip(scale) {
    const getY = (revolutions) => 3 + revolutions * (scale.height - 9);
    const dots = viewer.frames.flatMap((frame, index) => {
      const getRevolutions = frame.stent && createAngleFunction(frame);
      return listStruts(frame).map(({ point, state }) => ({ x: scale.getX(index), y: getY(getRevolutions(point)), state }));
    });
    return [
      scale.drawBand({ first: 0, last: scale.count - 1 }, "#10151c"),
      viewer.case.task_data.stents.map((stent) => [
        scale.drawBand(stent, "#26303d"),
        stent.malapposed.map((interval) => scale.drawBand(interval, STRUT_COLOURS.malapposed, scale.height - 3, 3)),
      ]),
      [[0.08, "0°"], [0.5, "180°"], [1, "360°"]].map(([revolutions, text]) =>
        svg("text", { x: scale.left - 6, y: getY(revolutions) + 4, "text-anchor": "end" }, text)),
      drawStrutDots(dots, 2.5),
    ];
  },
});

function createStentBlock(viewer, stent) {
  const { stents } = viewer.case.task_data;
  const createIntervalLink = (interval) =>
    createButton(`${formatInterval(interval)} (${interval.text})`, () => viewer.goToFrame(interval.first), { class: "link" });
  return [
    html("div", { class: "heading" },
      html("b", {}, `Stent ${stents.indexOf(stent) + 1} of ${stents.length}`),
      stent.malapposed.length && ["Malapposed in frames", stent.malapposed.map(createIntervalLink)]),
    // A single stent's main values are in the headline.
    [stents.length > 1 && stent.tiles, stent.facts].map((items) =>
      items && html("div", { class: "labeled-values" }, items.map((item) => createLinkedValue(viewer, item)))),
  ];
}

export function addStents(viewer) {
  if (!viewer.case.task_data.stent_chart) return;
  const table = html("div", { id: "stents" });
  const listStrips = () => [createUnrolledStrip(viewer), createChartStrip(viewer, viewer.case.task_data.stent_chart), createAxisStrip(viewer)];
  viewer.addListener("case", () => {
    const { stents } = viewer.case.task_data;
    setChildren(table, stents.length ? stents.map((stent) => createStentBlock(viewer, stent)) : html("p", {}, "No stent was found."));
  });
  viewer.panels.push({
    getTitle: () => `Stents (${viewer.case.task_data.stents.length})`,
    element: html("div", { class: "filling" }, createTimeline(viewer, listStrips), table),
  });
}
