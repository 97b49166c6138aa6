"""Which value a setting has when a flag, a case table and a reviewer have each supplied one."""

import dataclasses
from typing import Literal

from thv_jax.results.case import Case
from thv_jax.results.case_fields import (
    get_group,
)
from thv_jax.results.jobs import Job
from thv_jax.results.record import CaseMetadata, Source, compute_digest

# What a command requests for a setting. An omitted flag makes no request.
_Request = Literal["new value", "repeated value", "empty cell", "missing column"]
# For each request, the sources whose value it replaces. A value is repeated if it equals the last
# one that a flag or a cell gave. Within one command, a cell takes priority over a flag.
_PRECEDENCE: dict[_Request, set[Source]] = {
    "new value": {"header", "flag", "sheet", "flag or sheet", "reviewer"},
    "repeated value": {"header", "flag", "sheet", "flag or sheet"},
    "empty cell": {"sheet", "flag or sheet"},
    "missing column": {"sheet"},
}


@dataclasses.dataclass(frozen=True)
class ResolvedSettings:
    """The `case`, `sources` and `told` fields of `CaseMetadata` after a command."""

    case: Case
    sources: dict[str, Source]
    supplied_digests: dict[str, str]


def resolve_settings(job: Job, stored_case: Case, old: CaseMetadata | None) -> ResolvedSettings:
    """Applies the flags and cells of `job` to `stored_case`, the renumbered case of `old`."""
    values, supplied = stored_case.get_set_fields(), job.case.get_set_fields()
    sources = dict(old.sources) if old else {}
    old_digests = old.told if old else {}
    # A file of contours is the same under any path.
    digests = {name: compute_digest(getattr(v, "drawings", v)) for name, v in supplied.items()}
    retained_digests = dict(old_digests)
    for group in dict.fromkeys(
        map(get_group, [*supplied, *(old_digests if job.case_table_path else ())])
    ):
        fields = [name for name in group if name in supplied]
        request: _Request
        if fields:
            is_repeated = all(digests.get(name) == old_digests.get(name) for name in group)
            request = "repeated value" if is_repeated else "new value"
        else:
            request = "missing column" if job.case_table_fields.isdisjoint(group) else "empty cell"
        current_sources = {sources.get(name, "header") for name in group} - {"header"} or {"header"}
        is_replaced = current_sources <= _PRECEDENCE[request]
        for name in group:
            if is_replaced:
                sources.pop(name, None)
                if name in supplied:
                    sources[name] = "sheet" if name in job.cell_fields else "flag"
            # The stored contours are the file's, merged with the reviewer's drawings since then.
            if is_replaced and (name, request) != ("contours", "repeated value"):
                values[name] = supplied.get(name)
            if is_replaced or fields:
                retained_digests.pop(name, None)
        if request == "new value":  # also clears overriding fields, such as `calibration_lines`
            values = (
                Case(**{name: supplied[name] for name in fields})
                .merge_defaults(Case(**values))
                .get_set_fields()
            )
    case = Case(**values)
    return ResolvedSettings(case, sources, retained_digests | digests)
