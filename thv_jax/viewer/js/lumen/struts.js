// Stent struts on the cross-section and in the longitudinal view, and the tool that edits them.
import { formatPath, svg } from "core/dom.js";
import { computeDistance } from "core/drag.js";
import { convertPolarPoint, convertRadii } from "lumen/contour.js";

const UNKNOWN = "apposition unknown"; // without a pixel spacing
export const STRUT_COLOURS = { covered: "#4db2ff", apposed: "#ffffff", malapposed: "#ff5c5c", [UNKNOWN]: "#ffd84d" };
const STENT_COLOUR = "#9be7ff";
const HIT_RADIUS_PX = 10;
const CUT_HALF_WIDTH = 0.02; // in revolutions: the struts within this angle of the plane are shown in it

export const listStruts = (frame) =>
  (frame.stent?.struts ?? []).map(([revolutions, radius, distance, state]) =>
    ({ revolutions, radius, distance, state: state || UNKNOWN, point: convertPolarPoint(revolutions, radius) }));

/** The [colour, state] pairs that struts can have in this case. */
export const listStrutLegend = (viewer) => Object.entries(STRUT_COLOURS)
  .filter(([state]) => (state === UNKNOWN) !== (viewer.case.unit === "mm")).map(([state, colour]) => [colour, state]);

export const hasStruts = (viewer) => viewer.frames.some((frame) => frame.stent);

/** Draws `dots`, each {x, y, state}, as one path per state, because a stent has thousands. */
export const drawStrutDots = (dots, width) => Object.entries(STRUT_COLOURS).map(([state, colour]) => svg("path", {
  d: dots.filter((dot) => dot.state === state).map(({ x, y }) => `M${x.toFixed(1)} ${y.toFixed(1)}h0`).join(""),
  style: `stroke: ${colour}; stroke-width: ${width}; stroke-linecap: round`,
  "data-struts": state,
}));

function drawInCutPlane(viewer, scale, getY, revolutions) {
  return [[0, 1], [0.5, -1]].map(([half, sign]) => {
    const contour = viewer.frames.map(({ stent, box }, index) => stent?.radii &&
      [scale.getX(index), getY({ box }, sign * stent.radii[Math.round((revolutions + half) * stent.radii.length) % stent.radii.length])]);
    const nearbyDots = viewer.frames.flatMap((frame, index) => listStruts(frame)
      .filter((strut) => Math.abs((strut.revolutions - revolutions - half + 2.5) % 1 - 0.5) < CUT_HALF_WIDTH)
      .map(({ radius, state }) => ({ x: scale.getX(index), y: getY(frame, sign * radius), state })));
    return [svg("path", { d: formatPath(contour), style: `stroke: ${STENT_COLOUR}; stroke-width: 1` }), drawStrutDots(nearbyDots, 3)];
  });
}

export function addStruts(viewer, cut) {
  const layer = viewer.addLayer({
    title: "Stent",
    colour: STENT_COLOUR,
    description: "A strut is blue under tissue, white on the wall, and red if it is malapposed. Without a spacing it is yellow",
    isAvailable: () => hasStruts(viewer),
    drawLayer(pen, frame) {
      if (frame.stent?.radii) pen.drawLine(convertRadii(frame.stent.radii), STENT_COLOUR, { closed: true, width: 1, opacity: 0.8 });
      for (const { point, state, distance } of listStruts(frame)) {
        pen.drawDot(point, "#000", 4);
        pen.drawDot(point, STRUT_COLOURS[state], 3);
        if (state === "malapposed") pen.drawLabel(point, distance.toFixed(2), STRUT_COLOURS[state], point.map((coordinate) => 2 * coordinate));
      }
    },
  });
  cut.overlays.push((scale, getY, revolutions) => layer.isVisible && drawInCutPlane(viewer, scale, getY, revolutions));
}

export const createStrutTool = (viewer) => ({
  title: "Struts",
  icon: "strut",
  key: "t",
  hint: "Click a strut's bright spot to add it. Drag a mark to move it, or click it to remove it.",
  startDrag(point, camera) {
    const [nearest] = listStruts(viewer.frame).map((strut) => strut.point).toSorted((a, b) => computeDistance(a, point) - computeDistance(b, point));
    const old = nearest && computeDistance(nearest, point) * camera.scale[0] < HIT_RADIUS_PX ? nearest : null;
    return {
      onMove: (to) => viewer.setDraft((pen) => pen.drawDot(to, STRUT_COLOURS.apposed, 4)),
      onEnd: (to, hasMoved) => viewer.sendEdit({ kind: "strut", frame: viewer.index + 1, old, new: old && !hasMoved ? null : to }),
    };
  },
});
