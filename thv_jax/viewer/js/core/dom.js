// DOM and formatting helpers. Text is always inserted as text nodes, so user input cannot become markup.
import { ICONS } from "core/icons.js";

function initialiseElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Replaces an element's children. Arrays are flattened, and falsy items are omitted. */
export function setChildren(element, ...children) {
  const nodes = children.flat(Infinity).filter(Boolean), oldNodes = element.childNodes;
  // Reinserting identical nodes would take the focus from an input field.
  if (nodes.length !== oldNodes.length || nodes.some((node, i) => node !== oldNodes[i])) element.replaceChildren(...nodes);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  initialiseElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  initialiseElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const createIcon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

export const createButton = (text, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, text);

/** A button that shows only an icon. Its name is for screen readers, and its tooltip adds the key. */
export const createIconButton = (name, title, key, onclick) =>
  createButton(createIcon(name), onclick, { class: "square", "aria-label": title, title: key ? `${title} (${key})` : title });

/** A legend entry. */
export const createSwatch = (colour, text) =>
  html("span", { class: "swatch" }, html("i", { style: `background: ${colour}` }), text);

/** The SVG path data through `points`. A null point leaves a gap. */
export function formatPath(points, closed = false) {
  const commands = points.map((point, i) =>
    point ? `${points[i - 1] ? "L" : "M"}${point[0].toFixed(1)} ${point[1].toFixed(1)}` : "");
  return commands.join("") + (closed ? "Z" : "");
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The smallest number that is at least `value` and is 1, 2 or 5 times a power of ten. */
export function roundUpStep(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return Number(([1, 2, 5, 10].find((factor) => factor * decade >= value) * decade).toPrecision(1));
}

/** The intervals {first, last, key} of consecutive items with equal keys. Items with a falsy key are skipped. */
export function findIntervals(items, getKey) {
  const intervals = [];
  items.forEach((item, index) => {
    const key = getKey(item), interval = intervals.at(-1);
    if (interval?.last === index - 1 && interval.key === key) interval.last = index;
    else if (key) intervals.push({ first: index, last: index, key });
  });
  return intervals;
}

export const formatInterval = ({ first, last }) => (last > first ? `${first + 1}–${last + 1}` : `${first + 1}`);
