// Accepting, excluding and restoring frames.
import { createButton, formatInterval } from "core/dom.js";
import { findWaitingIntervals } from "core/review-queue.js";

export function addReviewActions(viewer) {
  const sendStatus = (status, { first, last }) => viewer.sendEdit({ kind: "judge", verdict: status, first: first + 1, last: last + 1 });
  const createToggle = (status) => () => viewer.editable && viewer.frame.box &&
    sendStatus(viewer.frame.review_status === status ? "unreviewed" : status, { first: viewer.index, last: viewer.index });
  // A corrected frame needs accepting only if it still has a flag.
  const canAccept = (frame) => frame.review_status !== "corrected" || frame.needs_review;
  viewer.shortcuts.push(
    { keys: ["a"], text: "Accept this frame", onPress: () => canAccept(viewer.frame) && createToggle("accepted")() },
    { keys: ["x"], text: "Exclude this frame", onPress: createToggle("excluded") },
  );
  viewer.actions.push((frame, index) => {
    const interval = findWaitingIntervals(viewer).find(({ first, last }) => first <= index && index <= last && first < last);
    const createButtonPair = (status, verb, title) => [
      createButton(verb, createToggle(status), { class: status, title, "aria-pressed": String(frame.review_status === status) }),
      interval && createButton(formatInterval(interval), () => sendStatus(status, interval), {
        class: `${status} joined`, "aria-label": `${verb} frames ${formatInterval(interval)}`, title: `${verb} the whole stretch`,
      }),
    ];
    return [
      frame.review_status === "corrected" && createButton("Restore the model's", () => viewer.sendEdit({ kind: "restore", frame: index + 1 })),
      canAccept(frame) && createButtonPair("accepted", "Accept", "The trace is right (A)"),
      createButtonPair("excluded", "Exclude", "Leave this frame out of all results (X)"),
    ];
  });
}
