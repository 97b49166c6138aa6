// A valve's named lengths, the handles on its rims, and the annulus.
import { computeDistance } from "core/drag.js";
import { addLineHandles } from "core/rulers.js";

export const CALLIPER_COLOUR = "#3ce0f0", ANNULUS_COLOUR = "#b6f05a";
const UNMEASURED_COLOUR = "#ffb454";
const PARTS = ["inflow", "waist", "outflow"], SIDES = ["left", "right"];
const MIN_HANDLE_DISTANCE_PX = 32; // on the screen; more than the touch hit radius, so that a press on the centre pans

const interpolatePoints = ([a, b], fraction = 0.5) => a.map((coordinate, axis) => coordinate + fraction * (b[axis] - coordinate));
const computeCentre = (rims) => interpolatePoints([interpolatePoints(rims.inflow), interpolatePoints(rims.outflow)]);

function drawOutline(pen, rims) {
  const [left, right] = [0, 1].map((side) => PARTS.map((part) => rims[part][side]));
  pen.drawLine([...left, ...right.reverse(), left[0], null, ...rims.waist], CALLIPER_COLOUR, { dashed: true, width: 1 });
}

/** The shift, in image pixels, that moves a point's handle `MIN_HANDLE_DISTANCE_PX` from the valve's centre. */
function computeHandleShift(camera, rims, point, otherEnd) {
  const [centre, position, other] = [computeCentre(rims), point, otherEnd].map((imagePoint) => camera.toScreen(imagePoint));
  if (computeDistance(centre, position) >= MIN_HANDLE_DISTANCE_PX) return [0, 0];
  const origin = computeDistance(centre, position) > 1 ? centre : other, distance = computeDistance(origin, position) || 1;
  const target = centre.map((coordinate, axis) => coordinate + (position[axis] - origin[axis]) / distance * MIN_HANDLE_DISTANCE_PX);
  return camera.toImage(target).map((coordinate, axis) => coordinate - point[axis]);
}

function addHandles(viewer, pen, { rims, unplaced }, frame) {
  for (const part of PARTS) {
    rims[part].forEach((end, side) => {
      const shift = computeHandleShift(pen.camera, rims, end, rims[part][1 - side]);
      const shiftPoint = (point, sign) => point.map((coordinate, axis) => coordinate + sign * shift[axis]);
      const colour = unplaced.includes(`${part}_${SIDES[side]}`) ? UNMEASURED_COLOUR : CALLIPER_COLOUR;
      if (shift.some(Boolean)) pen.drawLine([end, shiftPoint(end, 1)], colour, { width: 1, opacity: 0.6 });
      pen.addHandle(shiftPoint(end, 1), colour, `${part} ${SIDES[side]}`, () => ({
        onMove: (to) => viewer.setDraft((draftPen) => drawOutline(draftPen, { ...rims, [part]: rims[part].with(side, shiftPoint(to, -1)) })),
        onEnd: (to, hasMoved) => hasMoved && viewer.sendEdit({ kind: "corner", frame, part, side, to: shiftPoint(to, -1) }),
      }));
    });
  }
}

/** The anchor of a length's label and the point that it is pushed away from, so that it covers no struts. */
function computeLabelAnchor({ name, ends }, { rims }) {
  const centre = computeCentre(rims);
  if (name === "waist_width") return [ends[1], ends[0]];
  if (name.endsWith("depth")) return [ends[0], interpolatePoints([interpolatePoints(rims.inflow), centre], 0.6)];
  if (name.endsWith("width")) return [interpolatePoints(ends), centre];
  const [near, far] = name.startsWith("left") ? [0, 1] : [1, 0];
  const getSidePoint = (side) => interpolatePoints([rims.inflow[side], rims.outflow[side]], 0.8);
  return [getSidePoint(near), getSidePoint(far)];
}

export function addCallipers(viewer) {
  viewer.addLayer({
    title: "Callipers",
    colour: CALLIPER_COLOUR,
    description: "A dashed outline is too unsure to be measured",
    getLegend: (frame) => (viewer.editable && frame.unplaced?.length ? [[UNMEASURED_COLOUR, "not measured until dragged"]] : []),
    drawLayer(pen, frame, index) {
      const pendingInflow = pen.editable && viewer.tool?.pendingInflow;
      if (pendingInflow?.frame === index + 1) return pen.drawLine(pendingInflow.ends, CALLIPER_COLOUR, { hasOutline: true });
      if (!frame.rims) return;
      if (pen.editable && frame.unplaced.length) drawOutline(pen, frame.rims);
      for (const calliper of frame.callipers) {
        const colour = calliper.name.endsWith("depth") ? ANNULUS_COLOUR : CALLIPER_COLOUR, [anchor, awayFrom] = computeLabelAnchor(calliper, frame);
        pen.drawLine(calliper.ends, colour, { width: 1.2, hasOutline: true });
        pen.drawLabel(anchor, calliper.text, colour, awayFrom);
      }
      if (pen.editable) addHandles(viewer, pen, frame, index + 1);
    },
  });
}

export function addAnnulus(viewer) {
  viewer.addLayer({
    title: "Annulus",
    colour: ANNULUS_COLOUR,
    isAvailable: () => Boolean(viewer.case.task_data.annulus),
    drawLayer(pen, _, index) {
      const { annulus } = viewer.case.task_data, frame = index + 1;
      if (!annulus || (annulus.frame ?? frame) !== frame) return;
      pen.drawLine(annulus.ends, ANNULUS_COLOUR, { dashed: true, hasOutline: true });
      addLineHandles(viewer, pen, annulus.ends, ANNULUS_COLOUR, "annulus", (ends) => viewer.sendEdit({ kind: "annulus", frame, ends }));
    },
  });
}
