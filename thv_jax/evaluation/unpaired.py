"""Reports the frames that were omitted because they have no matching file."""

import logging
from collections.abc import Mapping

from thv_jax.errors import format_name_list

_log = logging.getLogger(__name__)


def report_unpaired(groups: Mapping[str, list[str]]) -> list[str]:
    """Logs the first few names of each group, and returns a paragraph for each with all of them.

    A group's key describes its frames, as in "labels without prediction".
    """
    groups = {description: names for description, names in groups.items() if names}
    for description, names in groups.items():
        _log.warning("%d %s: %s", len(names), description, format_name_list(names))
    return [
        f"{len(names)} {description}, left out: {', '.join(names)}."
        for description, names in groups.items()
    ]
