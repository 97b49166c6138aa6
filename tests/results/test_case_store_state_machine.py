"""Random sequences of commands, edits and kills, checked against a model of the case store."""

import contextlib
import dataclasses
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.helpers import read_csv
from tests.results.threshold_task import (
    FRAME_COUNT,
    assert_files_match_record,
    assert_list_matches_table,
    kill_after,
    make_model,
    write_cine,
)
from tests.viewer.drivers import Client
from thv_jax.io.files import compute_file_digest
from thv_jax.results.commit import PENDING_DIRECTORY
from thv_jax.results.record import read_record
from thv_jax.viewer.report.stored_result import flush_edits
from thv_jax.workflows.segment import Options, segment, segment_cases

INPUT_COUNT = 2
input_indices = st.integers(0, INPUT_COUNT - 1)
kill_points = st.none() | st.integers(0, 16)
spacings_mm = st.sampled_from([None, 0.2, 0.3])


@dataclasses.dataclass
class ExpectedCase:
    path: Path
    digest: str
    ruler_count: int = 0
    excluded: frozenset = frozenset()
    undo_stack: list = dataclasses.field(default_factory=list)
    signatures: list = dataclasses.field(default_factory=list)  # the records as they were signed
    log: tuple = ()


def read_committed_metadata(directory):
    """The record, including one that a kill has left pending."""
    return read_record(directory / PENDING_DIRECTORY) or read_record(directory)


