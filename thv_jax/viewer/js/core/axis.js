// The bottom strip of the timeline: each frame's review status, the summarised range, and the x axis.
import { findIntervals, roundUpStep, svg } from "core/dom.js";

const STATES = { waiting: "to review", accepted: "accepted", corrected: "corrected", excluded: "excluded" };
const getFrameState = (frame) => (frame.needs_review ? "waiting" : frame.review_status);

/** The axis ticks, as pairs of a round position and the fractional frame index at that position. */
function computeTicks(positions, maxCount) {
  const points = positions.flatMap((position, index) => (position === null ? [] : [[position, index]]));
  if (points.length < 2 || points.at(-1)[0] <= points[0][0]) return [];
  const step = roundUpStep((points.at(-1)[0] - points[0][0]) / maxCount), ticks = [];
  for (let n = Math.ceil(points[0][0] / step), next = 1; n * step <= points.at(-1)[0]; n++) {
    while (points[next][0] < n * step) next++;
    const [[low, from], [high, to]] = [points[next - 1], points[next]];
    ticks.push([Number((n * step).toPrecision(6)), from + (n * step - low) / (high - low || 1) * (to - from)]);
  }
  return ticks;
}

function drawRange(viewer, scale) {
  const [first, last] = viewer.case.range.map((number) => number - 1);
  const sendRange = (from, to) => viewer.sendEdit({ kind: "range", first: from + 1, last: to + 1 });
  const handleOptions = { y: 8, colour: "var(--text)" };
  return [
    svg("path", { d: `M${scale.getX(first - 0.5)} 1v14H${scale.getX(last + 0.5)}v-14z`, class: "range" }),
    scale.addHandle({ ...handleOptions, name: "start of the range", index: first, high: last, onDrop: (index) => sendRange(index, last) }),
    scale.addHandle({ ...handleOptions, name: "end of the range", index: last, low: first, onDrop: (index) => sendRange(first, index) }),
  ];
}

export function createAxisStrip(viewer) {
  const { frames } = viewer, [unit, positions] = viewer.case.axis ?? ["frame", frames.map((_, index) => index + 1)];
  const hasRange = viewer.case.settings.some(({ name }) => name === "frame_range") && frames.length > 1;
  const states = new Set(frames.map(getFrameState));
  return {
    name: "Frames",
    title: hasRange ? `Range: frames ${viewer.case.range.join(" to ")}` : "Frames",
    legend: Object.entries(STATES).filter(([state]) => states.has(state)).map(([state, text]) => [`var(--${state})`, text]),
    height: 34,
    drawStrip: (scale) => [
      scale.drawBand({ first: 0, last: frames.length - 1 }, "var(--line)", 3, 10),
      findIntervals(frames, getFrameState).map((interval) => scale.drawBand(interval, `var(--${interval.key})`, 3, 10)),
      computeTicks(positions, Math.min(scale.width / 60, frames.length - 1)).map(([value, index]) => [
        svg("path", { d: `M${scale.getX(index)} 16v4`, class: "grid zero" }),
        svg("text", { x: scale.getX(index), y: 31, "text-anchor": "middle" }, String(value)),
      ]),
      svg("text", { x: 0, y: 31 }, unit),
      hasRange && drawRange(viewer, scale),
    ],
  };
}
