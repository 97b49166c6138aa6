"""Assigns patients to the training, validation and test splits, at random from a seed."""

import collections
import dataclasses
import hashlib
from collections.abc import Collection, Iterable

from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.errors import UserError
from thv_jax.utils.settings import validate_choice


@dataclasses.dataclass(frozen=True)
class SplitSettings:
    """The settings under `data` that assign patients to splits. configs/base.py explains them."""

    split_seed: int = 0
    validation_share: float = 0.15
    test_share: float = 0.15
    shares_of: str = "patients"
    allow_shared_patients: str = ""

    def __post_init__(self) -> None:
        validate_choice("data.shares_of", self.shares_of, ("patients", "sequences"))
        fractions = self.validation_share, self.test_share
        if not (min(fractions) >= 0 and sum(fractions) < 1):
            raise UserError(
                f"data.validation_share and data.test_share are {self.validation_share} and "
                f"{self.test_share}. They must be 0 or more, and under 1 together."
            )


def shuffle_names(names: Iterable[str], seed: int) -> list[str]:
    """Returns the distinct names in an order that depends on `seed`, not on the input order."""
    return sorted(set(names), key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())


def _group_splits_by_patient(records: list[LabeledFrame]) -> dict[str, set[str]]:
    splits = collections.defaultdict(set)
    for labeled_frame in records:
        if labeled_frame.split:
            splits[labeled_frame.patient].add(labeled_frame.split)
    return dict(splits)


def assign_splits(
    records: list[LabeledFrame],
    seed: int,
    validation_fraction: float,
    test_fraction: float,
    fraction_unit: str = "patients",
) -> list[LabeledFrame]:
    """Assigns a split to every record, keeping those that the source gives.

    Patients without one are assigned at random, by the fractions. If the source names only training
    and test patients, some training patients move to validation, so that no model is selected on
    the test set. If `fraction_unit` is "sequences", splits are still filled with whole patients.
    """
    given_splits = _group_splits_by_patient(records)
    named_splits = set().union(*given_splits.values())
    unassigned = shuffle_names(
        (
            labeled_frame.patient
            for labeled_frame in records
            if labeled_frame.patient not in given_splits
        ),
        seed,
    )
    assigned: dict[str, str] = {}

    sequence_counts = collections.Counter(
        patient
        for patient, _ in {
            (labeled_frame.patient, labeled_frame.sequence) for labeled_frame in records
        }
    )
    sizes = sequence_counts if fraction_unit == "sequences" else dict.fromkeys(sequence_counts, 1)

    def fill_split(split: str, fraction: float, candidates: list[str], reserved_count: int) -> None:
        """Moves `candidates` to `split`, leaving `reserved_count` for the other splits."""
        if not fraction or not candidates:
            return
        remaining_size = max(
            round(fraction * sum(sizes.values())), min(sizes[patient] for patient in candidates)
        )
        for patient in candidates[::-1]:
            if sizes[patient] <= remaining_size and len(candidates) > reserved_count:
                remaining_size -= sizes[patient]
                assigned[patient] = split
                candidates.remove(patient)

    if "test" not in named_splits:
        fill_split("test", test_fraction, unassigned, len({"train", "validation"} - named_splits))
    if "validation" not in named_splits:
        training = shuffle_names(
            (patient for patient, splits in given_splits.items() if splits == {"train"}), seed
        )
        fill_split("validation", validation_fraction, training + unassigned, 1)

    def resolve_split(labeled_frame: LabeledFrame) -> str:
        # A blank row takes its patient's split. Of several, test comes first, then validation.
        held_out_splits = [
            split
            for split in ("test", "validation")
            if split in given_splits.get(labeled_frame.patient, ())
        ]
        return (
            assigned.get(labeled_frame.patient)
            or labeled_frame.split
            or (*held_out_splits, "train")[0]
        )

    return [
        dataclasses.replace(labeled_frame, split=resolve_split(labeled_frame))
        for labeled_frame in records
    ]


def check_shared_patients(records: list[LabeledFrame], allowed: Collection[str]) -> list[str]:
    """Returns a message for each patient who is in two splits and not in `allowed`."""
    allowed = {name.strip().casefold() for name in allowed}
    return [
        f"Patient {patient} is in {' and '.join(sorted(splits))}, which inflates every score. Keep "
        f"each patient in one split, or pass --config.data.allow_shared_patients={patient} and get "
        "within-patient scores."
        for patient, splits in _group_splits_by_patient(records).items()
        if len(splits) > 1 and patient.casefold() not in allowed
    ]