class CaseStoreMachine(RuleBasedStateMachine):
    @initialize()
    def segment_inputs(self):
        self.exit_stack = contextlib.ExitStack()
        self.root = Path(self.exit_stack.enter_context(tempfile.TemporaryDirectory()))
        # With one thread, the same kill point is always the same rename.
        self.exit_stack.enter_context(mock.patch("thv_jax.workflows.segment._WORKER_COUNT", 1))
        self.out, self.model, self.counter = self.root / "out", make_model(), 0
        paths = [write_cine(self.root / f"disc{n}/IM0001", n) for n in range(INPUT_COUNT)]
        self.cases = [ExpectedCase(path, compute_file_digest(path)) for path in paths]
        for path in paths:
            segment([path], self.model, self.out)

    def teardown(self):
        if hasattr(self, "exit_stack"):
            self.exit_stack.close()

    def find_directory(self, case):
        directories = (path.parent for path in self.out.glob("[!.]*/case.json"))
        (directory,) = (d for d in directories if read_record(d).input.digest == case.digest)
        return directory

    def make_unique_name(self):
        self.counter += 1
        return f"name{self.counter}"

    def inject_kill(self, kill_point):
        return contextlib.nullcontext() if kill_point is None else kill_after(kill_point)

    @rule(index=input_indices, spacing_mm=spacings_mm, save=st.booleans(), kill_point=kill_points)
    def rerun(self, index, spacing_mm, save, kill_point):
        case = self.cases[index]
        before = read_committed_metadata(self.find_directory(case))
        options = Options(spacing_mm=spacing_mm, save=frozenset({"seg"} if save else ()))
        with self.inject_kill(kill_point):
            assert not segment([case.path], self.model, self.out, options).errors
            after = read_record(self.find_directory(case))
            assert after.case.spacing_mm == (spacing_mm or before.case.spacing_mm)
            assert set(after.save) == {*before.save, *options.save}
            if (after.case, after.versions) == (before.case, before.versions):
                assert after.review == before.review

    @rule(
        names=st.permutations(["P1", "P2", ""]),
        indices=st.lists(input_indices, min_size=1, unique=True),
        spacing_cell=st.sampled_from(["", "", "0.25", "invalid"]),
        file_name=st.sampled_from(["cases.csv", "copy.csv"]),
        kill_point=kill_points,
    )
    def rerun_table(self, names, indices, spacing_cell, file_name, kill_point):
        lines = [f"{self.cases[i].path},{names[i]},{spacing_cell}" for i in indices]
        table_path = self.root / file_name
        table_path.write_text("\n".join(["input,name,spacing_mm", *lines, "missing,P9,"]))
        with self.inject_kill(kill_point):
            segment_cases(table_path, self.model, self.out)
            listed_names = [row["name"] for row in read_csv(self.out / "cohort.csv")]
            assert listed_names.count("P9") == 1
            for case in (self.cases[index] for index in indices):
                directory = self.find_directory(case)
                # The input of an invalid row is not read, so only a known path identifies it.
                if spacing_cell != "invalid" or read_record(directory).input.path == str(case.path):
                    assert directory.name in listed_names

    @rule(threshold=st.sampled_from([100, 128]), index=input_indices, kill_point=kill_points)
    def change_model(self, threshold, index, kill_point):
        self.model = make_model(threshold)
        self.rerun(index, None, False, kill_point)

    @rule(
        index=input_indices, name=st.sampled_from(["IM0001", "IM0001.dcm", "x"]), move=st.booleans()
    )
    def relocate_source(self, index, name, move):
        case, target = self.cases[index], self.root / self.make_unique_name() / name
        target.parent.mkdir()
        case.path = case.path.move(target) if move else case.path.copy(target)

    @rule(index=input_indices)
    def rename_case_directory(self, index):
        self.find_directory(self.cases[index]).rename(self.out / self.make_unique_name())

    @rule()
    def copy_results_without_dot_files(self):
        target = self.root / self.make_unique_name()
        self.out = shutil.copytree(self.out, target, ignore=shutil.ignore_patterns(".*"))

    @rule(
        index=input_indices,
        actions=st.lists(
            st.sampled_from(["ruler", "judge", "undo", "sign_off", "sign_off"]),
            min_size=1,
            max_size=4,
        ),
        kill_point=kill_points,
    )
    def review_case(self, index, actions, kill_point):
        case, directory = self.cases[index], self.find_directory(self.cases[index])
        client = Client(directory)
        client.case_list.writer.close()  # the files are written below, where a kill can be injected
        try:
            with self.inject_kill(kill_point):
                for action in actions:
                    self.apply_action(client, case, directory, action)
                flush_edits(directory)
        finally:
            client.case_list.close()

    def apply_action(self, client, case, directory, action):
        if read_committed_metadata(directory).review.signed:
            client.apply_edit(directory.name, "reopen")
            case.undo_stack.clear()
        metadata, previous = read_committed_metadata(directory), (case.ruler_count, case.excluded)
        if action == "ruler":
            client.apply_edit(directory.name, "ruler", frame=1, ends=[[0, 0], [9, 9]])
            case.ruler_count += 1
            case.undo_stack.append(previous)
        elif action == "judge":
            verdict = "unreviewed" if case.excluded else "excluded"
            client.apply_edit(
                directory.name, "judge", first=FRAME_COUNT, last=FRAME_COUNT, verdict=verdict
            )
            case.excluded ^= {FRAME_COUNT}
            case.undo_stack.append(previous)
        elif action == "undo":
            is_undone = client.post_edit(directory.name, "undo").status_code == 200
            if is_undone and "thv segment" not in metadata.review.done[-1].what:
                case.ruler_count, case.excluded = case.undo_stack.pop()
        elif metadata.listing.failure or metadata.listing.is_removed:
            assert client.post_edit(directory.name, "sign_off", reader="A").status_code == 422
        else:
            client.apply_edit(directory.name, "sign_off", reader=self.make_unique_name())
            case.signatures.append(read_record(directory))

    @invariant()
    def check_store(self):
        """Checks a copy, so that the next rule meets whatever a kill has left unfinished."""
        with tempfile.TemporaryDirectory(dir=self.root) as temporary_directory:
            output_directory = shutil.copytree(self.out, Path(temporary_directory) / "out")
            directories = [output_directory / self.find_directory(case).name for case in self.cases]
            for directory in directories:
                if read_record(directory).listing.is_removed:
                    flush_edits(directory)
            if not all(read_record(directory).listing.is_removed for directory in directories):
                with Client(output_directory) as client:
                    client.flush_writer()
                    assert_list_matches_table(client, output_directory)
            for case, directory in zip(self.cases, directories, strict=True):
                self.check_case(case, directory)

    def check_case(self, case, directory):
        metadata = read_record(directory)
        assert_files_match_record(directory)
        assert len(metadata.case.rulers or ()) == case.ruler_count
        assert set(metadata.case.excluded or ()) == case.excluded
        assert metadata.review.log[: len(case.log)] == case.log
        case.log = metadata.review.log
        if case.log:
            assert case.log[-1].what.startswith("Signed off") == bool(metadata.review.signed)
        versions = {path.parent: read_record(path.parent) for path in directory.rglob("case.json")}
        for signed in case.signatures:
            expected = signed.review, signed.case, signed.traced
            matches = [d for d, r in versions.items() if (r.review, r.case, r.traced) == expected]
            assert matches
            assert_files_match_record(matches[0])


TestCaseStore = CaseStoreMachine.TestCase
TestCaseStore.settings = settings(
    max_examples=12,
    stateful_step_count=12,
    derandomize=True,
    database=None,
    phases=[Phase.generate],  # shrinking would take minutes
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
