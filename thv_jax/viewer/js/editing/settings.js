// Text fields for a case's settings. Python parses the text, as it does a flag's value.
import { html } from "core/dom.js";

export function createSettingField(viewer, name) {
  const getSetting = () => viewer.case.settings.find((setting) => setting.name === name);
  const input = html("input", { type: "text", autocomplete: "off", size: 8 });
  input.addEventListener("keydown", ({ key }) => key === "Enter" && input.blur());
  input.addEventListener("change", () => viewer.sendEdit({ kind: "setting", name, text: input.value }));
  viewer.addListener("case", () => {
    if (document.activeElement !== input) input.value = getSetting().text;
    Object.assign(input, { placeholder: getSetting().placeholder, disabled: !viewer.editable });
  });
  return html("label", { class: "field" }, getSetting().label, input);
}

export const createSettingsForm = (viewer) =>
  html("div", { class: "fields" }, viewer.case.settings.map(({ name }) => createSettingField(viewer, name)));
