"""Reads and writes traces.zip, which stores predictions so that they can be measured again."""

import functools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from thv_jax.errors import UserError
from thv_jax.io.frame_store import FrameStore, encode_array
from thv_jax.results.serialisation import decode_value, encode_value
from thv_jax.results.traces import Provenance, SequencePredictions

FILE_NAME = "traces.zip"
FORMAT_VERSION = 1
_VERSION, _PROVENANCE, _FRAMES = "format_version", "origin.msgpack", "frames.msgpack"
_ENCODE_HOOK = functools.partial(encode_value, encode_array=encode_array)


def save_predictions(predictions: SequencePredictions[Any], path: Path, label: str) -> None:
    """Writes a ZIP archive of data and no code. Equal predictions give equal bytes.

    `label` identifies their inputs, so that `has_predictions` can detect stale predictions.
    """
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = label.encode()
        archive.writestr(zipfile.ZipInfo(_VERSION), str(FORMAT_VERSION))
        for name, value in ((_PROVENANCE, predictions.provenance), (_FRAMES, predictions.frames)):
            archive.writestr(
                zipfile.ZipInfo(name), msgspec.msgpack.encode(value, enc_hook=_ENCODE_HOOK)
            )
        for kind, index in predictions.store.list_entries():
            archive.writestr(
                zipfile.ZipInfo(f"{kind}/{index}"), predictions.store.get_bytes(kind, index)
            )


def has_predictions(directory: Path, label: str) -> bool:
    """Whether a result holds the predictions that were saved with this label."""
    try:
        with zipfile.ZipFile(directory / FILE_NAME) as archive:
            return archive.comment == label.encode()
    except FileNotFoundError, zipfile.BadZipFile:
        return False


def load_predictions(
    path: Path, frame_type: Callable[[Provenance], Any], store: FrameStore
) -> SequencePredictions[Any]:
    """Reads what `save_predictions` wrote. `frame_type` returns the per-frame dataclass."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (version := int(archive.read(_VERSION))) > FORMAT_VERSION:
                raise UserError(f"{path} has format {version}, which is unknown. Upgrade thv-jax.")
            provenance = msgspec.msgpack.decode(
                archive.read(_PROVENANCE), type=Provenance, dec_hook=decode_value
            )
            frames_type = tuple.__class_getitem__((frame_type(provenance) | None, ...))
            frames = msgspec.msgpack.decode(
                archive.read(_FRAMES), type=frames_type, dec_hook=decode_value
            )
            for name in archive.namelist():
                kind, _, index = name.rpartition("/")
                if kind:
                    store.put_bytes(kind, int(index), archive.read(name))
    except (zipfile.BadZipFile, KeyError, ValueError, msgspec.MsgspecError) as error:
        raise UserError(f"{path} is damaged ({error}). Segment the case again.") from error
    return SequencePredictions(provenance, frames, store)
