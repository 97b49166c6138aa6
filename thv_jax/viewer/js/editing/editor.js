// Adds editing to the viewer, in `thv review`.
import { createButton, createIcon, createIconButton, html, setChildren } from "core/dom.js";
import { Connection } from "editing/connection.js";
import { createCalibrationTool, createRulerTool } from "editing/line-tool.js";
import { addReviewActions } from "editing/review-status.js";
import { ServerSource } from "editing/server-source.js";
import { createSettingsForm } from "editing/settings.js";
import { createSignOffButtons } from "editing/sign-off.js";

/** Error messages, at most one of each kind. Each stays until it is closed or its cause is resolved. */
function createAlerts() {
  const element = html("div", { id: "alerts", role: "alert" }), alertsByKind = new Map();
  const createReporter = (kind) => (text) => {
    if (alertsByKind.get(kind)?.text === text && (kind !== "edit" || !text)) return;
    alertsByKind.get(kind)?.line?.remove();
    const line = text ? html("p", {}, html("span", {}, text), createButton("Close", () => line.remove())) : null;
    if (line) element.append(line);
    alertsByKind.set(kind, { text, line });
  };
  return { element, createReporter };
}

function createSaveStatus(viewer, connection, reportError) {
  const element = html("span", { id: "status", role: "status" });
  viewer.addListener("image", () => {
    const { isDisconnected, pendingCount, files } = connection, isEdited = viewer.case.review.revision > 0;
    const savedText = files.writing ? "Saved. Updating the files…" : "Saved";
    const text = isDisconnected ? "Not connected" : pendingCount ? "Saving…" : isEdited ? savedText : "";
    if (text !== element.textContent) setChildren(element, text).className = isDisconnected ? "lost" : "";
    reportError(files.error ?? "");
  });
  return element;
}

function createHistoryButtons(viewer, connection) {
  return [["undo", "Undo", ["Ctrl+z"]], ["redo", "Redo", ["Ctrl+Shift+z", "Ctrl+y"]]].map(([kind, text, keys]) => {
    const sendCommand = () => viewer.editable && (connection[kind] || connection.pendingCount) && viewer.sendEdit({ kind });
    const element = createIconButton(kind, text, "", sendCommand);
    viewer.shortcuts.push({ keys, text, onPress: sendCommand });
    viewer.addListener("case", () => Object.assign(element, {
      hidden: !viewer.editable,
      disabled: !connection[kind],
      title: connection[kind] ? `${text}: ${connection[kind]}` : text,
    }));
    return element;
  });
}

const createIconLink = (name, title, href) => html("a", { class: "button square", href, title, "aria-label": title }, createIcon(name));

/** Returns a function that tells whether the second click of a double click is being handled. */
function trackRepeatedClicks() {
  let lastClick = null;
  addEventListener("click", (event) => (lastClick = event), { capture: true });
  return () => lastClick?.detail > 1 && lastClick.eventPhase !== Event.NONE;
}

export function addEditing(viewer, data) {
  const alerts = createAlerts(), connection = new Connection(viewer, data, alerts.createReporter("edit"));
  const reportSourceError = alerts.createReporter("source"), isRepeatedClick = trackRepeatedClicks();
  // A double click on a toggle such as "Swap the ends" would otherwise revert its first edit.
  viewer.sendEdit = async (edit) => (!isRepeatedClick() || ["undo", "redo"].includes(edit.kind)) && connection.sendEdit(edit);
  viewer.connection = connection;
  viewer.source = new ServerSource(viewer.frames.length,
    (reason) => reportSourceError(reason && `These are the compressed pictures that the result keeps. ${reason}`));
  viewer.tool = { title: "Adjust", icon: "adjust", key: "v", hint: "Drag a handle to move it, or the picture to pan." };
  viewer.tools.push(viewer.tool);
  viewer.shortcuts.push({ keys: ["Escape"], text: "Leave a tool", onPress: () => viewer.selectTool(viewer.tools[0]) });
  addReviewActions(viewer);
  return {
    home: createIconLink("back", "All cases", "../../"),
    download: createIconLink("download", "Download the offline report", "report.html"),
    status: createSaveStatus(viewer, connection, alerts.createReporter("files")),
    history: createHistoryButtons(viewer, connection),
    signOffButtons: createSignOffButtons(viewer, data.next_case),
    settings: createSettingsForm(viewer),
    alert: alerts.element,
    addCommonTools: () => viewer.tools.push(createRulerTool(viewer), createCalibrationTool(viewer)),
  };
}
