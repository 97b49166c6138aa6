"""The examples of each split, and whether scores on them are held-out or within-patient."""

import dataclasses

from thv_jax.data.example import Source
from thv_jax.errors import UserError

# The patients in a model's "train" and "validation" splits, as digests of their files.
PatientDigests = dict[str, list[str]]

_DIGESTS_PER_PATIENT = 3  # enough to identify a patient after some of their files are removed


@dataclasses.dataclass(frozen=True)
class Splits:
    """A config's data. Without a source there is no training split: simulation is infinite."""

    sources: dict[str, Source]
    patients: dict[str, list[set[str]]]  # by split, the digests of each patient's files
    fingerprint: str  # of the files and their splits
    simulator_version: int | None  # None if the run uses no simulated frames
    simulated: bool  # whether every patient is simulated

    def __getitem__(self, split: str) -> Source:
        if split == "train" and not self.patients:
            raise UserError(
                "Simulation is endless, so it has no epochs and no training split. Use "
                "--config.num_steps and another split, or give --config.data.source."
            )
        if not len(self.sources.get(split, ())):
            raise UserError(
                f"The data has no {split} frames. It needs at least two patients (three to have a "
                "test set too), or a split column; one patient alone also needs "
                "--config.data.allow_shared_patients."
            )
        return self.sources[split]

    def collect_patient_digests(
        self, previous_digests: PatientDigests | None = None
    ) -> PatientDigests:
        """Returns the training and validation patients, merged with `previous_digests`.

        A few file digests identify a patient. They hold no name, and do not change if files or
        patients are renamed or the splits change.
        """
        digests = {
            split: {
                digest
                for files in self.patients.get(split, [])
                for digest in sorted(files)[:_DIGESTS_PER_PATIENT]
            }
            for split in ("train", "validation")
        }
        return {
            split: sorted(split_digests.union((previous_digests or {}).get(split, [])))
            for split, split_digests in digests.items()
        }

    def get_score_scope(self, split: str, model_digests: PatientDigests | None = None) -> str:
        """Returns the label for scores on `split`, for a model trained on `model_digests`.

        It is "held-out patients", "within-patient", "simulated", or the last two together.
        """
        model_digests = model_digests or self.collect_patient_digests()
        digests = set(model_digests["train"] + model_digests["validation"] * (split == "test"))
        is_shared = any(digests & files for files in self.patients.get(split, []))
        return (
            ", ".join(["simulated"] * self.simulated + ["within-patient"] * is_shared)
            or "held-out patients"
        )
