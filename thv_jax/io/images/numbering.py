"""Groups files into acquisitions by name, and parses each file's frame number."""

import collections
import filecmp
import itertools
import logging
import re
import statistics
from collections.abc import Hashable, Sequence
from pathlib import Path

# The (file index, frame number in the file's name) of each frame.
Acquisition = list[tuple[int, int]]

# A number with a unit is a time or a position, and so is one as long as a Unix time.
_NUMBER_WITH_UNIT = r"(?<!\d)0*{}[ _]?(ms|s|sec|us|[uµμ]m|mm)(?![a-z])"
_MIN_TIMESTAMP = 10**8

_log = logging.getLogger(__name__)


def _list_original_names(copy: str) -> list[str]:
    """Lists candidate original names: `021` for `021 (1)`, `021_dup` or `Copy of 021`."""
    separators = [match.start() for match in re.finditer(r"[ _(-]", copy)]
    return [copy[:offset] for offset in separators] + [copy[offset + 1 :] for offset in separators]


def drop_copies(files: list[Path]) -> list[Path]:
    """Removes each copy, such as `021 (1).png`, that has the same bytes as its original."""
    by_name = {(file.stem.casefold(), file.suffix.casefold()): file for file in files}

    def is_copy(file: Path) -> bool:
        names = (
            (stem, file.suffix.casefold()) for stem in _list_original_names(file.stem.casefold())
        )
        return any(filecmp.cmp(by_name[name], file, False) for name in names if name in by_name)

    originals = [file for file in files if not is_copy(file)]
    if len(originals) < len(files):
        _log.info(
            "Skipped: %d copies of frames in %s.", len(files) - len(originals), files[0].parent
        )
    return originals


def _split_by_numbers(numbers: dict[int, tuple[int, ...]]) -> list[Acquisition]:
    """Splits files whose names differ only in their numbers into acquisitions.

    The frame number is the last one that varies while the others are constant, as in `run2_f014`.
    """
    rows = list(numbers.values())
    for column in reversed(range(len(rows[0]))):
        acquisitions: dict[tuple[int, ...], Acquisition] = collections.defaultdict(list)
        for index, row in numbers.items():
            acquisitions[row[:column] + row[column + 1 :]].append((index, row[column]))
        if len(acquisitions) < len(set(rows)):
            return [
                part for acquisition in acquisitions.values() for part in _split_ties(acquisition)
            ]
    # In `f014_467ms`, a second number rises with the frame's.
    for column in range(len(rows[0])):
        ordered = sorted(numbers, key=lambda index: numbers[index][column])
        if len(rows) > 2 and all(
            numbers[b][column] > numbers[a][column]
            and numbers[b][column + 1 :] > numbers[a][column + 1 :]
            and numbers[b][:column] == numbers[a][:column]
            for a, b in itertools.pairwise(ordered)
        ):
            return [[(index, numbers[index][column]) for index in ordered]]
    return [[(index, 0)] for index in numbers]


def _split_ties(acquisition: Acquisition) -> list[Acquisition]:
    """Puts files with equal numbers, such as `7.png` and `007.png`, in separate acquisitions."""
    parts: dict[int, Acquisition] = collections.defaultdict(list)
    occurrences: collections.Counter[int] = collections.Counter()
    for index, number in sorted(acquisition, key=lambda entry: entry[1]):
        parts[occurrences[number]].append((index, number))
        occurrences[number] += 1
    return list(parts.values())


def group_into_acquisitions(names: Sequence[str], kinds: Sequence[Hashable]) -> list[Acquisition]:
    """Groups files that have the same name pattern and kind, such as an image size."""
    groups: dict[Hashable, dict[int, tuple[int, ...]]] = collections.defaultdict(dict)
    for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        parts = re.split(r"(\d+)", name.casefold())
        groups[kind, *parts[::2]][index] = tuple(map(int, parts[1::2]))
    return sorted(
        acquisition for group in groups.values() for acquisition in _split_by_numbers(group)
    )


def convert_to_frame_numbers(acquisition: Acquisition, names: Sequence[str]) -> Acquisition:
    """Replaces times or positions in names, such as `467ms` or `200um`, with frame numbers.

    Their median step is one frame, so a longer step is still a gap.
    """
    has_units = all(
        number >= _MIN_TIMESTAMP
        or re.search(_NUMBER_WITH_UNIT.format(number), names[index].casefold())
        for index, number in acquisition
    )
    if not has_units or len(acquisition) < 2:
        return acquisition
    steps = [current - previous for (_, previous), (_, current) in itertools.pairwise(acquisition)]
    median_step = statistics.median_low(steps)
    numbers = itertools.accumulate((max(round(step / median_step), 1) for step in steps), initial=0)
    return [(index, number) for (index, _), number in zip(acquisition, numbers, strict=True)]


def compute_frame_positions(acquisitions: list[Acquisition]) -> tuple[float, ...] | None:
    """Returns each frame's number relative to its acquisition's first, or None if no gaps."""
    if all(
        acquisition[-1][1] - acquisition[0][1] == len(acquisition) - 1
        for acquisition in acquisitions
    ):
        return None
    return tuple(
        float(number - acquisition[0][1])
        for acquisition in acquisitions
        for _, number in acquisition
    )


def compute_start_indices(acquisitions: list[Acquisition]) -> tuple[int, ...]:
    """Returns the index of each acquisition's first frame in the concatenated sequence."""
    return tuple(
        itertools.accumulate((len(acquisition) for acquisition in acquisitions[:-1]), initial=0)
    )
