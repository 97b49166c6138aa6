// The area curve with its lesions, and each lesion's references and numbers.
import { createChartStrip } from "core/charts.js";
import { clamp, createButton, html, setChildren, svg } from "core/dom.js";
import { createLabeledValue, createLinkedValue } from "core/labeled-values.js";
import { createSettingField } from "editing/settings.js";

const REFERENCE_COLOUR = "var(--third)";
const MAX_PRINTED_LESIONS = 5;
const PLACEHOLDER_Y = 7;

const getSideNames = (viewer) => (viewer.case.task_data.proximal_first ? ["proximal", "distal"] : ["distal", "proximal"]);

/** The index of each reference's handle. A missing reference has a placeholder just beyond the lesion's end. */
const getHandleIndices = (viewer, { references, first, last }) =>
  references.map((index, side) => index ?? clamp(side ? last + 1 : first - 1, 0, viewer.frames.length - 1));

function drawReferences(viewer, selection, lesion, scale, getAreaY) {
  return getHandleIndices(viewer, lesion).map((index, side) => {
    const exists = lesion.references[side] !== null, [x, y] = [scale.getX(index), exists ? getAreaY(index) : PLACEHOLDER_Y];
    const hasRoom = side ? lesion.narrowest < scale.count - 1 : lesion.narrowest > 0;
    return [
      exists && svg("path", { d: `M${x} ${y}V${scale.height}`, style: `stroke: ${REFERENCE_COLOUR}` }),
      exists && svg("circle", { cx: x, cy: y, r: 3, style: `fill: ${REFERENCE_COLOUR}` }),
      hasRoom && scale.addHandle({
        name: `${getSideNames(viewer)[side]} reference`,
        index,
        y,
        colour: exists ? REFERENCE_COLOUR : "var(--muted)",
        owner: lesion.narrowest,
        ...(side ? { low: lesion.narrowest + 1 } : { high: lesion.narrowest - 1 }),
        onVisit: (target) => Object.assign(selection, { anchor: lesion.anchor, index: target }),
        onDrop: (target) => viewer.sendEdit({ kind: "references", frame: lesion.anchor + 1, references: [null, null].with(side, target + 1) }),
      }),
    ];
  });
}

/** `selection` is {anchor, index}: the lesion that the table must show while the current frame is `index`. */
export function createAreaStrip(viewer, selection) {
  const { charts: [chart], task_data: { lesions, minimum } } = viewer.case;
  return createChartStrip(viewer, chart, {
    grow: 1.3,
    legend: lesions.length ? [["var(--danger)", "lesion"], [REFERENCE_COLOUR, "reference"]] : [],
    drawBackground: (scale) => lesions.map((lesion) =>
      [scale.drawBand(lesion, "var(--lesion)"), scale.drawBand(lesion, "var(--danger)", scale.height - 3, 3)]),
    drawForeground(scale, getY) {
      const getAreaY = (index) => getY(chart.series.area[index] ?? 0);
      if (minimum !== null) scale.scrubPoints.push({ x: scale.getX(minimum), y: getAreaY(minimum) });
      return [
        minimum !== null && [
          svg("circle", { cx: scale.getX(minimum), cy: getAreaY(minimum), r: 3, style: "fill: var(--text)" }),
          svg("text", { x: scale.getX(minimum), y: Math.max(getAreaY(minimum) - 9, 10), class: "mark" }, "MLA"),
        ],
        lesions.map((lesion) => drawReferences(viewer, selection, lesion, scale, getAreaY)),
      ];
    },
  });
}

const containsIndex = ({ first, last }, index) => first <= index && index <= last;

function createLesionBlock(viewer, lesion, onScreen) {
  const { lesions, has_pitch: hasFrameSpacing, no_lesion_reason: noLesionReason } = viewer.case.task_data;
  const editable = onScreen && viewer.editable && hasFrameSpacing;
  const createSender = (kind) => () => viewer.sendEdit({ kind, frame: lesion.anchor + 1 });
  const chosenSides = getSideNames(viewer).filter((_, side) => lesion?.by_reviewer[side]);
  const addButton = createButton("Add a lesion at this frame", () => viewer.sendEdit({ kind: "lesion", frame: viewer.index + 1 }),
    { class: "link last" });
  return [
    html("div", { class: "heading" },
      html("b", {}, lesion ? `Lesion ${lesions.indexOf(lesion) + 1} of ${lesions.length}` : `Lesions: ${noLesionReason.toLowerCase()}`),
      onScreen && lesions.length > 1 &&
        createButton("Next lesion", () => viewer.goToFrame(lesions[(lesions.indexOf(lesion) + 1) % lesions.length].narrowest), { class: "link" }),
      lesion?.added && html("span", { class: "edited" }, "Added by a reader"),
      editable && lesion?.added && createButton("Remove it", createSender("remove_lesion"), { class: "link" }),
      chosenSides.length > 0 &&
        html("span", { class: "edited" }, `Reader's ${chosenSides.length > 1 ? "references" : `${chosenSides[0]} reference`}`),
      editable && chosenSides.length > 0 &&
        createButton(chosenSides.length > 1 ? "Reset them" : "Reset it", createSender("references"), { class: "link" }),
      editable && !lesions.some((other) => containsIndex(other, viewer.index)) && addButton),
    lesion && html("div", { class: "labeled-values" }, lesion.facts.map((item) => {
      const labelled = { ...item, name: item.frame ? `${item.name} · ${item.frame}` : item.name };
      return onScreen ? createLinkedValue(viewer, labelled, item.name) : createLabeledValue(labelled);
    })),
  ];
}

/** In order: the selected lesion, the one that contains the frame, the one shown if the frame is between its references, the nearest. */
function chooseLesion(viewer, selection, displayedAnchor) {
  const { index } = viewer, { lesions } = viewer.case.task_data;
  const displayed = lesions.find((lesion) => lesion.anchor === displayedAnchor), [first, last] = displayed ? getHandleIndices(viewer, displayed) : [];
  return (selection.index === index && lesions.find((lesion) => lesion.anchor === selection.anchor))
    || (displayed?.references.includes(index) && displayed)
    || lesions.find((lesion) => containsIndex(lesion, index))
    || (containsIndex({ first, last }, index) && displayed)
    || lesions.toSorted((a, b) => Math.abs(a.narrowest - index) - Math.abs(b.narrowest - index))[0];
}

/** Shows one lesion on the screen, and several in print. */
export function addLesionTable(viewer, selection) {
  const element = html("div", { id: "lesion" });
  const spacingField = viewer.sendEdit && html("div", { class: "fields inline" }, createSettingField(viewer, "frame_spacing_mm"));
  let displayedState = [];
  viewer.addListener("frame", () => {
    if (selection.index !== viewer.index) selection.index = null;
    const lesion = chooseLesion(viewer, selection, displayedState[0]?.anchor);
    const state = [lesion, viewer.case, viewer.case.task_data.lesions.some((other) => containsIndex(other, viewer.index))];
    if (state.some((value, index) => value !== displayedState[index])) setChildren(element, createLesionBlock(viewer, lesion, true));
    displayedState = state;
  });
  viewer.tables.push((onScreen) => {
    const { lesions } = viewer.case.task_data;
    const needsFrameSpacing = viewer.editable && !viewer.case.task_data.has_pitch;
    return onScreen ? [element, needsFrameSpacing && spacingField] : [
      lesions.slice(0, MAX_PRINTED_LESIONS).map((lesion) => createLesionBlock(viewer, lesion, false)),
      lesions.length > MAX_PRINTED_LESIONS && html("p", {}, "The other lesions are in summary.json."),
    ];
  });
}
