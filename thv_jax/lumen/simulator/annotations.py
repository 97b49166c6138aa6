"""Draws the marks that consoles and operators add to an exported cross-section."""

import cv2
import numpy as np


def draw_console_marks(
    image: np.ndarray, field_mm: float, angle: float, catheter_mm: float
) -> None:
    """The cut-plane line with its millimetre dots, calibration marks and a scale bar."""
    size = len(image)
    px_per_mm, centre = size / field_mm, (size // 2, size // 2)

    def compute_line_point(mm: float) -> tuple[int, int]:
        return round(size / 2 + mm * px_per_mm * np.sin(angle)), round(
            size / 2 - mm * px_per_mm * np.cos(angle)
        )

    for side, colour in ((1, (90, 200, 220)), (-1, (220, 210, 90))):
        cv2.line(image, centre, compute_line_point(side * field_mm / 2), colour, 1, cv2.LINE_AA)
        for mm in range(int(field_mm / 2) + 1):
            cv2.circle(image, compute_line_point(side * mm), size // 170, colour, -1, cv2.LINE_AA)
    ring = round((catheter_mm + 0.02) * px_per_mm)
    for start in range(-15, 345, 90):
        cv2.ellipse(
            image, centre, (ring, ring), 0, start, start + 30, (90, 220, 230), 1, cv2.LINE_AA
        )
    cv2.line(image, (8, size - 8), (8 + round(px_per_mm), size - 8), (255, 255, 255), 2)
    cv2.putText(image, "1 mm", (8, size - 14), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255))


def draw_annotations(rng: np.random.Generator, image: np.ndarray) -> None:
    """Rings, cross-hairs, callipers, arrows and text, all independent of the wall."""
    size = len(image)
    middle = size // 2

    def sample_point(spread: float) -> tuple[int, int]:
        x, y = rng.normal(middle, spread * size, 2)
        return int(x), int(y)

    for kind in rng.choice(["ring", "ring", "cross", "calliper", "arrow", "text"], 3):
        colour = (255, 255, 255) if rng.random() < 0.4 else rng.integers(0, 256, 3).tolist()
        style = (colour, int(rng.choice([1, 1, 2])), cv2.LINE_AA)
        if kind == "ring":
            centre = sample_point(rng.choice([0, 0.05]))
            cv2.circle(image, centre, int(rng.uniform(0.06, 0.48) * size), *style)
        elif kind == "cross":
            half_length = int(rng.uniform(0.03, 0.5) * size)
            cv2.line(image, (middle - half_length, middle), (middle + half_length, middle), *style)
            cv2.line(image, (middle, middle - half_length), (middle, middle + half_length), *style)
        elif kind == "calliper":
            cv2.line(image, sample_point(0.15), sample_point(0.15), *style)
        elif kind == "arrow":
            x, y = sample_point(0.15)
            across, down = rng.normal(0, 0.05 * size, 2).astype(int).tolist()
            cv2.arrowedLine(image, (x + across, y + down), (x, y), *style, tipLength=0.3)
        else:
            text = f"{rng.uniform(1, 9):.2f} mm"
            cv2.putText(
                image, text, sample_point(0.2), cv2.FONT_HERSHEY_SIMPLEX, size / 1100, *style
            )
