"""`UserError`, which the command line prints without a traceback, and helpers to build one."""

from collections.abc import Sequence

_MAX_LISTED_NAMES = 5
# Substrings of the out-of-memory errors of JAX, OpenCV, the codecs and Python's threads.
_OUT_OF_MEMORY_MESSAGES = (
    "resource_exhausted",
    "out of memory",
    "insufficient memory",
    "bad_alloc",
    "not enough memory",
    "can't start new thread",
)


class UserError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the remedy."""


def format_name_list(names: Sequence[str]) -> str:
    """Joins the first few names for a message, followed by the count of the rest."""
    listed, omitted_count = ", ".join(names[:_MAX_LISTED_NAMES]), len(names) - _MAX_LISTED_NAMES
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def convert_to_user_error(error: UserError | OSError) -> UserError:
    """Converts a file-system error, such as a full disk, to a `UserError`."""
    if isinstance(error, UserError):
        return error
    prefix = f"{error.filename}: " if error.filename else ""
    return UserError(
        f"{prefix}{error.strerror or error}. Check the path, its permissions and the free space."
    )


def explain_error(error: Exception) -> UserError | None:
    """Returns the error as a `UserError`, or None if it is a bug in this program."""
    if isinstance(error, UserError | OSError):
        return convert_to_user_error(error)
    if isinstance(error, MemoryError) or any(
        text in str(error).lower() for text in _OUT_OF_MEMORY_MESSAGES
    ):
        return UserError(
            "There is not enough memory. Close other programs, ask for more memory, or use smaller "
            "images."
        )
    return None
