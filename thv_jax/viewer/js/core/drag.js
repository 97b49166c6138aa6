// Single-pointer drags. The element where a drag starts captures the pointer.

/** `startDrag(event)` returns {onMove(event), onEnd(event), onCancel()} or null. Only the main button starts a drag. */
export function addDragHandler(element, startDrag) {
  let drag = null, pointerId = null;
  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || drag) return;
    drag = startDrag(event);
    pointerId = event.pointerId;
    if (drag) element.setPointerCapture(pointerId);
  });
  element.addEventListener("pointermove", (event) => event.pointerId === pointerId && drag?.onMove(event));
  for (const [type, handlerName] of [["pointerup", "onEnd"], ["pointercancel", "onCancel"]]) {
    element.addEventListener(type, (event) => {
      if (event.pointerId !== pointerId) return;
      drag?.[handlerName]?.(event);
      drag = null;
    });
  }
}

/** The position of `event`, in pixels from the top left corner of `element`. */
export function getPointerPosition(element, event) {
  const { left, top } = element.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/** The maximum distance at which a pointer hits a target, in pixels. */
export const getHitRadius = (event) => (event.pointerType === "touch" ? 24 : 11);

/** How far a pointer must move for a press to be a drag and not a click, in pixels. */
export const getDragThreshold = (event) => (event.pointerType === "touch" ? 8 : 3);

/** The distance between two points, for hit testing only. Every reported length comes from Python. */
export const computeDistance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);
