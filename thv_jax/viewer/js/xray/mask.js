// A mask over an X-ray frame, and the brushes that correct it.
import { createSlider } from "core/toolbar.js";

const MASK_COLOUR = "#ff5a47", LOW_CONFIDENCE_COLOUR = "#ffd23c";

export function addMaskLayer(viewer, title) {
  return viewer.addLayer({
    title,
    colour: MASK_COLOUR,
    getLegend: (frame) =>
      [frame.doubtful ? [LOW_CONFIDENCE_COLOUR, "doubtful, and in no mask"] : frame.tint_version != null && [MASK_COLOUR, "traced"]].filter(Boolean),
    opacity: 0.45,
    getTintColour: (frame) => (frame.doubtful ? LOW_CONFIDENCE_COLOUR : MASK_COLOUR),
  });
}

export const createBrushTools = (viewer, layer) => [false, true].map((erase) => createBrushTool(viewer, layer, erase));

function createBrushTool(viewer, layer, erase) {
  let width = erase ? 15 : 3;
  const widthSlider = createSlider("Width", [1, 41, 2], () => width, (value) => (width = value));
  const drawStroke = (points, camera) => viewer.setDraft((pen) =>
    pen.drawLine([points[0], ...points], erase ? "#ffffff" : MASK_COLOUR, { width: width * camera.scale[0], opacity: 0.5 }));
  return {
    title: erase ? "Erase" : "Paint",
    icon: erase ? "erase" : "paint",
    key: erase ? "e" : "p",
    hint: erase ? "Drag over what should not be traced." : "Drag along what the trace has missed.",
    options: widthSlider.element,
    onHover: (point, camera) => drawStroke([point], camera),
    startDrag(point, camera) {
      const points = [point];
      layer.isVisible = true;
      drawStroke(points, camera);
      return {
        onMove: (next) => points.push(next),
        onEnd: () => viewer.sendEdit({ kind: "paint", frame: viewer.index + 1, points, width_px: width, erase }),
      };
    },
  };
}
