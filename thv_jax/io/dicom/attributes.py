"""Looks up one frame's DICOM attributes in the functional groups and at the top level."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.multival import MultiValue
from pydicom.tag import Tag

_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+\s*")  # from a writer that follows its locale
_MAX_QUOTED_LENGTH = 40


class MalformedAttributeError(ValueError):
    """An attribute is present, but its value is not of the kind that DICOM defines."""

    def __init__(self, keyword: str, expected: str, value: object = None) -> None:
        quoted = "" if value is None else f" is {str(value)[:_MAX_QUOTED_LENGTH]!r}, which"
        super().__init__(f"{keyword} {Tag(keyword)}{quoted} is not {expected}")


@contextlib.contextmanager
def warn_if_malformed(warnings: list[str], quantity: str) -> Iterator[None]:
    """Leaves the block at a malformed attribute, and adds a warning that `quantity` is unknown."""
    try:
        yield
    except MalformedAttributeError as error:
        warnings.append(f"The {quantity} cannot be read: {error}.")


def _list_macro_items(groups: Iterable[Dataset]) -> list[Dataset]:
    """Returns the items of the sequences ("macros") inside functional groups."""
    return [item for group in groups for macro in group if macro.VR == "SQ" for item in macro.value]


class Attributes:
    """One frame's attributes, from its per-frame groups, the shared groups or the top level.

    Every method raises `MalformedAttributeError` for a value that it cannot interpret.
    """

    def __init__(self, *datasets: Dataset) -> None:
        self._datasets = datasets

    def get(self, keyword: str) -> Any:
        """Returns the attribute's value, or None if it is missing or empty."""
        tag = tag_for_keyword(keyword)
        assert tag is not None, keyword
        elements = (item[tag] for item in self._datasets if tag in item.keys())  # noqa: SIM118
        try:
            return next((element.value for element in elements if not element.is_empty), None)
        except Exception as error:  # pydicom decodes on access, with several kinds of error
            raise MalformedAttributeError(keyword, "validly encoded") from error

    def get_text(self, keyword: str) -> str:
        """Returns the value in upper case, or "" if it is missing."""
        return str(self.get(keyword) or "").strip().upper()

    def get_term(self, keyword: str, *terms: str) -> str:
        """Returns the value, which must be one of `terms`, or "" if there is none."""
        if (text := self.get_text(keyword)) and text not in terms:
            raise MalformedAttributeError(keyword, " or ".join(terms), text)
        return text

    def get_numbers(self, keyword: str) -> list[float]:
        """Returns the attribute's values, which must be finite numbers."""
        if (value := self.get(keyword)) is None:
            return []
        items = value if isinstance(value, list | MultiValue) else [value]
        with contextlib.suppress(TypeError, ValueError):
            numbers = [
                float(item.replace(",", ".") if _DECIMAL_COMMA.fullmatch(str(item)) else item)
                for item in items
            ]
            if all(map(math.isfinite, numbers)):
                return numbers
        raise MalformedAttributeError(keyword, "numeric", "\\".join(map(str, items)))

    def get_number(self, keyword: str) -> float | None:
        """Returns the attribute's first value."""
        return next(iter(self.get_numbers(keyword)), None)

    def get_positive_number(self, keyword: str) -> float | None:
        """Returns the first value, or None for 0, which files often write for unknown."""
        if (number := self.get_number(keyword)) and number < 0:
            raise MalformedAttributeError(keyword, "positive", number)
        return number or None

    def get_positive_pair(self, keyword: str) -> tuple[float, float] | None:
        """Returns the values for rows and columns. A single value applies to both."""
        if not any(numbers := self.get_numbers(keyword)):
            return None
        if len(numbers) > 2 or min(numbers) <= 0:
            text = "\\".join(f"{number:g}" for number in numbers)
            raise MalformedAttributeError(keyword, "two positive numbers", text)
        return numbers[0], numbers[-1]


def list_frame_attributes(dataset: Dataset, frame_count: int) -> list[Attributes]:
    """Lists each frame's attributes. Frames without per-frame groups use one object."""
    shared = (*_list_macro_items(dataset.get("SharedFunctionalGroupsSequence") or []), dataset)
    groups = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[:frame_count]
    per_frame = [Attributes(*_list_macro_items([group]), *shared) for group in groups]
    return per_frame + [per_frame[-1] if per_frame else Attributes(*shared)] * (
        frame_count - len(per_frame)
    )
