"""The title, definition and unit of each score in a report."""

import dataclasses

_UNITS = {"mm2": "mm²", "px2": "px²", "mm": "mm", "um": "µm", "px": "px", "percent": "%"}


@dataclasses.dataclass(frozen=True)
class Term:
    title: str
    meaning: str = ""
    unit: str = ""  # if the column's name has none
    better_direction: str = ""  # "higher", "lower", or "" for a quantity that is not a score

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


_TERMS = {
    "dice": Term("Dice", "Overlap of prediction and label, from 0 to a perfect 1"),
    "jaccard": Term("Jaccard", "Intersection of prediction and label over their union"),
    "precision": Term("Precision", "Fraction of the predicted pixels that are labelled"),
    "recall": Term("Recall", "Fraction of the labelled pixels that are predicted"),
    "accuracy": Term("Accuracy", "Fraction of all pixels that are right, mostly background"),
    "centreline_dice": Term("Centreline Dice", "Overlap of each mask's skeleton with the other"),
    "auroc": Term("AUROC", "Chance that a labelled pixel is more probable than a background one"),
    "auroc_mask": Term("Balanced accuracy", "Mean of recall and specificity"),
    "d1": Term("D1", "Mean distance from a labelled pixel to the prediction", "px"),
    "d2": Term("D2", "False area: the probability summed over the background", "px"),
    "hausdorff_directed": Term(
        "Directed Hausdorff", "Largest distance from a labelled pixel to the prediction", "px"
    ),
    "hausdorff": Term("Hausdorff", "Largest distance from either mask to the other", "px"),
    "hd95": Term("HD95", "95th percentile of the distance between the edges", "px"),
    "mean_surface_distance": Term("Surface distance", "Mean distance between the edges", "px"),
    "area": Term("Predicted area"),
    "label_area": Term("Labelled area"),
    "area_error": Term("Area error", "Absolute, as a fraction of the labelled area"),
    "radial_error": Term("Radial error", "Mean error of the wall along 100 rays"),
    "strut_distance_error": Term("Strut distance error", "Error of a strut's distance to the wall"),
    "stent_area_error": Term("Stent area error", "Absolute, as a fraction of the labelled area"),
    "false_detection": Term("False detection", "Something is predicted in an empty frame"),
    "missed": Term("Missed", "Nothing is predicted in a labelled frame"),
}
_BETTER_DIRECTIONS = {
    **dict.fromkeys(("dice", "jaccard", "centreline_dice", "precision", "recall"), "higher"),
    **dict.fromkeys(("accuracy", "auroc", "auroc_mask", "struts_matched"), "higher"),
    **dict.fromkeys(("d1", "d2", "hausdorff", "hausdorff_directed", "hd95"), "lower"),
    **dict.fromkeys(("mean_surface_distance", "area_error", "radial_error"), "lower"),
    **dict.fromkeys(("strut_distance_error", "stent_area_error"), "lower"),
    **dict.fromkeys(("missed", "false_detection"), "lower"),
}


def get_term(column: str) -> Term:
    """Describes a column of frames.csv. An unknown column's title is its name."""
    stem, _, suffix = column.rpartition("_")
    name, unit = (stem, _UNITS[suffix]) if suffix in _UNITS else (column, "")
    known = _TERMS.get(name) or Term(name.replace("_", " ").capitalize())
    direction = _BETTER_DIRECTIONS.get(name, "")
    return dataclasses.replace(known, unit=unit or known.unit, better_direction=direction)
