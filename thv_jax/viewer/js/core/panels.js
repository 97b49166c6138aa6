// The tabs beside the image.
import { createButton, html } from "core/dom.js";

export function createPanels(viewer) {
  let [activePanel] = viewer.panels;
  const tabs = viewer.panels.map((panel) => {
    const tab = createButton("", () => {
      activePanel = panel;
      viewer.invalidate("case");
    }, { role: "tab" });
    Object.assign(panel.element, { role: "tabpanel" }).classList.add("panel");
    return tab;
  });
  const updateTabs = () => viewer.panels.forEach((panel, i) => {
    tabs[i].textContent = panel.getTitle();
    tabs[i].setAttribute("aria-selected", panel === activePanel);
    panel.element.hidden = panel !== activePanel;
  });
  viewer.addListener("case", updateTabs);
  return html("section", { id: "panels" }, html("div", { role: "tablist" }, tabs), viewer.panels.map((panel) => panel.element));
}
