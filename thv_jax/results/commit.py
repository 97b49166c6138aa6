"""Commits a new version of a case directory, and archives the version that it replaces.

New result files are staged elsewhere and enter the case directory in one rename, as
`pending-commit/`. From there they move to their final paths, case.json last. If the process is
killed meanwhile, the next one to lock the case completes the moves.
"""

import contextlib
import dataclasses
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.io.files import compute_file_digest, get_output_manifest_path, read_json, write_json
from thv_jax.results.publishing import (
    create_lock,
    create_staging_directory,
    generate_numbered_names,
    is_file_in,
    list_files,
    make_conflict_error,
)
from thv_jax.results.record import FILE_NAME, CaseMetadata, Outputs, read_record, write_metadata

ARCHIVE_DIRECTORY = "earlier"
PENDING_DIRECTORY = "pending-commit"
_OBSOLETE_LIST = "obsolete.json"  # in the pending directory
# The outputs that a new version may lack, for a directory whose list of outputs is lost.
_OPTIONAL_OUTPUTS = ("masks/", "probabilities/", "unedited/", "rulers.csv")


@contextlib.contextmanager
def lock_case(directory: Path, timeout_s: float = -1) -> Iterator[None]:
    """Must be held from reading a case's metadata until committing its next version."""
    with create_lock(directory.parent, f"{directory.name}/{FILE_NAME}").acquire(timeout_s):
        _complete_commit(directory)
        yield


def recover_case(directory: Path) -> None:
    """Completes an interrupted commit. Without one, it needs no write permission."""
    if (directory / PENDING_DIRECTORY).exists():
        with lock_case(directory):
            pass


def _read_legacy_outputs(directory: Path) -> Outputs:
    """The outputs of release 0.4.0 or before, which listed them in a hidden file."""
    summary_path = directory / "summary.json"
    manifest_path = get_output_manifest_path(directory, "segment")
    if not summary_path.exists():
        return Outputs(directory.name, -1, {})
    summary = read_json(summary_path)
    name, revision = summary.get("name", directory.name), summary.get("review", {}).get("revision")
    digests = read_json(manifest_path) if manifest_path.exists() else None
    if digests and any(len(choices) > 1 for choices in digests.values()):  # it was interrupted
        return Outputs(name, -1, None)
    return Outputs(name, revision or 0, digests and {k: v[0] for k, v in digests.items()})


def _get_outputs(directory: Path, metadata: CaseMetadata | None) -> Outputs:
    return metadata.outputs if metadata and metadata.outputs else _read_legacy_outputs(directory)


def is_stale(directory: Path, metadata: CaseMetadata) -> bool:
    """Whether the result files show another revision or name than `metadata`."""
    outputs = _get_outputs(directory, metadata)
    is_current = (outputs.name, outputs.revision) == (
        _get_name(directory),
        metadata.review.revision,
    )
    return not is_current or (directory / PENDING_DIRECTORY).exists()


def is_intact(directory: Path, metadata: CaseMetadata) -> bool:
    """Whether every result file is as it was committed."""
    digests = _get_outputs(directory, metadata).digests
    return bool(digests) and _hash_files(directory, digests or ()) == digests


def _get_name(directory: Path) -> str:
    return directory.absolute().name.encode(errors="replace").decode()


def _hash_files(directory: Path, names: Collection[str]) -> dict[str, str]:
    return {
        name: compute_file_digest(directory / name) for name in names if is_file_in(directory, name)
    }


