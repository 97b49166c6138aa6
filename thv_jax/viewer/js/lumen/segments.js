// Where the stents, the branches and the guide catheter lie, as a strip of the timeline.
const KINDS = {
  stent: ["#9be7ff", "stent"],
  major_branch: ["#ff9f43", "major branch"],
  minor_branch: ["#9a7140", "minor branch"],
  guide_catheter: ["#6b7785", "guide catheter"],
};

export function createSegmentStrip(viewer) {
  const { segments } = viewer.case.task_data;
  const present = Object.entries(KINDS).filter(([kind]) => segments.some((segment) => segment.kind === kind));
  return present.length ? {
    title: "Segments",
    legend: present.map(([, swatch]) => swatch),
    height: 8,
    drawStrip: (scale) => present.map(([kind, [colour]]) =>
      segments.filter((segment) => segment.kind === kind).map((segment) => scale.drawBand(segment, colour))),
  } : [];
}
