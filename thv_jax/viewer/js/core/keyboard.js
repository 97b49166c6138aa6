// Keyboard shortcuts, and the dialog that lists them.
import { showDialog } from "core/dialog.js";
import { html } from "core/dom.js";

const KEY_LABELS = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", PageUp: "Page Up", PageDown: "Page Down" };
const POINTER_GESTURES = [
  ["Wheel, or pinch", "Zoom"],
  ["Shift + wheel", "Step through the frames"],
  ["Drag, or two fingers", "Pan"],
  ["Right drag", "Brightness and contrast"],
];

const isTyping = ({ target }) => target.closest?.("dialog, select, input[type=text]");

export function addKeyListeners(viewer) {
  addEventListener("keydown", (event) => {
    if (isTyping(event) || event.altKey) return;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const name = event.ctrlKey || event.metaKey ? `Ctrl+${event.shiftKey ? "Shift+" : ""}${key}` : key;
    const shortcut = viewer.shortcuts.find(({ keys }) => keys.includes(name));
    if (!shortcut) return;
    event.preventDefault();
    if (shortcut.repeats || !event.repeat) shortcut.onPress();
  });
  // Space would also press whichever button was used last. Enter still does.
  addEventListener("keyup", (event) => event.key === " " && !isTyping(event) && event.preventDefault());
}

export function showShortcuts(viewer) {
  const keys = viewer.shortcuts.map(({ keys: [key], text }) =>
    [KEY_LABELS[key] ?? key.replace(/\b[a-z]$/, (letter) => letter.toUpperCase()), text]);
  showDialog("Keys and gestures", html("div", { class: "keys" },
    [...POINTER_GESTURES, ...keys].map(([key, text]) => html("div", {}, html("kbd", {}, key), text))));
}
