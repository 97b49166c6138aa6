"""The imaging modalities that the readers support."""

import enum

# The minimum spacing and maximum field width, with a margin for enlarged copies and screenshots.
# X-ray detectors have pixels from 0.07 mm and are up to 430 mm wide. OCT fields are up to 15 mm.
_XRAY_LIMITS_MM = (0.03, 700.0)
_OCT_LIMITS_MM = (0.0015, 40.0)


class Modality(enum.Enum):
    """Selects the DICOM Modality codes that a reader accepts, and its calibration attributes.

    The same attributes have different meanings in X-ray and OCT, and a Secondary Capture does not
    distinguish them. The caller therefore specifies the expected modality.
    """

    XRAY = "X-ray"
    OCT = "OCT"

    @property
    def dicom_codes(self) -> tuple[str, ...]:
        """The corresponding values of the DICOM Modality attribute."""
        return ("XA", "RF", "CR", "DX", "RG") if self is Modality.XRAY else ("IVOCT", "OCT")

    def explain_impossible_spacing(
        self, spacing_mm: tuple[float, float], shape: tuple[int, int]
    ) -> str:
        """Returns why `spacing_mm` is impossible for an image of `shape`, or "" if it is not."""
        min_spacing_mm, max_field_mm = _XRAY_LIMITS_MM if self is Modality.XRAY else _OCT_LIMITS_MM
        field_mm = min(spacing_mm[0] * shape[0], spacing_mm[1] * shape[1])
        if min(spacing_mm) < min_spacing_mm:
            return f"{min(spacing_mm):.3g} mm a pixel is finer than any {self.value} system"
        if field_mm > max_field_mm:
            return (
                f"{max(spacing_mm):.3g} mm a pixel makes the picture {field_mm:.0f} mm across, "
                f"which no {self.value} system shows"
            )
        return ""


def parse_modality(modality: Modality | str) -> Modality:
    """Returns the `Modality` for a built-in task's name, or for a `Modality` or its value."""
    if isinstance(modality, Modality):
        return modality
    by_task_name = {"valve": Modality.XRAY, "vessel": Modality.XRAY, "lumen": Modality.OCT}
    return by_task_name.get(modality) or Modality(modality)
