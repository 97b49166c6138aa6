"""Publishes output files through a staging directory, and never overwrites a user's file."""

import contextlib
import functools
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from thv_jax.errors import UserError
from thv_jax.io.files import compute_file_digest, get_output_manifest_path, read_json, write_json

_STAGING_PREFIX = ".thv-partial-"


def is_file_in(directory: Path, name: str) -> bool:
    return (
        (directory / name).is_file()
        and not Path(name).is_absolute()
        and ".." not in Path(name).parts
    )


def list_files(directory: Path) -> list[str]:
    return [
        p.relative_to(directory).as_posix() for p in sorted(directory.rglob("*")) if p.is_file()
    ]


@functools.lru_cache(maxsize=16)  # avoids one directory search for each case of a large cohort
def _remove_abandoned_staging(parent: Path) -> None:
    """Removes the staging directories of killed commands, which are those whose lock is free."""
    for files in parent.glob(f"{_STAGING_PREFIX}*/files"):
        with contextlib.suppress(OSError), filelock.FileLock(files.with_name("lock"), timeout=0):
            shutil.rmtree(files.parent)


def generate_numbered_names(name: str) -> Iterator[str]:
    """`name`, `name_2`, `name_3` and so on."""
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))


def create_lock(output_directory: Path, key: str, wait: bool = True) -> filelock.BaseFileLock:
    """The file lock for `key`. If `wait` is false, acquiring a held lock raises Timeout."""
    name = hashlib.sha256(os.fsencode(key.casefold())).hexdigest()[:16]
    return filelock.FileLock(output_directory / ".thv-locks" / name, timeout=-1 if wait else 0)


@contextlib.contextmanager
def create_staging_directory(destination: Path) -> Iterator[Path]:
    """Yields an empty temporary directory on the file system of `destination`."""
    if destination.exists() and not destination.is_dir():
        raise UserError(f"{destination} is a file. Choose a folder for the results.")
    existing = next(p for p in (destination, *destination.absolute().parents) if p.is_dir())
    _remove_abandoned_staging(existing.absolute())
    with (
        # Once it is unlocked, another process may be removing it too.
        tempfile.TemporaryDirectory(
            prefix=_STAGING_PREFIX, dir=existing, ignore_cleanup_errors=True
        ) as temporary_directory,
        filelock.FileLock(Path(temporary_directory) / "lock"),
    ):
        staging = Path(temporary_directory) / "files"
        staging.mkdir()
        try:
            yield staging
        except OSError as error:
            error.filename = error.filename or str(destination)  # a full disk names no file
            raise


@contextlib.contextmanager
def publish_outputs(directory: Path, command: str) -> Iterator[Path]:
    """Yields a staging directory, whose files move into `directory` if the block succeeds.

    Each `command` has an output manifest of the files that it wrote. A rerun removes only those,
    so none becomes stale. It raises before replacing a file that is not in the manifest or has
    been modified since, such as a corrected mask.
    """
    with create_staging_directory(directory) as staging:
        yield staging
        directory.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(directory / ".thv.lock"):  # a sweep's workers share their report
            _publish(staging, directory, command)


def make_conflict_error(path: Path, is_generated: bool) -> UserError:
    """The error for a file at `path` that must not be overwritten."""
    cause = "was edited after it was written" if is_generated else "is not from this command"
    return UserError(f"{path} {cause}. Move it away, or choose another --out.")


def _publish(staging: Path, directory: Path, command: str) -> None:
    manifest_path, staged_names = get_output_manifest_path(directory, command), list_files(staging)
    output_manifest = read_json(manifest_path) if manifest_path.exists() else {}
    new_digests = {name: [compute_file_digest(staging / name)] for name in staged_names}
    current_digests = {
        name: compute_file_digest(directory / name)
        for name in {*output_manifest, *new_digests}
        if is_file_in(directory, name)
    }
    owned_names = {
        name
        for name, digest in current_digests.items()
        if digest in output_manifest.get(name, []) + new_digests.get(name, [])
    }
    if conflicts := sorted(new_digests.keys() & current_digests.keys() - owned_names):
        raise make_conflict_error(
            directory / conflicts[0], is_generated=conflicts[0] in output_manifest
        )
    # The manifest lists both the old and the new files during the move, in case it is interrupted.
    write_json(
        manifest_path,
        {
            n: output_manifest.get(n, []) + new_digests.get(n, [])
            for n in owned_names | new_digests.keys()
        },
    )
    for name in owned_names - new_digests.keys():
        (directory / name).unlink()
    for name in staged_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging / name, directory / name)
    write_json(manifest_path, new_digests)
