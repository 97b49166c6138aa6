// Paths on a grid of 24, drawn as strokes.
const LENS = "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20M8 10.5h5";

export const ICONS = {
  adjust: "M6 4l12 8l-5.5 1.5L10 19z",
  annulus: "M3 15l18-4M8 4l1.5 15M16 3l1.5 15",
  back: "M15 5l-7 7l7 7",
  calibrate: "M4 7v10M20 7v10M4 12h16M8 9l-3 3l3 3M16 9l3 3l-3 3",
  contrast: "M4 12a8 8 0 1 0 16 0a8 8 0 1 0-16 0M12 4v16M12 8h6M12 12h8M12 16h6",
  download: "M12 4v11M7 11l5 5l5-5M5 20h14",
  draw: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  erase: "M8 19l-4-4L15 4l6 6l-9 9zM9 10l6 6M8 19h12",
  focus: "M12 3v4M12 17v4M3 12h4M17 12h4M12 6a6 6 0 1 0 0 12a6 6 0 1 0 0-12",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  forward: "M9 5l7 7l-7 7",
  help: "M8.5 9a3.5 3.5 0 1 1 5 3.2c-1 .5-1.5 1.2-1.5 2.3M12 18.5v.5",
  paint: "M20 4l-9 9M11 13c-3-1-5 1-5 3c0 2-1 3-2 4c5 1 9-2 7-7",
  pause: "M8 5v14M16 5v14",
  play: "M7 4l13 8l-13 8z",
  print: "M7 9V4h10v5M7 17H4V9h16v8h-3M7 14h10v6H7z",
  redo: "M15 5l5 5l-5 5M20 10H9a5 5 0 0 0 0 10h3",
  rims: "M5 5h14M5 19h14M5 5l3 7l-3 7M19 5l-3 7l3 7",
  ruler: "M3 16L16 3l5 5L8 21zM7 12l2 2M10 9l2 2M13 6l2 2",
  strut: "M12 3v.5M18.4 5.6v.5M21 12v.5M18.4 18.4v.5M12 21v-.5M5.6 18.4v.5M3 12v.5M5.6 5.6v.5M9 12h6M12 9v6",
  undo: "M9 5l-5 5l5 5M4 10h11a5 5 0 0 1 0 10h-3",
  zoomIn: `${LENS}M10.5 8v5`,
  zoomOut: LENS,
};
