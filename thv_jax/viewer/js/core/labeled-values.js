// Views of `LabeledValue`s: the case's headline values and notes, and the card of the current frame.
import { showDialog } from "core/dialog.js";
import { createButton, html, setChildren } from "core/dom.js";
import { goToWaitingFrame } from "core/review-queue.js";

const LONG_EXPLANATION_LENGTH = 26; // in characters; a value with a longer explanation gets a wider column
const MAX_NOTES_LENGTH = 150; // in characters: about two lines

function createValueParts({ name, value, explanation, model_value: modelValue }) {
  return [
    html("span", { class: "name" }, name),
    html("span", { class: value ? "value" : "value missing" }, value ?? "–"),
    (explanation || !modelValue) && html("small", { class: explanation.length > LONG_EXPLANATION_LENGTH && "long" }, explanation),
    modelValue && html("small", { class: "edited" }, `Edited. Model: ${modelValue}`),
  ];
}

export const createLabeledValue = (item) => html("div", { class: "labeled-value", "data-name": item.name }, createValueParts(item));

/** A labelled value that links to its frame, if it has one. */
export const createLinkedValue = (viewer, item, name = item.name) => (!item.frame ? createLabeledValue(item)
  : createButton(createValueParts(item), () => viewer.goToFrame(item.frame - 1),
    { class: "labeled-value", "data-name": name, title: `Show frame ${item.frame}` }));

const substituteExplanation = (viewer, item) => ({ ...item, explanation: viewer.substituteText(item.explanation) });

/** A flag's title and description. */
const createFlagDescription = (viewer, name) =>
  html("p", { class: "flag" }, html("b", {}, `${viewer.case.flags[name].title}. `), viewer.substituteText(viewer.case.flags[name].description));

export function createHeadline(viewer) {
  const values = html("div", { id: "headline-values" }), text = html("p");
  const getNotes = () => viewer.case.notes.map((note) => viewer.substituteText(note));
  const moreButton = createButton("", () => showDialog("Notes", getNotes().map((note) => html("p", { class: "note" }, note))), { class: "link" });
  const notes = html("div", { id: "notes", class: "note" }, text, moreButton);
  viewer.addListener("case", () => {
    setChildren(values, viewer.case.headline_values.map((item) => createLinkedValue(viewer, substituteExplanation(viewer, item))));
    // Whole notes only: the first, and as many more as fit.
    const texts = getNotes(), visibleTexts = texts.filter((_, index) => !index || texts.slice(0, index + 1).join(" ").length <= MAX_NOTES_LENGTH);
    notes.hidden = !(text.textContent = visibleTexts.join(" "));
    Object.assign(moreButton, { hidden: visibleTexts.length === texts.length, textContent: `${texts.length - visibleTexts.length} more` });
  });
  return html("section", { id: "headline", "aria-label": "Results" }, values, notes);
}

export function createFrameCard(viewer) {
  const [title, actions] = [html("h2"), html("div", { class: "buttons" })];
  const [values, flags] = [html("div", { id: "frame-values", class: "labeled-values" }), html("div", { id: "frame-flags" })];
  const nextButton = createButton("Next to review", () => goToWaitingFrame(viewer, 1), { title: "Next frame to review (N)" });
  const card = html("section", { id: "frame", "aria-label": "This frame" }, html("header", {}, title, actions), values, flags);
  // The card keeps its maximum height, so that the charts above it do not move between frames.
  addEventListener("resize", () => (card.style.minHeight = ""));
  viewer.addListener("frame", () => {
    card.style.minHeight = `${card.offsetHeight}px`;
    const { frame, index } = viewer;
    title.textContent = `Frame ${index + 1}`;
    setChildren(actions, viewer.editable && frame.box && viewer.actions.map((createButtons) => createButtons(frame, index)),
      viewer.case.review.frames_waiting && nextButton);
    setChildren(values, frame.labeled_values.map((item) => createLabeledValue(substituteExplanation(viewer, item))));
    setChildren(flags, frame.flags.map((name) => createFlagDescription(viewer, name)));
    flags.className = frame.needs_review ? "waiting" : "";
  });
  return card;
}
