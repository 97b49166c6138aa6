// The panel with a case's provenance and edit history.
import { createButton, html, setChildren } from "core/dom.js";

export const formatTime = (time) => time.slice(0, 16).replace("T", " ");

export function formatReview({ state, reader, signed_at: signedAt, ...counts }) {
  const frames = ["accepted", "corrected", "excluded", "waiting"]
    .filter((kind) => counts[`frames_${kind}`]).map((kind) => `${counts[`frames_${kind}`]} ${kind}`);
  const summary = reader ? `Signed off by ${reader}, ${formatTime(signedAt)}` : `Not signed off (${state})`;
  return frames.length ? `${summary}. Frames: ${frames.join(", ")}` : summary;
}

export const createProvenanceList = ({ provenance, review }) =>
  html("dl", { class: "provenance" }, Object.entries({ ...provenance, Review: formatReview(review) })
    .map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]));

/** The tab with a case's provenance and history. In `thv review`, the `settings` form is above them. */
export function createCasePanel(viewer, settings) {
  const details = html("div");
  viewer.addListener("case", () => {
    const steps = viewer.case.review.steps.toReversed().map(([description, time, frame]) => html("li", {},
      createButton([html("time", {}, formatTime(time)), description], () => viewer.goToFrame(frame - 1), { class: "row", disabled: !frame })));
    setChildren(details, createProvenanceList(viewer.case), steps.length && [html("h3", {}, "History"), html("ul", { id: "history" }, steps)]);
  });
  return { getTitle: () => (settings ? "Settings and history" : "About"), element: html("div", {}, settings, details) };
}
