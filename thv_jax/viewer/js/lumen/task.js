// Registers the layers, tools and strips of the lumen task.
import { addContour, createRedrawTool } from "lumen/contour.js";
import { addLesionTable, createAreaStrip } from "lumen/lesions.js";
import { addLongitudinalView } from "lumen/longitudinal-view.js";
import { createSegmentStrip } from "lumen/segments.js";
import { addStents } from "lumen/stents.js";
import { addStruts, createStrutTool } from "lumen/struts.js";
import { addWall } from "lumen/wall.js";

export default function addTask(viewer) {
  const contour = addContour(viewer);
  viewer.tools.push(createRedrawTool(viewer), createStrutTool(viewer));
  addStruts(viewer, addLongitudinalView(viewer, contour));
  const selection = { anchor: null, index: null };
  viewer.strips.push(() => createAreaStrip(viewer, selection), () => createSegmentStrip(viewer));
  addLesionTable(viewer, selection);
  addStents(viewer);
  addWall(viewer);
}