def commit_case(directory: Path, metadata: CaseMetadata, staging: Path | None = None) -> None:
    """Makes `metadata` the case's current version, with the result files in `staging` if given.

    The caller holds `lock_case`. Without `staging`, the result files stay as they are.
    """
    old = read_record(directory)
    if staging is None:
        if old and old.review.signed and not metadata.review.signed:
            _archive_version(directory, old)
        write_metadata(
            directory, dataclasses.replace(metadata, outputs=old.outputs if old else None)
        )
        return
    new_digests = _hash_files(staging, list_files(staging))
    old_digests = _get_outputs(directory, old).digests
    if old_digests is None:
        optional = (name for name in list_files(directory) if name.startswith(_OPTIONAL_OUTPUTS))
        obsolete = set(optional) - new_digests.keys()
    else:
        obsolete = _find_obsolete_files(directory, old_digests, new_digests)
    if old_digests is None or (old_digests and _must_archive(directory, old, metadata)):
        _archive_version(directory, old)
    elif old and obsolete:
        _archive_files(directory, obsolete, f"{_format_version_name(old)}-removed")
    outputs = Outputs(_get_name(directory), metadata.review.revision, new_digests)
    write_metadata(staging, dataclasses.replace(metadata, outputs=outputs))
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        staging.replace(directory)
        return
    write_json(staging / _OBSOLETE_LIST, {"files": sorted(obsolete)})
    staging.replace(directory / PENDING_DIRECTORY)
    _complete_commit(directory)


def _find_obsolete_files(
    directory: Path, old_digests: dict[str, str], new_digests: dict[str, str]
) -> set[str]:
    """The old outputs that the new version lacks. Raises if it would overwrite a user's file."""
    current_digests = _hash_files(directory, old_digests | new_digests)
    owned_names = {
        name
        for name, digest in current_digests.items()
        if digest in (old_digests.get(name), new_digests.get(name))
    }
    if conflicts := sorted(new_digests.keys() & current_digests.keys() - owned_names):
        raise make_conflict_error(
            directory / conflicts[0], is_generated=conflicts[0] in old_digests
        )
    return owned_names - new_digests.keys()


def _must_archive(directory: Path, old: CaseMetadata | None, new: CaseMetadata) -> bool:
    """Whether new files replace a signed result, or one that the log cannot reproduce."""
    if not old or old.traced != new.traced:
        return True
    shows_signature = _get_outputs(directory, old).revision == old.review.revision
    return bool(old.review.signed) and (shows_signature or not new.review.signed)


def _format_version_name(metadata: CaseMetadata) -> str:
    return f"{metadata.input.digest}-{metadata.review.revision}"


def _archive_version(directory: Path, metadata: CaseMetadata | None) -> None:
    """Copies all of a case's files to the archive, unless it has that signed version already."""
    if metadata:
        name = _format_version_name(metadata)
        with contextlib.suppress(UserError):
            archived = read_record(directory / ARCHIVE_DIRECTORY / name)
            if metadata.review.signed and archived and archived.review == metadata.review:
                return
    else:
        name = str(read_json(directory / "summary.json").get("input_id"))[:20]
    excluded = (".", f"{ARCHIVE_DIRECTORY}/")
    _archive_files(
        directory, [n for n in list_files(directory) if not n.startswith(excluded)], name
    )


def _archive_files(directory: Path, file_names: Collection[str], version_name: str) -> None:
    archive = directory / ARCHIVE_DIRECTORY
    with create_staging_directory(directory.parent) as staging:
        for name in file_names:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(directory / name, staging / name)
        archive.mkdir(exist_ok=True)
        candidates = (archive / name for name in generate_numbered_names(version_name))
        staging.replace(next(path for path in candidates if not path.exists()))


def _complete_commit(directory: Path) -> None:
    """Moves any pending files to their final paths. It can be repeated after an interruption."""
    pending = directory / PENDING_DIRECTORY
    if not pending.is_dir():
        return
    if (pending / FILE_NAME).exists():
        for name in read_json(pending / _OBSOLETE_LIST)["files"]:
            if is_file_in(directory, name):
                (directory / name).unlink()
        for name in sorted(list_files(pending), key=lambda name: name == FILE_NAME):
            if name != _OBSOLETE_LIST:
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (pending / name).replace(directory / name)
    get_output_manifest_path(directory, "segment").unlink(missing_ok=True)
    shutil.rmtree(pending)
