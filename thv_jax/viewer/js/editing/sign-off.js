// Signing a case off, and reopening it.
import { showDialog } from "core/dialog.js";
import { createButton, html, setChildren } from "core/dom.js";

const REVIEWER_STORAGE_KEY = "thv-reader";

async function signOff(viewer) {
  const { review, unit } = viewer.case;
  const warnings = [
    review.frames_waiting && `${review.frames_waiting} flagged frame(s) have not been reviewed.`,
    unit === "px" && "The results are in pixels, not millimetres.",
  ];
  const name = html("input", { type: "text", name: "reader", required: true, maxlength: 80, value: localStorage.getItem(REVIEWER_STORAGE_KEY) });
  const fields = await showDialog(`Sign off ${viewer.case.name}`, [
    html("p", {}, "This locks the case, and puts your name and the time in its results and in the cohort's table."),
    warnings.map((text) => text && html("p", { class: "note" }, text)),
    html("label", { class: "field" }, "Your name or initials", name),
  ], "Sign off");
  if (!fields) return;
  localStorage.setItem(REVIEWER_STORAGE_KEY, fields.reader);
  if (await viewer.sendEdit({ kind: "sign_off", ...fields })) viewer.selectTool(viewer.tools[0]);
}

/** `nextCaseName` is null if no other case awaits sign-off. */
export function createSignOffButtons(viewer, nextCaseName) {
  const element = html("div", { class: "buttons" });
  const nextLink = nextCaseName
    ? html("a", { class: "button primary", href: `../${encodeURIComponent(nextCaseName)}/` }, "Next case")
    : html("a", { class: "button primary", href: "../../" }, "All cases");
  viewer.addListener("case", () => setChildren(element, viewer.editable
    ? createButton("Sign off", () => signOff(viewer), { class: "primary" })
    : [createButton("Reopen", () => viewer.sendEdit({ kind: "reopen" })), nextLink]));
  return element;
}
