// Drags on the image that make an edit: with a tool, on a handle, or on a layer's draggable line.
import { Camera } from "core/camera.js";
import { computeDistance } from "core/drag.js";
import { Pen } from "core/pen.js";

const TARGET_MOVED = "The previous edit moved what that drag began on, so the drag was not applied. Drag it again.";

/** The target of a press, as {startDrag, handle}, or null. With `handleName`, that handle is hit at any distance. */
export function findTarget(viewer, { position, hitRadius, camera, tool }, handles, handleName) {
  if (tool?.startDrag) return { startDrag: (point) => tool.startDrag(point, camera) };
  const [handle] = handles.filter((item) => (handleName ? item.name === handleName : computeDistance(item.position, position) < hitRadius))
    .sort((a, b) => computeDistance(a.position, position) - computeDistance(b.position, position));
  if (handle) return { startDrag: handle.startDrag, handle };
  const point = camera.toImage(position), layers = viewer.layers.filter((layer) => layer.isVisible);
  const startDrag = layers.map((layer) => layer.findDrag?.(point, hitRadius / camera.scale[0], viewer.frame)).find(Boolean);
  return startDrag ? { startDrag } : null;
}

/** The current frame's handles for the latest case data, which may not be rendered yet. */
function listHandles(viewer, camera) {
  const pen = new Pen(camera, true);
  for (const layer of viewer.layers) if (layer.isVisible) layer.drawLayer?.(pen, viewer.frame, viewer.index);
  return pen.handles;
}

/** Whether a press is on the draft of a pending edit, where its result will be drawn. */
export function isOnPendingDraft(viewer, { position, hitRadius, camera }) {
  if (!viewer.connection.pendingCount || !viewer.draft) return false;
  const pen = new Pen(camera, false);
  viewer.draft(pen);
  return pen.vertices.some((vertex) => computeDistance(vertex, position) < hitRadius);
}

/** Calls `action` as if the frame and the tool of `press` were still the current ones. */
function runInPressContext(viewer, press, action) {
  const { index, tool, draft } = viewer;
  Object.assign(viewer, { index: press.index, tool: press.tool });
  try {
    action();
  } finally {
    Object.assign(viewer, { index, tool }, index === press.index ? {} : { draft });
  }
}

/** A drag {onMove, onEnd, onCancel} in screen coordinates, for a press {position, hitRadius, threshold, camera, tool, index, isRepeat}.
 *
 *  A task computes an edit from the frame data at the start of the drag. While earlier edits are pending, that data is
 *  stale, and the edit would discard them. So the drag is only previewed until they complete, and then replayed. */
export function startEditDrag(viewer, livePress, initialTarget) {
  const press = { ...livePress, camera: Object.assign(new Camera(), livePress.camera) }, { camera } = livePress;
  const origin = camera.toImage(press.position), points = [];
  // A handle keeps its offset from the pointer, so that it does not jump when it is pressed off centre.
  const offset = press.position.map((coordinate, axis) => (initialTarget?.handle?.position[axis] ?? coordinate) - coordinate);
  const toPoint = (position) => camera.toImage(position.map((coordinate, axis) => coordinate + offset[axis]));
  let target = initialTarget, drag = null, endPoint = null, isCancelled = false;
  let isPreview = viewer.connection.pendingCount > 0 && !press.tool?.isImmediate;

  /** The second click of a double click does nothing, unless it turns into a drag. */
  function beginDrag() {
    if (!press.isRepeat || points.length) drag ??= target?.startDrag(origin);
  }

  function replayDrag() {
    isPreview = false;
    if (isCancelled || !viewer.editable || (!endPoint && viewer.index !== press.index)) return;
    runInPressContext(viewer, press, () => {
      target = viewer.frame.box && findTarget(viewer, press, listHandles(viewer, press.camera), target?.handle?.name);
      drag = null;
      beginDrag();
      for (const point of points) drag?.onMove(point);
      if (endPoint) drag?.onEnd(endPoint, points.length > 0);
      if (target) return;
      viewer.setDraft(null);
      if (points.length || !endPoint) viewer.connection.reportError(TARGET_MOVED);
    });
  }

  function cancelDrag() {
    isCancelled = true;
    viewer.cancelDraft();
  }

  beginDrag();
  if (isPreview) viewer.connection.deferAction(replayDrag);
  return {
    onMove(position) {
      if (viewer.index !== press.index || (!points.length && computeDistance(press.position, position) <= press.threshold)) return;
      points.push(toPoint(position));
      beginDrag();
      drag?.onMove(points.at(-1));
    },
    onEnd(position) {
      if (viewer.index !== press.index) return cancelDrag();
      endPoint = toPoint(position);
      if (!isPreview) drag?.onEnd(endPoint, points.length > 0);
    },
    onCancel: cancelDrag,
  };
}
