// Tools that take two points: by a drag, or by two clicks.
import { showDialog } from "core/dialog.js";
import { html } from "core/dom.js";
import { CALIBRATION_COLOUR, RULER_COLOUR } from "core/rulers.js";

/** `onComplete(ends, frame)` sends the edit. The Adjust tool is then selected, so the line's ends can be dragged. */
export function createLineTool(viewer, { colour, onComplete, ...tool }) {
  let first = null;
  const drawDraft = (point) => {
    const ends = [first, point];
    viewer.setDraft((pen) => {
      pen.drawLine(ends, colour, { dashed: true, hasOutline: true });
      ends.forEach((end) => pen.drawDot(end, colour));
    });
  };
  return {
    ...tool,
    isImmediate: true,
    onCancel: () => (first = null),
    onHover: (point) => first && drawDraft(point),
    startDrag(point) {
      const isSecond = Boolean(first);
      first ??= point;
      drawDraft(point);
      return {
        onMove: drawDraft,
        async onEnd(last, hasMoved) {
          if (!isSecond && !hasMoved) return;
          drawDraft(last);
          const ends = [first, last];
          first = null;
          if (await onComplete(ends, viewer.index + 1)) viewer.selectTool(viewer.tools[0]);
          else viewer.cancelDraft();
        },
      };
    },
  };
}

export const createRulerTool = (viewer) => createLineTool(viewer, {
  title: "Ruler", icon: "ruler", key: "r", colour: RULER_COLOUR,
  hint: "Drag between two points, or click each.",
  onComplete: (ends, frame) => viewer.sendEdit({ kind: "ruler", frame, ends }),
});

export const createCalibrationTool = (viewer) => createLineTool(viewer, {
  title: "Calibrate", icon: "calibrate", key: "c", colour: CALIBRATION_COLOUR,
  hint: "Zoom in, then click two points a known length apart, such as a catheter's edges.",
  async onComplete(ends, frame) {
    const units = [["mm", "mm"], ["Fr", "French"]].map(([value, text], i) =>
      html("label", { class: "switch" }, html("input", { type: "radio", name: "unit", value, checked: !i }), text));
    const length = html("input", { type: "text", name: "length", inputmode: "decimal", required: true, autocomplete: "off", "aria-label": "Length" });
    const fields = await showDialog("Calibrate", [
      html("p", {}, "How far apart are the two points? They should lie at the depth of what you measure."),
      html("div", { class: "fields" }, length, units),
    ], "Calibrate");
    return fields && viewer.sendEdit({ kind: "calibrate", frame, ends, ...fields });
  },
});
