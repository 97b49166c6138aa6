"""A directory that has a run or a model for each label class, in a subdirectory of that name.

Without classes, these functions return one class with an empty name. `directory / name` is then the
directory itself, so callers need no special case.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.io.files import read_json, write_json
from thv_jax.models.store import BUNDLED_MODELS

_CLASS_INDEX_FILE = "classes.json"


def write_class_names(directory: Path, names: Iterable[str]) -> None:
    if names := list(filter(None, names)):
        directory.mkdir(parents=True, exist_ok=True)
        write_json(directory / _CLASS_INDEX_FILE, {"classes": names})


def read_class_names(directory: str | Path) -> list[str]:
    index_path = Path(directory).expanduser() / _CLASS_INDEX_FILE
    if directory in BUNDLED_MODELS or not index_path.is_file():
        return [""]
    names = read_json(index_path).get("classes")
    if not (names and all(Path(str(name)).name == name != ".." for name in names)):
        raise UserError(f"{index_path} is damaged. Restore it from a copy.")
    return list(names)


def group_models_by_class(directories: Sequence[str | Path]) -> dict[str, list[str | Path]]:
    """Returns each class's models in `directories`, which must all have the same classes."""
    names = read_class_names(directories[0])
    for directory in directories[1:]:
        if set(read_class_names(directory)) != set(names):
            raise UserError(
                f"{directories[0]} and {directory} have different classes. Give one of them."
            )
    return {
        name: [Path(directory, name) if name else directory for directory in directories]
        for name in names
    }
