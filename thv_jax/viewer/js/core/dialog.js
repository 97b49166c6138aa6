// A modal dialog.
import { createButton, html } from "core/dom.js";

/** Resolves to the values of the named fields if the user confirms, and otherwise to null. */
export function showDialog(title, content, confirmText) {
  return new Promise((resolve) => {
    const form = html("form", { method: "dialog" }, html("h2", {}, title), content,
      html("div", { class: "buttons" },
        createButton(confirmText ? "Cancel" : "Close", () => dialog.close()),
        confirmText && html("button", { class: "primary", value: "confirmed" }, confirmText)));
    const dialog = html("dialog", { "aria-label": title }, form);
    dialog.addEventListener("close", () => {
      resolve(dialog.returnValue ? Object.fromEntries(new FormData(form)) : null);
      dialog.remove();
    });
    document.getElementById("app").append(dialog);
    dialog.showModal();
  });
}
