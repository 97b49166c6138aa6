"""Finds masks in a directory tree, and pairs two such trees by name."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.io.images.image_files import list_directory
from thv_jax.io.inputs import LABEL_DIRECTORY_NAMES
from thv_jax.io.labels.imagej_rois import ROI_SUFFIXES
from thv_jax.io.labels.reader import LABEL_SUFFIXES, LabelReader

_Key = tuple[str, ...]
LABEL_OFFSET_REMEDY = (
    "Give --label_offset={offset} if so, or --label_offset=0 to pair them by name."
)
_LAST_NUMBER = re.compile(r"(\d+)(?=\D*$)")


@dataclasses.dataclass(frozen=True)
class MaskFile:
    """One frame's mask or probability map."""

    parts: tuple[str, ...]  # its path under the root, without a suffix or a `masks` directory
    path: Path
    frame: int | None = None

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def has_contours(self) -> bool:
        """Whether the file holds ImageJ contours, which have no image size."""
        return self.path.suffix.lower() in ROI_SUFFIXES

    @functools.cached_property
    def key(self) -> _Key:
        """Equal for names that differ only in letter case or leading zeros."""
        return tuple(str(int(part)) if part.isdecimal() else part.casefold() for part in self.parts)


def _list_frame_numbers(path: Path) -> list[int | None]:
    suffix = path.suffix.lower()
    if suffix == ".roi":  # it is paired by its name, whatever position it holds
        return [None]
    return LabelReader(path).frames if suffix in LABEL_SUFFIXES else []


def _walk_masks(path: Path, parts: tuple[str, ...]) -> Iterator[MaskFile]:
    if not path.is_dir():
        for frame in _list_frame_numbers(path):
            prefix = parts if frame and path.stem.casefold() == "roiset" else (*parts, path.stem)
            yield MaskFile((*prefix, f"{frame:04}") if frame else prefix, path, frame)
        return
    entries = list_directory(path)
    # The siblings of a `masks` directory are images, reports and exports.
    if label_directories := [
        e for e in entries if e.is_dir() and e.name.lower() in LABEL_DIRECTORY_NAMES
    ]:
        yield from _walk_masks(label_directories[0], parts)
        return
    for entry in entries:
        yield from _walk_masks(entry, (*parts, entry.name) if entry.is_dir() else parts)


def find_masks(root: Path) -> list[MaskFile]:
    """Lists every mask in a file or under a directory."""
    if not root.exists():
        raise UserError(f"{root} does not exist. Check the path.")
    masks_by_key: dict[_Key, MaskFile] = {}
    for mask in _walk_masks(root, ()):
        if masks_by_key.setdefault(mask.key, mask) is not mask:
            raise UserError(
                f"{masks_by_key[mask.key].path} and {mask.path} have the same name. Remove one."
            )
    if not masks_by_key:
        raise UserError(f"{root} holds no masks. Check the path.")
    return list(masks_by_key.values())


def _shift_number(mask: MaskFile, offset: int) -> MaskFile:
    """Returns `mask` with `offset` added to the last number in its name."""
    name = _LAST_NUMBER.sub(lambda n: f"{int(n[0]) + offset:0{len(n[0])}}", mask.parts[-1])
    return dataclasses.replace(mask, parts=(*mask.parts[:-1], name))


def _is_number_zero(mask: MaskFile) -> bool:
    return bool((number := _LAST_NUMBER.search(mask.parts[-1])) and int(number[0]) == 0)


def _pair_with_offset(
    first: list[MaskFile], second: list[MaskFile], offset: int
) -> dict[MaskFile, MaskFile]:
    originals = {_shift_number(mask, offset) if offset else mask: mask for mask in first}
    return {
        originals[mask]: other for mask, other in pair_masks_by_name([*originals], second).items()
    }


def pair_numbered_masks(
    first: list[MaskFile], second: list[MaskFile], offset: int | None, remedy: str
) -> dict[MaskFile, MaskFile]:
    """Pairs masks by name, after adding `offset` to the last number in each name of `first`.

    If `offset` is None, it rejects a sequence that is 0-based on one side and 1-based on the other,
    since each mask would be paired with its neighbour. `remedy` is formatted with that offset.
    """
    pairs = _pair_with_offset(first, second, offset or 0)
    if offset is not None:
        return pairs
    paired = {*pairs, *pairs.values()}
    for masks, apparent_offset in ((first, 1), (second, -1)):
        if not (zeros := [mask for mask in masks if mask not in paired and _is_number_zero(mask)]):
            continue
        shifted = _pair_with_offset(first, second, apparent_offset)
        # The change in each sequence's number of pairs. A missing first file alone changes none.
        gains = collections.Counter(
            m.key[:-1] for m in (shifted if masks is first else shifted.values())
        )
        gains.subtract(m.key[:-1] for m in (pairs if masks is first else pairs.values()))
        for zero in zeros:
            if gains[zero.key[:-1]] > 0:
                raise UserError(
                    f"The names in {zero.path.parent} count from 0 ({zero.name}), but their "
                    "partners seem to count from 1, an offset of one frame. "
                    + remedy.format(offset=apparent_offset)
                )
    return pairs


def pair_masks_by_name(first: list[MaskFile], second: list[MaskFile]) -> dict[MaskFile, MaskFile]:
    """Maps each mask of `first` to its match in `second`, if it has one.

    Matching masks have equal names. Otherwise one name may be a unique path suffix of the other, as
    `0001` is of `cine/0001`.
    """
    exact = {mask.key: mask for mask in second}
    pairs = {mask: exact.pop(mask.key) for mask in first if mask.key in exact}
    left, right = [mask for mask in first if mask not in pairs], list(exact.values())
    for short, long in ((left, right), (right, left)):
        endings = collections.defaultdict(list)
        for mask in long:
            for start in range(1, len(mask.key)):
                endings[mask.key[start:]].append(mask)
        for mask in short:
            if len(partners := endings.get(mask.key, [])) == 1:
                first_mask, second_mask = (
                    (mask, partners[0]) if short is left else (partners[0], mask)
                )
                pairs.setdefault(first_mask, second_mask)
    return {mask: pairs[mask] for mask in first if mask in pairs}
