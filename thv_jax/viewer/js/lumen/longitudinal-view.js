// The longitudinal view: one plane through the catheter, along the whole pullback.
import { shadeOutsideRange } from "core/charts.js";
import { formatPath, html, svg } from "core/dom.js";
import { COLOURS, convertPolarPoint } from "lumen/contour.js";

/** Returns {revolutions, overlays}. Each overlay is called with the scale, getY(frame, signed radius) and the plane's angle. */
export function addLongitudinalView(viewer, contour) {
  const { cuts } = viewer.staticImages;
  const angleSelect = html("select", { "aria-label": "Angle of the cut", onchange: () => viewer.invalidate("case") },
    cuts.map(({ degrees }) => html("option", {}, `${degrees}°`)));
  angleSelect.addEventListener("change", () => angleSelect.blur()); // the arrow keys go back to stepping
  const cut = {
    get revolutions() {
      return cuts[angleSelect.selectedIndex].degrees / 360;
    },
    overlays: [(scale, getY, revolutions) => contour.isVisible && [[0, 1], [0.5, -1]].map(([half, sign]) => {
      const wall = viewer.frames.map((frame, index) => frame.radii &&
        [scale.getX(index), getY(frame, sign * frame.radii[Math.round((revolutions + half) * frame.radii.length) % frame.radii.length])]);
      return svg("path", { d: formatPath(wall), style: `stroke: ${COLOURS.clear}` });
    })],
  };
  viewer.addLayer({
    title: "Cut plane",
    colour: "#4db2ff",
    description: "Where the longitudinal view cuts. Its top is at the dot",
    drawLayer(pen, { box }) {
      const getPoint = (half, fraction) => convertPolarPoint(cut.revolutions + half, fraction * box[2]);
      for (const half of [0, 0.5]) pen.drawLine([getPoint(half, 0.46), getPoint(half, 0.5)], "#4db2ff", { width: 2 });
      pen.drawDot(getPoint(0, 0.46), "#4db2ff", 3.5);
    },
  });
  viewer.strips.push(() => ({
    name: "Longitudinal view",
    title: `Longitudinal view, ${viewer.case.task_data.proximal_first ? "proximal to distal" : "distal to proximal"}`,
    grow: 1,
    controls: angleSelect,
    drawStrip(scale) {
      const bounds = { x: scale.left, width: scale.right - scale.left, height: scale.height };
      const getY = (frame, radius) => scale.height * (0.5 - radius / frame.box[2]);
      return [
        svg("image", { ...bounds, href: cuts[angleSelect.selectedIndex].picture, preserveAspectRatio: "none" }),
        cut.overlays.map((drawOverlay) => drawOverlay(scale, getY, cut.revolutions)),
        shadeOutsideRange(viewer, scale),
      ];
    },
  }));
  return cut;
}
