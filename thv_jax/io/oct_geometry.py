"""The geometry of an OCT image: the catheter's position, and the map to angle and depth."""

import dataclasses

# A polar layout is named after the edge at which the catheter lies.
LAYOUTS = ("cartesian", "polar_left", "polar_top", "polar_right", "polar_bottom")


@dataclasses.dataclass(frozen=True)
class OctGeometry:
    """One image's layout, and the catheter's position in it.

    Angles are in revolutions, clockwise from the top of the cross-section.
    """

    layout: str
    shape: tuple[int, int]
    centre_px: tuple[float, float] | None = None  # Cartesian (x, y); by default the middle
    padded_lines: int = 0  # polar: the last A-lines, which hold no data
    depth_offset_px: float = 0.0  # polar: from the catheter's axis to the image's edge
    first_line_turns: float = 0.0  # polar: the angle of the first A-line
    clockwise: bool = True  # polar: the direction of successive A-lines
    radius_px: float | None = None  # Cartesian: the field's radius, if it is within the image
    ring_px: float = dataclasses.field(default=0.0, compare=False)  # sheath radius, if detected

    @property
    def polar(self) -> bool:
        return self.layout != "cartesian"

    @property
    def depth_axis(self) -> int:
        """The axis of a polar image along which the depth runs."""
        return 1 if self.layout in ("polar_left", "polar_right") else 0

    @property
    def centre(self) -> tuple[float, float]:
        return self.centre_px or ((self.shape[1] - 1) / 2, (self.shape[0] - 1) / 2)

    @property
    def field_px(self) -> float:
        """The radius of the field of view."""
        if self.polar:
            return self.shape[self.depth_axis] + self.depth_offset_px
        x, y = self.centre
        to_border = min(x, y, self.shape[1] - 1 - x, self.shape[0] - 1 - y) + 0.5
        return min(to_border, self.radius_px or to_border)
