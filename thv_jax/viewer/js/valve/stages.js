// The stage of each frame of a cine, as a strip of the timeline.
const STAGE_LABELS = { absent: "no valve", crimped: "crimped", deploying: "deploying", expanded: "expanded", unclear: "unclear" };

export function createStageStrip(viewer) {
  const { stages } = viewer.case.task_data, getColour = (stage) => `var(--stage-${stage})`;
  return {
    title: "Stage",
    legend: Object.entries(STAGE_LABELS).filter(([stage]) => stages.some((interval) => interval.stage === stage))
      .map(([stage, text]) => [getColour(stage), text]),
    height: 12,
    drawStrip: (scale) => stages.map(({ stage, first_frame: first, last_frame: last }) =>
      scale.drawBand({ first: first - 1, last: last - 1 }, getColour(stage))),
  };
}
