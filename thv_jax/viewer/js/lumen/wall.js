// The wall in three dimensions, around a straight catheter. Every frame of the range is drawn.
import { clamp, createSwatch, html, setChildren } from "core/dom.js";
import { addDragHandler } from "core/drag.js";

const STEP_PX = 1.5; // rings are interpolated between frames that are further apart on the screen
const computeHue = (fraction) => 230 * fraction; // from red to blue

function createProjection(viewer, [width, height], { roll, yaw }) {
  const { stretches: intervals, proximal_first: proximalFirst } = viewer.case.task_data;
  const [first, last] = [intervals[0].first, intervals.at(-1).last];
  const maxRadius = viewer.frames.slice(first, last + 1).reduce((maximum, { radii = [] }) => Math.max(maximum, ...radii), 1);
  const radiusScale = Math.min(height * 0.38, width * 0.14) / maxRadius, frameSpacingPx = width * 0.74 / (last - first || 1);
  // A cross-section is seen from the proximal end, so with that end on the right, its right side is the far one.
  const side = proximalFirst ? 1 : -1;
  const getX = (index) => width / 2 + (index - (first + last) / 2) * frameSpacingPx * Math.cos(yaw);
  const projectRing = (index, radii) => {
    const path = new Path2D();
    radii.forEach((radius, ray) => {
      const angle = 2 * Math.PI * ray / radii.length + roll;
      path.lineTo(getX(index) + side * radiusScale * radius * Math.sin(angle) * Math.sin(yaw), height / 2 - radiusScale * radius * Math.cos(angle));
    });
    path.closePath();
    return path;
  };
  return { first, last, getX, projectRing, frameSpacingPx, radiusScale, maxRadiusPx: radiusScale * maxRadius };
}

/** Each frame's ring and the interpolated ones, in back-to-front order. */
function listRings(viewer, { frameSpacingPx }, yaw) {
  const steps = Math.ceil(frameSpacingPx / STEP_PX), rings = [];
  for (const { first, last } of viewer.case.task_data.stretches) {
    for (let index = first; index <= last; index++) {
      const { radii } = viewer.frames[index], next = index < last && viewer.frames[index + 1].radii;
      for (let step = 0; radii && step < (next ? steps : 1); step++) {
        const fraction = step / steps, interpolated = next ? radii.map((radius, ray) => radius + fraction * (next[ray] - radius)) : radii;
        rings.push({ position: index + fraction, index: Math.round(index + fraction), radii: interpolated });
      }
    }
  }
  return yaw > 0 ? rings.reverse() : rings;
}

function drawWall(viewer, context, size, view) {
  const projection = createProjection(viewer, size, view), rings = listRings(viewer, projection, view.yaw), centreY = size[1] / 2;
  const areas = viewer.case.charts[0].series.area, drawnAreas = rings.map(({ index }) => areas[index]).sort((a, b) => a - b);
  context.lineWidth = STEP_PX + 0.7;
  for (const ring of rings) {
    const hue = computeHue((areas[ring.index] - drawnAreas[0]) / (drawnAreas.at(-1) - drawnAreas[0] || 1));
    const getColour = (lightness) => `hsl(${hue} ${viewer.frames[ring.index].flags.length ? 0 : 75}% ${lightness}%)`;
    const gradient = context.createLinearGradient(0, centreY - projection.maxRadiusPx, 0, centreY + projection.maxRadiusPx);
    const path = projection.projectRing(ring.position, ring.radii);
    [[0, 26], [0.38, 60], [1, 14]].forEach(([stop, lightness]) => gradient.addColorStop(stop, getColour(lightness)));
    Object.assign(context, { strokeStyle: gradient, fillStyle: ring === rings.at(-1) ? getColour(16) : gradient });
    context.fill(path);
    context.stroke(path);
  }
  const ends = viewer.case.task_data.proximal_first ? ["Proximal", "Distal"] : ["Distal", "Proximal"], { minimum } = viewer.case.task_data;
  Object.assign(context, { font: "600 12px system-ui", fillStyle: "#e7ecf2", textAlign: "center" });
  [projection.first, projection.last].forEach((index, end) =>
    context.fillText(`${ends[end]}, frame ${index + 1}`, projection.getX(index), size[1] - 6));
  if (minimum === null) return projection;
  context.fillText("MLA", projection.getX(minimum), 15);
  context.fillRect(projection.getX(minimum) - 0.5, 20, 1, centreY - 24 - projection.radiusScale * Math.max(...viewer.frames[minimum].radii));
  return projection;
}

export function addWall(viewer) {
  const [wall, marker] = [html("canvas"), html("canvas")], scene = html("div", { id: "wall", class: "scene" }, wall, marker);
  const legend = html("div", { class: "heading" }), view = { roll: 0, yaw: 0.25 };
  let projection = null, isStale = true;
  setChildren(legend, html("b", {}, "Area"),
    [[0, "narrowest"], [0.5, "between"], [1, "widest"]].map(([fraction, text]) => createSwatch(`hsl(${computeHue(fraction)} 75% 55%)`, text)),
    createSwatch("#888", "flagged"), createSwatch("#fff", "this frame"), "Drag to turn it. The length is not to scale.");

  function drawScene() {
    const size = [scene.clientWidth, scene.clientHeight];
    if (!size[0]) return;
    const clearCanvas = (canvas) => {
      [canvas.width, canvas.height] = size.map((side) => side * devicePixelRatio);
      const context = canvas.getContext("2d");
      context.scale(devicePixelRatio, devicePixelRatio);
      return context;
    };
    if (isStale) {
      const context = clearCanvas(wall);
      projection = viewer.case.task_data.stretches.length ? drawWall(viewer, context, size, view) : null;
    }
    isStale = false;
    const context = Object.assign(clearCanvas(marker), { strokeStyle: "#fff", lineWidth: 2 }), { index, frame } = viewer;
    if (frame.radii && projection?.first <= index && index <= projection.last) context.stroke(projection.projectRing(index, frame.radii));
  }

  const invalidateWall = () => {
    isStale = true;
    viewer.invalidate("frame");
  };
  addDragHandler(scene, (startEvent) => {
    const { roll, yaw } = view;
    return {
      onMove({ clientX, clientY }) {
        view.roll = roll - (clientY - startEvent.clientY) / 80;
        view.yaw = clamp(yaw + (clientX - startEvent.clientX) / 200, -1, 1);
        invalidateWall();
      },
    };
  });
  new ResizeObserver(invalidateWall).observe(scene);
  viewer.addListener("case", () => (isStale = true));
  viewer.addListener("frame", drawScene);
  viewer.panels.push({ getTitle: () => "3-D wall", element: html("div", { class: "filling" }, legend, scene) });
}
