// The list of frames that are waiting for review, and navigation between them.
import { createButton, findIntervals, formatInterval, html, setChildren } from "core/dom.js";

/** The intervals of frames that need review and have the same flags. */
export const findWaitingIntervals = (viewer) => findIntervals(viewer.frames, (frame) => frame.needs_review && frame.flags.join(" "));

/** Goes to the next or the previous frame that needs review, wrapping around at the ends. */
export function goToWaitingFrame(viewer, direction) {
  const count = viewer.frames.length;
  const order = viewer.frames.map((_, n) => (viewer.index + direction * (n + 1) + count) % count);
  viewer.goToFrame(order.find((index) => viewer.frames[index].needs_review) ?? viewer.index);
}

export function createReviewPanel(viewer) {
  const element = html("div");
  const createRow = (interval, state, text) => html("li", {}, createButton(
    [html("span", { class: `chip ${state}` }, formatInterval(interval)), text], () => viewer.goToFrame(interval.first), { class: "row" }));
  viewer.addListener("case", () => {
    const waiting = findWaitingIntervals(viewer), reviewed = findIntervals(viewer.frames, (frame) => frame.review_status);
    const formatFlagTitles = (interval) => interval.key.split(" ").map((name) => viewer.case.flags[name].title).join(", ");
    setChildren(element,
      waiting.length
        ? html("ul", { id: "waiting" }, waiting.map((interval) => createRow(interval, "waiting", formatFlagTitles(interval))))
        : html("p", { class: "muted" }, "No flagged frame is waiting. The model can be wrong without a flag, so look through the rest too."),
      reviewed.length && [html("h3", {}, "Reviewed"), html("ul", {}, reviewed.map((interval) => createRow(interval, interval.key, interval.key)))],
      !viewer.sendEdit && html("p", { class: "muted" },
        "To accept, correct or sign off, run ", html("code", {}, "thv review"), " on the directory of results. ",
        "Contours or masks that were corrected in ImageJ go in with ", html("code", {}, "thv segment --contours"), "."));
  });
  viewer.shortcuts.push(
    { keys: ["n"], text: "Next frame to review", onPress: () => goToWaitingFrame(viewer, 1), repeats: true },
    { keys: ["b"], text: "Previous frame to review", onPress: () => goToWaitingFrame(viewer, -1), repeats: true },
  );
  return { getTitle: () => `To review (${viewer.case.review.frames_waiting})`, element };
}
