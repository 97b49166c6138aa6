// The rims and annulus tools, and the buttons that apply to the whole valve.
import { showDialog } from "core/dialog.js";
import { createButton, html, setChildren } from "core/dom.js";
import { createLineTool } from "editing/line-tool.js";
import { createSettingField } from "editing/settings.js";
import { ANNULUS_COLOUR, CALLIPER_COLOUR } from "valve/callipers.js";

const RIMS_TOOL = { title: "Rims", icon: "rims", key: "i", colour: CALLIPER_COLOUR };

/** Resolves to {stage}, or to null if the reviewer cancels. Neither answer is preselected. */
function askForStage() {
  const choices = [["expanded", "Fully expanded"], ["deploying", "Still deploying"]].map(([value, text]) =>
    html("label", { class: "switch" }, html("input", { type: "radio", name: "stage", value, required: true }), text));
  return showDialog("Stage", [
    html("p", {}, "How far has the valve opened in this frame? Only a fully expanded valve counts towards the result."),
    html("div", { class: "fields" }, choices),
  ], "Save");
}

function beginOutflow(viewer, inflowEnds, inflowFrame) {
  viewer.selectTool(createLineTool(viewer, {
    ...RIMS_TOOL,
    hint: "Now drag across the outflow, from corner to corner.",
    pendingInflow: { ends: inflowEnds, frame: inflowFrame },
    async onComplete(outflow, frame) {
      if (frame !== inflowFrame) return beginOutflow(viewer, outflow, frame);
      const fields = viewer.frame.stage === "expanded" ? {} : await askForStage();
      return fields && viewer.sendEdit({ kind: "rims", frame, inflow: inflowEnds, outflow, ...fields });
    },
  }));
}

export const createRimsTool = (viewer) => createLineTool(viewer, {
  ...RIMS_TOOL,
  hint: "For a new outline, first drag across the inflow, from corner to corner.",
  onComplete: (ends, frame) => beginOutflow(viewer, ends, frame),
});

export const createAnnulusTool = (viewer) => createLineTool(viewer, {
  title: "Annulus", icon: "annulus", key: "u", colour: ANNULUS_COLOUR,
  hint: "In a frame with contrast, click the lowest points of two cusps. Depth is given for that frame.",
  onComplete: (ends, frame) => viewer.sendEdit({ kind: "annulus", frame, ends }),
});

export function createValveControls(viewer) {
  const buttons = html("div", { class: "buttons" }), createSender = (edit) => () => viewer.sendEdit({ frame: viewer.index + 1, ...edit });
  const createPresenceButton = (text, presence) => {
    const isSelected = viewer.case.task_data.verdict === presence;
    return createButton(text, () => viewer.sendEdit({ kind: "presence", verdict: isSelected ? "as_found" : presence }),
      { "aria-pressed": String(isSelected) });
  };
  viewer.addListener("frame", () => {
    const { doubtful: hasLowConfidence, verdict: presence, annulus } = viewer.case.task_data;
    const { rims, stage, reviewer_stage: reviewerStage } = viewer.frame;
    const isMarkedExpanded = reviewerStage === "expanded";
    setChildren(buttons,
      createButton("Swap the ends", createSender({ kind: "ends", swap: true }), { disabled: !rims, title: "Make the inflow the outflow" }),
      viewer.frame.flags.includes("ends_ambiguous") && createButton("They are right", createSender({ kind: "ends", swap: false })),
      rims && (stage !== "expanded" || isMarkedExpanded) && createButton("Fully expanded here",
        createSender({ kind: "stage", stage: isMarkedExpanded ? null : "expanded" }),
        { "aria-pressed": String(isMarkedExpanded), title: "Count this frame towards the result" }),
      createPresenceButton("There is no valve", "none"),
      (hasLowConfidence || presence === "doubtful_is_valve") && createPresenceButton("The doubtful object is a valve", "doubtful_is_valve"),
      annulus && createButton("Remove the annulus", createSender({ kind: "annulus" })));
  });
  return html("div", { class: "fields inline" }, createSettingField(viewer, "nominal_mm"), buttons);
}
