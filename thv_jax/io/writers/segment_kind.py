"""The SNOMED CT codes with which a DICOM Segmentation names the object in its masks."""

import dataclasses

PHYSICAL_OBJECT = ("260787004", "Physical object")
ANATOMICAL_STRUCTURE = ("91723000", "Anatomical Structure")


@dataclasses.dataclass(frozen=True)
class SegmentKind:
    """A display label, and the object's category and type, each as (code, term)."""

    label: str
    category: tuple[str, str]
    meaning: tuple[str, str]
