"""Parses a case's settings from the text of a flag or a cell. It does not load NumPy."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any

from thv_jax.io.limits import MAX_SPACING_MM

_BOOLEANS = {
    **dict.fromkeys(("yes", "y", "true", "1"), True),
    **dict.fromkeys(("no", "n", "false", "0"), False),
}


@dataclasses.dataclass(frozen=True)
class Setting:
    """Parses one field of a `Case` from text, or raises ValueError."""

    read: Callable[[str], Any]
    accept: Callable[[Any], bool]
    expected: str

    def __call__(self, text: str) -> Any:
        try:
            if self.accept(value := self.read(text.strip().casefold())):
                return value
        except ValueError, OverflowError:
            pass
        raise ValueError(f"{text!r} is not {self.expected}")


def parse_number(text: str) -> float:
    number = float(text.removesuffix("mm").replace(",", "."))
    if not math.isfinite(number):
        raise ValueError(text)
    return number


def make_numbers_parser(count: int) -> Callable[[str], tuple[float, ...]]:
    """A parser of `count` numbers. If commas would make more than that, they are decimal commas."""

    def parse_numbers(text: str) -> tuple[float, ...]:
        for separators in (r"[\s;:,()\[\]]+", r"[\s;:()\[\]]+"):
            tokens = re.split(separators, text.removesuffix("mm"))
            if len(tokens := list(filter(None, tokens))) == count:
                return tuple(map(parse_number, tokens))
        raise ValueError(text)

    return parse_numbers


def _parse_integer(text: str) -> int:
    if not parse_number(text).is_integer():
        raise ValueError(text)
    return int(parse_number(text))


def _parse_range(text: str) -> tuple[int, int]:
    # A spreadsheet takes 3:10 for a time, and saves it as 03:10:00.
    match = re.fullmatch(r"(\d+)\s*(?:[:\-–,; ]|\.\.|to)\s*(\d+)(?::00)?", text)
    if not match:
        raise ValueError(text)
    return int(match[1]), int(match[2])


def are_two_points(values: tuple[float, ...]) -> bool:
    """Whether the first two pairs of numbers differ."""
    return values[:2] != values[2:4]


_MILLIMETRES = Setting(
    parse_number,
    lambda mm: 0 < mm <= MAX_SPACING_MM,
    f"millimetres above 0 and up to {MAX_SPACING_MM}",
)
TYPED_LENGTH = Setting(parse_number, lambda length: length > 0, "a length above 0")
SETTINGS = {
    "spacing_mm": _MILLIMETRES,
    "calibrate": Setting(
        make_numbers_parser(5),
        lambda v: are_two_points(v) and v[4] > 0,
        "two different points and a length",
    ),
    "frame_spacing_mm": _MILLIMETRES,
    "frame_spacing_per": Setting(str, lambda unit: unit in ("file", "number"), "file or number"),
    "frame_range": Setting(_parse_range, lambda r: 1 <= r[0] <= r[1], "FIRST:LAST, counted from 1"),
}
FRAME_NUMBER = Setting(_parse_integer, lambda number: number > 0, "a frame, counted from 1")
YES_OR_NO = Setting(_BOOLEANS.get, lambda value: value is not None, "yes or no")
