// The controls above and below the image: tools, zoom, contrast and layer switches.
import { createButton, createIcon, createIconButton, html, setChildren } from "core/dom.js";

export function createSlider(text, [min, max, step], getValue, setValue) {
  const input = html("input", { type: "range", min, max, step, oninput: () => setValue(Number(input.value)) });
  input.value = getValue();
  return { element: html("label", { class: "slider" }, text, input), refreshValue: () => (input.value = getValue()) };
}

function createDisplayMenu(viewer, viewport) {
  const createSetter = (owner, name) => (value) => {
    owner[name] = value;
    viewer.invalidate("image");
  };
  const tintLayer = viewer.layers.find((layer) => layer.getTintColour);
  const sliders = [
    createSlider("Brightness", [0.25, 4, 0.01], () => viewport.brightness, createSetter(viewport, "brightness")),
    createSlider("Contrast", [0.5, 4, 0.01], () => viewport.contrast, createSetter(viewport, "contrast")),
    tintLayer && createSlider("Trace opacity", [0.1, 1, 0.01], () => tintLayer.opacity, createSetter(tintLayer, "opacity")),
  ].filter(Boolean);
  viewer.addListener("image", () => sliders.forEach((slider) => slider.refreshValue()));
  const reset = createButton("Reset", () => ["brightness", "contrast"].forEach((name) => createSetter(viewport, name)(1)));
  const menu = html("div", { class: "menu", hidden: true }, sliders.map((slider) => slider.element), reset);
  const menuButton = createIconButton("contrast", "Brightness and contrast", "or drag with the right button", () => {
    menu.hidden = !menu.hidden;
  });
  const container = html("div", { class: "with-menu" }, menuButton, menu);
  addEventListener("pointerdown", (event) => (menu.hidden ||= !container.contains(event.target)));
  return container;
}

function createToolButton(viewer, tool) {
  const selectTool = () => viewer.editable && viewer.selectTool(tool);
  const title = `${tool.title} (${tool.key.toUpperCase()})`;
  const element = createButton([createIcon(tool.icon), html("span", {}, tool.title)], selectTool, { title, "aria-label": tool.title, class: "tool" });
  viewer.shortcuts.push({ keys: [tool.key], text: tool.title, onPress: selectTool });
  viewer.addListener("frame", () => {
    element.setAttribute("aria-pressed", viewer.tool?.title === tool.title);
    element.disabled = !viewer.editable;
  });
  return element;
}

export function createToolbar(viewer, viewport) {
  const { camera } = viewport;
  const zoomButtons = [
    ["zoomOut", "Zoom out", ["-"], () => camera.zoomBy(1 / 1.5)],
    ["zoomIn", "Zoom in", ["+", "="], () => camera.zoomBy(1.5)],
    ["fit", "Fit the picture", ["0"], () => camera.resetZoom()],
    viewer.case.focus_box && ["focus", "Zoom on the result", ["z"], () => viewport.resetFocus()],
  ].filter(Boolean).map(([name, text, keys, moveCamera]) => {
    const applyZoom = () => {
      moveCamera();
      viewer.invalidate("image");
    };
    viewer.shortcuts.push({ keys, text, onPress: applyZoom });
    return createIconButton(name, text, keys[0], applyZoom);
  });
  const tools = viewer.sendEdit ? viewer.tools.map((tool) => createToolButton(viewer, tool)) : createLayerSwitches(viewer);
  return html("div", { id: "toolbar" },
    html("div", { class: "tools" }, tools), html("div", { class: "view" }, zoomButtons, createDisplayMenu(viewer, viewport)));
}

/** The row below the image in `thv review`: the current tool's hint and options, and the layer switches. */
export function createToolStatus(viewer) {
  const hint = html("div", { id: "hint" });
  let previousTool;
  viewer.addListener("frame", () => {
    const tool = viewer.editable && viewer.tool;
    const isTouch = tool && !tool.startDrag && matchMedia("(pointer: coarse)").matches;
    const text = !tool ? "The case is signed off. Reopen it to edit it." : isTouch ? "Tap a handle or a contour, then drag it." : tool.hint;
    if (tool !== previousTool) setChildren(hint, html("span", {}, text), tool.options);
    previousTool = tool;
  });
  return html("div", { id: "tool-status" }, hint, html("div", { id: "layers" }, createLayerSwitches(viewer)));
}

function createLayerSwitches(viewer) {
  const setVisibility = (layers, isVisible) => {
    for (const layer of layers) layer.isVisible = isVisible;
    viewer.invalidate("case");
  };
  let hidden = [];
  const toggleLayers = () => {
    const visible = viewer.layers.filter((layer) => layer.isVisible);
    setVisibility(visible.length ? visible : hidden, !visible.length);
    hidden = visible;
  };
  viewer.shortcuts.push({ keys: ["o"], text: "Hide or show all that is drawn", onPress: toggleLayers });
  return viewer.layers.map((layer) => {
    const checkbox = html("input", { type: "checkbox", style: `accent-color: ${layer.colour}` });
    checkbox.addEventListener("change", () => setVisibility([layer], checkbox.checked));
    const label = html("label", { class: "switch", title: layer.description }, checkbox, layer.title);
    viewer.addListener("case", () => {
      checkbox.checked = layer.isVisible;
      label.hidden = layer.isAvailable?.() === false;
    });
    return label;
  });
}
