// Pointer gestures on the image: using a tool or a handle, panning, pinching, zooming and setting the contrast.
import { clamp } from "core/dom.js";
import { computeDistance, getDragThreshold, getHitRadius, getPointerPosition } from "core/drag.js";
import { findTarget, isOnPendingDraft, startEditDrag } from "core/edit-drag.js";

const MAIN_BUTTON = 0, RIGHT_BUTTON = 2;
const DOUBLE_CLICK_MS = 500;

export function addGestures(viewer, viewport) {
  const { element, camera } = viewport, positions = new Map();
  let drag = null;
  /** The current press, and the one before it if that was a click. */
  let press = null, lastClick = null;

  function startPan(from) {
    return {
      onMove(to) {
        camera.moveView(from, to);
        from = to;
      },
    };
  }

  function startContrastDrag(from) {
    const { brightness, contrast } = viewport;
    return {
      onMove([x, y]) {
        viewport.contrast = clamp(contrast * 2 ** ((x - from[0]) / 200), 0.5, 4);
        viewport.brightness = clamp(brightness * 2 ** ((from[1] - y) / 300), 0.25, 4);
      },
    };
  }

  function describePress(event) {
    const position = getPointerPosition(element, event), threshold = getDragThreshold(event), { tool, index } = viewer;
    const isRepeat = lastClick?.index === index && lastClick.tool === tool && event.timeStamp - lastClick.time < DOUBLE_CLICK_MS &&
      computeDistance(lastClick.position, position) <= 2 * threshold;
    return { position, threshold, hitRadius: getHitRadius(event), time: event.timeStamp, camera, tool, index, isRepeat };
  }

  const isEditable = () => viewport.pen?.editable && viewer.frame.box;

  /** A finger pans, unless a tap has first selected the handle or the line under it. */
  function startPanOrSelect({ position, index }, target) {
    const selectTarget = () => {
      if (press.hasMoved) return;
      viewport.selection = { index, point: camera.toImage(target.handle?.position ?? position) };
      viewer.invalidate("image");
    };
    return { ...startPan(position), onEnd: target && selectTarget };
  }

  function startMainDrag(event, selection) {
    if (!isEditable()) return startPan(press.position);
    const { handles } = viewport.pen, target = findTarget(viewer, press, handles);
    if (event.pointerType !== "touch" || press.tool?.startDrag) {
      return target || isOnPendingDraft(viewer, press) ? startEditDrag(viewer, press, target) : startPan(press.position);
    }
    const selected = selection?.index === press.index && camera.toScreen(selection.point);
    const selectedTarget = selected && computeDistance(selected, press.position) < press.hitRadius &&
      findTarget(viewer, { ...press, position: selected }, handles);
    return selectedTarget ? startEditDrag(viewer, press, selectedTarget) : startPanOrSelect(press, target);
  }

  function applyPinch(previousPositions) {
    const [from, to] = [previousPositions, [...positions.values()]];
    const getMidpoint = ([a, b]) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];
    camera.moveView(getMidpoint(from), getMidpoint(to), computeDistance(to[0], to[1]) / (computeDistance(from[0], from[1]) || 1));
  }

  element.addEventListener("pointerdown", (event) => {
    const position = getPointerPosition(element, event), { selection } = viewport;
    press = describePress(event);
    viewport.selection = null;
    viewer.invalidate("image");
    element.setPointerCapture(event.pointerId);
    positions.set(event.pointerId, position);
    drag?.onCancel?.(); // a second finger makes it a pinch
    if (positions.size > 1) drag = null;
    else if (event.button === RIGHT_BUTTON) drag = startContrastDrag(position);
    else drag = event.button === MAIN_BUTTON ? startMainDrag(event, selection) : startPan(position);
  });

  element.addEventListener("pointermove", (event) => {
    const position = getPointerPosition(element, event), previousPositions = [...positions.values()];
    if (!positions.has(event.pointerId)) {
      const cursor = viewer.tool?.startDrag ? "crosshair" : "move";
      element.style.cursor = isEditable() && findTarget(viewer, describePress(event), viewport.pen.handles) ? cursor : "grab";
      if (viewport.pen?.editable) viewer.tool?.onHover?.(camera.toImage(position), camera);
      return;
    }
    positions.set(event.pointerId, position);
    press.hasMoved ||= positions.size > 1 || computeDistance(press.position, position) > press.threshold;
    if (positions.size > 1) applyPinch(previousPositions);
    else drag?.onMove(position);
    viewer.invalidate("image");
  });

  for (const [type, handlerName] of [["pointerup", "onEnd"], ["pointercancel", "onCancel"]]) {
    element.addEventListener(type, (event) => {
      positions.delete(event.pointerId);
      drag?.[handlerName]?.(getPointerPosition(element, event));
      lastClick = drag && event.button === MAIN_BUTTON && !press.hasMoved ? press : null;
      drag = null;
    });
  }

  element.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && viewer.tool?.onHover && viewer.setDraft(null));
  element.addEventListener("wheel", (event) => {
    event.preventDefault();
    const position = getPointerPosition(element, event), delta = event.deltaY || event.deltaX;
    if (event.shiftKey) return viewer.goToFrame(viewer.index + Math.sign(delta));
    camera.moveView(position, position, 2 ** (-clamp(delta * (event.ctrlKey ? 4 : 1), -100, 100) / 300));
    viewer.invalidate("image");
  }, { passive: false });
  element.addEventListener("contextmenu", (event) => event.preventDefault());
}
