// The timeline: vertically stacked strips that share an x axis of frames.
//
// A strip is {title, legend: [[colour, text]], height or grow, controls, drawStrip(scale) -> SVG elements}.
// A strip with `perFrame` has its own x axis, and is redrawn for each frame.
// `scale.addHandle` adds a point that can be dragged between frames.
import { clamp, createSwatch, html, setChildren, svg } from "core/dom.js";
import { addDragHandler, getDragThreshold, getHitRadius, getPointerPosition } from "core/drag.js";

const LEFT = 40, RIGHT = 12;

export class FrameScale {
  left = LEFT;
  handles = [];
  /** Positions {x, y} where a press scrubs, unless a handle is nearer. */
  scrubPoints = [];

  constructor(count, width, height, editable) {
    Object.assign(this, { count, width, height, editable, right: width - RIGHT });
  }

  /** The x of a frame's centre. Its edges are at `index` ± 0.5. */
  getX(index) {
    return LEFT + (index + 0.5) / this.count * (this.right - LEFT);
  }

  getIndex(x) {
    return clamp(Math.floor((x - LEFT) / (this.right - LEFT) * this.count), 0, this.count - 1);
  }

  /** A rectangle over some frames. */
  drawBand({ first, last }, colour, y = 0, height = this.height) {
    const x = this.getX(first - 0.5);
    return svg("rect", { x, y, height, width: Math.max(this.getX(last + 0.5) - x, 1.5), style: `fill: ${colour}` });
  }

  /** Adds a handle that can be dragged between the indices `low` and `high`. `onDrop` is called with the final index,
   *  and `onVisit` with each intermediate one.
   *  If two handles overlap, a drag moves the one whose `owner` frame is nearer to the current frame. */
  addHandle({ name, index, y, colour, low = 0, high = this.count - 1, owner = index, onVisit, onDrop }) {
    if (!this.editable) return null;
    const attributes = { cx: this.getX(index), cy: y, r: 6, class: "handle", "data-handle": name, style: `stroke: ${colour}` };
    const element = svg("circle", attributes, svg("title", {}, `Drag the ${name}`));
    this.handles.push({ element, name, index, x: this.getX(index), y, low, high, owner, onVisit, onDrop });
    return element;
  }
}

/** A still has no frames to plot along, so it has only `perFrame` strips. */
export const listViewerStrips = (viewer) =>
  viewer.strips.flatMap((strips) => strips()).filter((strip) => strip && (strip.perFrame || viewer.frames.length > 1));

export const createStripHeading = ({ title, legend = [] }, controls) =>
  title && html("div", { class: "heading" }, html("b", {}, title), legend.map((entry) => createSwatch(...entry)), controls);

function findHandle(viewer, scale, [x, y], hitRadius) {
  const getDistance = (point) => Math.hypot(point.x - x, point.y - y), limit = Math.min(hitRadius, ...scale.scrubPoints.map(getDistance));
  return scale.handles.filter((handle) => getDistance(handle) < limit)
    .sort((a, b) => getDistance(a) - getDistance(b) || Math.abs(a.owner - viewer.index) - Math.abs(b.owner - viewer.index))[0];
}

/** Calls `onDrop` once pending edits complete, on the corresponding handle of the updated strip. */
function dropHandle(viewer, handle, index, listCurrentHandles) {
  viewer.connection.deferAction(() => {
    const getDistance = (other) => Math.abs(other.index - handle.index) + Math.abs(other.owner - handle.owner);
    const [current = handle] = listCurrentHandles().filter(({ name }) => name === handle.name).sort((a, b) => getDistance(a) - getDistance(b));
    current.onDrop(index);
  });
}

/** A drag along a strip moves the nearest handle within the hit radius, or else changes the current frame.
 *  A finger moves only a handle that a tap has selected. */
function startStripDrag(viewer, scale, element, startEvent, listCurrentHandles) {
  const [x, y] = getPointerPosition(element, startEvent), nearest = findHandle(viewer, scale, [x, y], getHitRadius(startEvent));
  const handle = startEvent.pointerType !== "touch" || nearest?.element.classList.contains("selected") ? nearest : null;
  for (const selected of document.querySelectorAll(".handle.selected")) selected.classList.remove("selected");
  const initialIndex = viewer.index;
  let hasMoved = false;
  const onMove = (event) => {
    const [pointerX] = getPointerPosition(element, event);
    hasMoved ||= Math.abs(pointerX - x) > getDragThreshold(startEvent);
    if (!handle) return viewer.goToFrame(scale.getIndex(pointerX));
    viewer.goToFrame(hasMoved ? clamp(scale.getIndex(pointerX + handle.x - x), handle.low, handle.high) : handle.index);
    handle.onVisit?.(viewer.index);
    handle.element.setAttribute("cx", scale.getX(viewer.index));
  };
  onMove(startEvent);
  return {
    onMove,
    onEnd() {
      if (!hasMoved && !handle) nearest?.element.classList.add("selected");
      if (hasMoved && handle && viewer.index !== handle.index) dropHandle(viewer, handle, viewer.index, listCurrentHandles);
    },
    onCancel() {
      viewer.goToFrame(initialIndex);
      viewer.invalidate("case");
    },
  };
}

/** `listStrips` returns the strips to show. The default is `viewer.strips`. */
export function createTimeline(viewer, listStrips = () => listViewerStrips(viewer)) {
  const element = html("div", { class: "timeline" });
  let frameListeners = [], isDragging = false, isStale = false;

  function listCurrentHandles(width, height) {
    const scale = new FrameScale(viewer.frames.length, width, height, true);
    for (const strip of listStrips()) strip.drawStrip(scale);
    return scale.handles;
  }

  // Redrawing replaces the element that has captured the pointer, so it waits for the drag to end.
  element.addEventListener("lostpointercapture", () => {
    isDragging = false;
    if (isStale) drawStrips();
  });

  function drawStrips() {
    if ((isStale = isDragging)) return;
    const strips = listStrips().map((strip) => {
      const style = strip.grow ? `flex: ${strip.grow} 1 0; min-height: 44px` : `flex: none; height: ${strip.height}px`;
      return [strip, html("div", { class: "strip", "data-strip": strip.name ?? strip.title, style })];
    });
    setChildren(element, strips.map(([strip, box]) => [createStripHeading(strip, strip.controls), box]));
    const sizes = strips.map(([, box]) => [box.clientWidth, box.clientHeight]);
    frameListeners = !element.clientWidth ? [] : strips.map(([strip, box], i) => {
      const scale = new FrameScale(viewer.frames.length, ...sizes[i], viewer.editable), cursor = html("div", { class: "cursor" });
      if (strip.perFrame) return () => setChildren(box, svg("svg", { class: "profile" }, strip.drawStrip(scale)));
      setChildren(box, svg("svg", {}, strip.drawStrip(scale)), cursor);
      addDragHandler(box, (event) => {
        isDragging = true;
        return startStripDrag(viewer, scale, box, event, () => listCurrentHandles(...sizes[i]));
      });
      return () => (cursor.style.transform = `translateX(${scale.getX(viewer.index)}px)`);
    });
    notifyFrameListeners();
  }

  function notifyFrameListeners() {
    for (const listener of frameListeners) listener();
  }

  new ResizeObserver(drawStrips).observe(element);
  viewer.addListener("case", drawStrips);
  viewer.addListener("frame", notifyFrameListeners);
  return element;
}
