// The lengths that a reviewer has drawn: rulers and calibration lines.
import { createButton, html } from "core/dom.js";

export const RULER_COLOUR = "#ffffff", CALIBRATION_COLOUR = "#ffb454";

/** Adds a handle to each end of a line. After a drag, `onDrop` is called with both ends. */
export function addLineHandles(viewer, pen, ends, colour, name, onDrop) {
  ends.forEach((end, side) => pen.addHandle(end, colour, `${name} ${side + 1}`, () => ({
    onMove: (point) => viewer.setDraft((draftPen) => draftPen.drawLine(ends.with(side, point), colour, { dashed: true })),
    onEnd: (point, hasMoved) => hasMoved && onDrop(ends.with(side, point)),
  })));
}

/** Draws a labelled line. Dragging one of its ends sends `edit` with the new `ends`. */
function drawLength(viewer, pen, { ends, text }, colour, name, edit) {
  pen.drawLine(ends, colour, { hasOutline: true });
  ends.forEach((end) => pen.drawDot(end, colour));
  pen.drawLabel(ends[1], text, colour, ends[0]);
  addLineHandles(viewer, pen, ends, colour, name, (newEnds) => viewer.sendEdit({ ...edit, ends: newEnds }));
}

/** A row of links to the frames of `lines`. `buildRemoval(line, index)` gives the edit that removes one. */
function listLines(viewer, onScreen, title, lines, noun, buildRemoval) {
  return lines.length && html("p", { id: onScreen && title.toLowerCase(), class: "rulers" }, html("b", {}, title),
    lines.map((line, index) => html("span", {},
      createButton(`${line.text} in frame ${line.frame}`, () => viewer.goToFrame(line.frame - 1), { class: "link" }),
      onScreen && viewer.editable && createButton("×", () => viewer.sendEdit(buildRemoval(line, index)),
        { class: "link", "aria-label": `Remove the ${noun} of ${line.text}` }))));
}

export function addRulers(viewer) {
  viewer.addLayer({
    title: "Rulers",
    colour: "#8b98a7",
    isAvailable: () => viewer.case.rulers.length > 0,
    drawLayer(pen, _, index) {
      viewer.case.rulers.forEach(({ frame, ...line }, rulerIndex) => frame === index + 1 &&
        drawLength(viewer, pen, line, RULER_COLOUR, "ruler", { kind: "ruler", frame, place: rulerIndex }));
    },
  });
  viewer.tables.push((onScreen) => listLines(viewer, onScreen, "Rulers", viewer.case.rulers, "ruler",
    ({ frame }, rulerIndex) => ({ kind: "ruler", frame, place: rulerIndex })));
}

export function addCalibrationLines(viewer) {
  viewer.addLayer({
    title: "Calibration",
    colour: CALIBRATION_COLOUR,
    isAvailable: () => viewer.case.calibration_lines.length > 0,
    drawLayer(pen, _, index) {
      viewer.case.calibration_lines.forEach(({ frame, ...line }) => frame === index + 1 &&
        drawLength(viewer, pen, line, CALIBRATION_COLOUR, "calibration", { kind: "calibrate", frame }));
    },
  });
  viewer.tables.push((onScreen) => listLines(viewer, onScreen, "Calibration", viewer.case.calibration_lines, "calibration line",
    ({ frame }) => ({ kind: "calibrate", frame })));
}
