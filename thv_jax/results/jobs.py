"""Creates one job for each sequence in a command's inputs or case table."""

import collections
import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.io.inputs import BadInputError, find_sequences, strip_known_suffix
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import ImageSequence
from thv_jax.results.case import Case
from thv_jax.results.case_table import CaseRow, read_cases
from thv_jax.results.publishing import generate_numbered_names
from thv_jax.results.record import to_stored_path


@dataclasses.dataclass(frozen=True)
class Job:
    """A sequence to segment, or the reason why an input cannot be."""

    path: Path
    sequence: ImageSequence | None = None
    case: Case = dataclasses.field(default_factory=Case)
    error: str = ""
    name: str = ""
    owns_name: bool = False  # the user chose the name, so results must use that directory
    case_table_path: str = ""
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    cell_fields: frozenset[str] = frozenset()  # fields of `case` from the case table
    case_table_fields: frozenset[str] = (
        frozenset()
    )  # the fields that the case table has a column for
    contours_path: Path | None = None  # as the case table gives it


def _validate_shared_settings(shared: Case, jobs: Sequence[Job]) -> None:
    """Raises if a setting that applies to one sequence was given for several."""
    if values := shared.get_values("per_sequence"):
        raise UserError(
            f"--{min(values)} belongs to one sequence, but there are several. Give that one "
            "alone, or give each its own row in --cases."
        )
    sizes_without_spacing = {
        job.sequence.shape
        for job in jobs
        if job.sequence and not job.case.merge_defaults(shared).spacing_mm
        if not (job.case.calibrate or job.sequence.header.spacing_mm)
    }
    if shared.calibrate and len(sizes_without_spacing) > 1:
        raise UserError(
            "--calibrate's points belong to one picture, but the inputs differ in size. Give each "
            "its own row in --cases."
        )


def _add_shared_settings(jobs: list[Job], shared: Case) -> list[Job]:
    """Adds the settings that all jobs share. Per-job settings take priority.

    A spacing overrides a header only if it was given for that input alone, or in its own row.
    """
    if len(jobs) == 1 and not jobs[0].case_table_path:
        return [dataclasses.replace(jobs[0], case=jobs[0].case.merge_defaults(shared))]
    if sum(bool(job.sequence) for job in jobs) > 1:
        _validate_shared_settings(shared, jobs)

    def add_to_job(job: Job) -> Job:
        job_case = job.case
        # A shared spacing is used only where the header has none.
        inherited = job_case.merge_defaults(shared).replace(
            **dict.fromkeys(job_case.get_set_fields())
        )
        try:
            case = (
                job_case.merge_defaults(inherited.resolve_shared_spacing(job.sequence))
                if job.sequence
                else job_case
            )
        except UserError as error:
            return dataclasses.replace(job, error=str(error))
        return dataclasses.replace(job, case=case)

    return list(map(add_to_job, jobs))


def _find_jobs(inputs: Sequence[Path], modality: Modality) -> list[Job]:
    return [
        Job(item.path, error=str(item)) if isinstance(item, BadInputError) else Job(item.path, item)
        for item in find_sequences(inputs, modality)
    ]


def make_unique_names(inputs: Sequence[Path]) -> list[str]:
    """A name for each input. Duplicates get a directory prefix, as in patient1_IM0001."""
    paths = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100
    parents = collections.defaultdict(list)
    for path in paths:
        parents[strip_known_suffix(path).casefold()].append(path.parts[:-1])
    depths = {name: len(os.path.commonprefix(parts)) for name, parts in parents.items()}  # noqa: RUF071
    names = [
        "_".join((*p.parts[depths[strip_known_suffix(p).casefold()] : -1], strip_known_suffix(p)))
        for p in paths
    ]
    return [re.sub(r"[/\\:]+", "", name).lstrip(".") or "input" for name in names]


def _assign_names(jobs: list[Job]) -> list[Job]:
    """The jobs with distinct names, which depend on nothing but this list."""
    unnamed = [job for job in jobs if not job.name]
    # An unreadable input does not change the name of a readable one.
    default_names = {
        id(job): name
        for group in ([j for j in unnamed if j.sequence], [j for j in unnamed if not j.sequence])
        for job, name in zip(group, make_unique_names([job.path for job in group]), strict=True)
    }
    used_names, names = {job.name.casefold() for job in jobs if job.owns_name}, {}
    for job in sorted(jobs, key=lambda job: not job.sequence):
        candidates = generate_numbered_names(job.name or default_names[id(job)])
        unique_name = (
            job.name
            if job.owns_name
            else next(n for n in candidates if n.casefold() not in used_names)
        )
        used_names.add(unique_name.casefold())
        names[id(job)] = unique_name
    return [dataclasses.replace(j, name=names[id(j)], owns_name=bool(j.name)) for j in jobs]


def create_input_jobs(inputs: Sequence[Path], modality: Modality, shared: Case) -> list[Job]:
    """A job for every sequence in some files and directories."""
    return _assign_names(_add_shared_settings(_find_jobs(inputs, modality), shared))


def _create_row_jobs(row: CaseRow, modality: Modality) -> list[Job]:
    if row.error:
        return [Job(row.input, error=row.error, name=row.name)]
    try:
        jobs = _add_shared_settings(_find_jobs([row.input], modality), row.case)
    except UserError as error:
        jobs = [Job(row.input, error=f"{row.input}: {error}")]
    if len(jobs) == 1 or not row.name:
        return [dataclasses.replace(job, name=row.name, owns_name=bool(row.name)) for job in jobs]
    return [dataclasses.replace(job, name=f"{row.name}_{job.name}") for job in _assign_names(jobs)]


def create_table_jobs(table_path: Path, modality: Modality, shared: Case) -> list[Job]:
    """A job for each row or, if a row names a study directory, for each sequence in it."""
    jobs = [
        dataclasses.replace(
            job,
            case_table_path=to_stored_path(table_path),
            columns=row.columns,
            cell_fields=frozenset(row.case.get_set_fields()),
            case_table_fields=row.sheet_fields,
            contours_path=row.contours_path,
        )
        for row in read_cases(table_path)
        for job in _create_row_jobs(row, modality)
    ]
    return _assign_names(_add_shared_settings(jobs, shared))
