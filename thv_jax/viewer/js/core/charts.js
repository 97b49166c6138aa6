// Curves over the frames or within one frame, as strips of the timeline.
import { clamp, findIntervals, formatPath, roundUpStep, svg } from "core/dom.js";

const COLOURS = ["var(--first)", "var(--second)", "var(--third)"];
const TOP = 8, BOTTOM = 6;
const MARKER_LABEL_HEIGHT = 14, X_AXIS_HEIGHT = 26;

/** Round tick values that cover all the values, and zero too with `fromZero`. */
function computeTicks(values, fromZero, maxCount) {
  const finite = values.filter((value) => value !== null).concat(fromZero ? [0] : []);
  const low = finite.reduce((a, b) => Math.min(a, b), finite[0] ?? 0), high = finite.reduce((a, b) => Math.max(a, b), low);
  const step = roundUpStep(Math.max(high - low, Math.abs(high) / 10, 1e-3) / maxCount), first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(6)));
}

function drawCurve(values, scale, getY, colour) {
  const points = values.map((value, index) => (value === null ? null : [scale.getX(index), getY(value)]));
  const isolatedPoints = points.filter((point, i) => point && !points[i - 1] && !points[i + 1]);
  return [
    svg("path", { d: formatPath(points), class: "curve", style: `stroke: ${colour}` }),
    isolatedPoints.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5, style: `fill: ${colour}` })),
  ];
}

/** The y axis for `values`: a function from value to y within `height`, and the labelled grid lines. */
function buildValueAxis(values, fromZero, { left, right }, height, top = TOP) {
  const ticks = computeTicks(values, fromZero, Math.max(height / 34, 1.5));
  const getY = (value) => top + (ticks.at(-1) - value) / (ticks.at(-1) - ticks[0]) * (height - top - BOTTOM);
  const grid = ticks.map((tick) => [
    svg("path", { d: `M${left} ${getY(tick)}H${right}`, class: tick ? "grid" : "grid zero" }),
    svg("text", { x: left - 6, y: getY(tick) + 4, "text-anchor": "end" }, String(tick)),
  ]);
  return { y: getY, grid };
}

/** Dims the frames that the summary does not cover. */
export function shadeOutsideRange(viewer, scale) {
  const [first, last] = viewer.case.range;
  return [{ first: 0, last: first - 2 }, { first: last, last: scale.count - 1 }]
    .filter((interval) => interval.last >= interval.first).map((interval) => scale.drawBand(interval, "var(--outside)"));
}

/** A strip for a `Chart`. `drawBackground` and `drawForeground` are called with the scale and getY(value). */
export function createChartStrip(viewer, { title, series, from_zero: fromZero }, { legend = [], grow = 1, drawBackground, drawForeground } = {}) {
  const curves = Object.entries(series);
  return {
    title,
    grow,
    legend: [...(curves.length > 1 ? curves.map(([name], i) => [COLOURS[i], name]) : []), ...legend],
    drawStrip(scale) {
      const { y: getY, grid } = buildValueAxis(curves.flatMap(([, values]) => values), fromZero, scale, scale.height);
      return [
        findIntervals(viewer.frames, (frame) => frame.needs_review).map((interval) => scale.drawBand(interval, "var(--waiting-background)")),
        drawBackground?.(scale, getY),
        grid,
        curves.map(([, values], i) => drawCurve(values, scale, getY, COLOURS[i])),
        shadeOutsideRange(viewer, scale),
        drawForeground?.(scale, getY),
      ];
    },
  };
}

function drawProfile({ x_label: xLabel, x: positions, y: values, markers }, scale) {
  const { left, right, height } = scale, [low, high] = [Math.min(...positions), Math.max(...positions)];
  const getX = (position) => left + (position - low) / (high - low || 1) * (right - left);
  const allValues = [...values, ...markers.map(([, , value]) => value)];
  const { y: getY, grid } = buildValueAxis(allValues, false, scale, height - X_AXIS_HEIGHT, TOP + MARKER_LABEL_HEIGHT);
  return [
    grid,
    computeTicks([low, high], false, (right - left) / 60).filter((tick) => low <= tick && tick <= high).map((tick) =>
      svg("text", { x: getX(tick), y: height - 17, "text-anchor": "middle" }, String(tick))),
    svg("text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, xLabel),
    drawCurve(values, { getX: (index) => getX(positions[index]) }, getY, COLOURS[0]),
    markers.map(([label, position, value]) => [
      svg("circle", { cx: getX(position), cy: getY(value), r: 3, style: "fill: var(--text)" }),
      svg("text", { x: clamp(getX(position), left + 3.3 * label.length, right - 3.3 * label.length), y: getY(value) - 8, class: "mark" }, label),
    ]),
  ];
}

/** A strip for the current frame's `Profile`, which `getProfile(frame)` returns. It is null if no frame has one. */
export function createProfileStrip(viewer, getProfile) {
  const example = viewer.frames.map(getProfile).find(Boolean);
  if (!example) return null;
  return {
    title: example.title,
    grow: 2,
    perFrame: true,
    drawStrip(scale) {
      const profile = getProfile(viewer.frame);
      return profile ? drawProfile(profile, scale) : svg("text", { x: scale.left, y: scale.height / 2 }, "This frame has no profile.");
    },
  };
}
