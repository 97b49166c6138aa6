// The lumen's contour on the cross-section, and the two ways to correct it.
// The catheter is at the origin. Ray 0 points up, and the rays run clockwise.
import { computeDistance } from "core/drag.js";
import { createSlider } from "core/toolbar.js";

export const COLOURS = { clear: "#3cf08c", flagged: "#4de3ff", corrected: "#d2adff", model: "#c4ccd6" };

export const convertPolarPoint = (revolutions, radius) =>
  [radius * Math.sin(2 * Math.PI * revolutions), -radius * Math.cos(2 * Math.PI * revolutions)];
export const convertRadii = (radii) => radii.map((radius, ray) => convertPolarPoint(ray / radii.length, radius));
const getOutline = (frame) => frame.outline ?? convertRadii(frame.radii ?? frame.model);

/** A drag that moves one point of the outline, and its neighbours by a raised cosine of their distance. */
function startReshapeDrag(viewer, outline, heldIndex, from, outlineFraction) {
  const count = outline.length;
  const deformOutline = (to) => outline.map((point, i) => {
    const distance = Math.min(Math.abs(i - heldIndex), count - Math.abs(i - heldIndex)) / (count * outlineFraction / 2);
    const weight = distance < 1 ? (1 + Math.cos(Math.PI * distance)) / 2 : 0;
    return point.map((coordinate, axis) => coordinate + weight * (to[axis] - from[axis]));
  });
  return {
    onMove: (to) => viewer.setDraft((pen) => pen.drawLine(deformOutline(to), COLOURS.corrected, { closed: true, hasOutline: true })),
    onEnd: (to, hasMoved) => hasMoved && viewer.sendEdit({ kind: "reshape", frame: viewer.index + 1, points: deformOutline(to) }),
  };
}

export function addContour(viewer) {
  let outlineFraction = 0.3;
  if (viewer.tool) {
    viewer.tool.hint = "Drag the contour to reshape it, or the picture to pan.";
    viewer.tool.options = createSlider("Reach", [0.06, 0.8, 0.02], () => outlineFraction, (value) => (outlineFraction = value)).element;
  }
  const contour = viewer.addLayer({
    title: "Contour",
    colour: COLOURS.clear,
    getLegend: () => ["clear", "flagged", "corrected"].map((state) => [COLOURS[state], state]),
    drawLayer(pen, frame) {
      const colour = frame.outline ? COLOURS.corrected : frame.flags.length ? COLOURS.flagged : COLOURS.clear;
      if (frame.radii) pen.drawLine(getOutline(frame), colour, { closed: true, hasOutline: true });
    },
    findDrag(point, hitRadius, frame) {
      const outline = getOutline(frame), distances = outline.map((vertex) => computeDistance(vertex, point));
      const heldIndex = distances.indexOf(Math.min(...distances)), gap = computeDistance(outline[heldIndex], outline.at(heldIndex - 1));
      return frame.radii && distances[heldIndex] < hitRadius + gap / 2 &&
        ((from) => startReshapeDrag(viewer, outline, heldIndex, from, outlineFraction));
    },
  });
  viewer.addLayer({
    title: "Uncertainty",
    colour: "#8b98a7",
    description: "Each tick spans where the model thinks that the wall may be",
    drawLayer(pen, { radii, spread }) {
      const ticks = spread?.flatMap((halfSpread, ray) =>
        [...[-halfSpread, halfSpread].map((offset) => convertPolarPoint(ray / radii.length, radii[ray] + offset)), null]);
      if (ticks) pen.drawLine(ticks, "#fff", { width: 1, opacity: 0.55 });
    },
  });
  viewer.addLayer({
    title: "Model's (dashed)",
    colour: "#8b98a7",
    description: "The model's own contour, where it has been corrected or excluded",
    isAvailable: () => viewer.frames.some((frame) => frame.model),
    drawLayer: (pen, { model }) => model && pen.drawLine(convertRadii(model), COLOURS.model, { closed: true, dashed: true, width: 1 }),
  });
  return contour;
}

export const createRedrawTool = (viewer) => ({
  title: "Redraw",
  icon: "draw",
  key: "d",
  hint: "Draw along the wall: all the way around, or only over the part that is wrong.",
  startDrag(point) {
    const points = [point];
    viewer.setDraft((pen) => pen.drawLine(points, COLOURS.corrected, { hasOutline: true }));
    return {
      onMove: (next) => points.push(next),
      onEnd: (_, hasMoved) => hasMoved && viewer.sendEdit({ kind: "redraw", frame: viewer.index + 1, points }),
    };
  },
});
