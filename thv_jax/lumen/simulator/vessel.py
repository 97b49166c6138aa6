"""A coronary artery along a pullback: its size and its features. Lengths are in mm."""

import dataclasses

import numpy as np

from thv_jax.utils.noise import sample_log_uniform

A_LINES = 400
ANGLE = (2 * np.pi * np.arange(A_LINES) / A_LINES).astype(np.float32)
LENGTH_MM = 54.0

# For each kind of feature: its mean count in a pullback, and its minimum and maximum length.
_FEATURE_STATISTICS = {
    "lipid": (3.0, 4, 14),
    "calcium": (2.5, 3, 12),
    "branch": (3.0, 0.9, 3.6),
    "stent": (0.9, 12, 28),
    "scaffold": (0.08, 12, 28),  # of polymer: clear boxes that cast no shadow
    "spots": (2.0, 2, 8),  # macrophages and crystals, which look most like struts
    "blood": (1.5, 3, 12),
    "thrombus": (0.8, 2, 5),
    "dissection": (0.7, 2, 5),
    "neighbour": (1.5, 4, 12),
    "lobes": (3.0, 6, 16),
}


@dataclasses.dataclass(frozen=True)
class VesselFeature:
    """A length of the vessel with one feature in it."""

    kind: str
    middle_mm: float
    length_mm: float
    angle: float
    seed: int

    def normalise_position(self, z_mm: float) -> float:
        """`z_mm` relative to the feature: -1 at one end, and 1 at the other."""
        return 2 * (z_mm - self.middle_mm) / self.length_mm


@dataclasses.dataclass(frozen=True)
class Vessel:
    """Everything that stays the same through a pullback."""

    radius_mm: float
    catheter_mm: float  # the sheath's outer radius
    stenosis: tuple[float, float, float]  # middle, length, fraction of the radius lost
    roughness: float
    waves: np.ndarray  # [quantity, wave, (cycles per mm, phase)]
    features: tuple[VesselFeature, ...]
    guide_from_mm: float
    seed: int

    def compute_drift(self, z_mm: float) -> np.ndarray:
        """Independent quantities of unit deviation that change smoothly along the vessel."""
        waves = np.sin(2 * np.pi * (self.waves[..., 0] * z_mm + self.waves[..., 1]))
        return np.asarray(waves.sum(axis=1) * np.sqrt(2 / waves.shape[1]))

    def find_features(self, z_mm: float, kind: str) -> list[VesselFeature]:
        """The features of one kind that a frame cuts."""
        return [s for s in self.features if s.kind == kind and abs(s.normalise_position(z_mm)) < 1]


def sample_vessel(rng: np.random.Generator, field_mm: float) -> Vessel:
    """Samples a vessel that mostly fits a field of this diameter."""
    sampled_features = tuple(
        VesselFeature(
            kind,
            rng.uniform(0, LENGTH_MM),
            rng.uniform(min_length_mm, max_length_mm),
            rng.uniform(0, 2 * np.pi),
            int(rng.integers(2**31)),
        )
        for kind, (count, min_length_mm, max_length_mm) in _FEATURE_STATISTICS.items()
        for _ in range(rng.poisson(count))
    )
    stents = [feature for feature in sampled_features if feature.kind == "stent"]
    features = tuple(feature for feature in sampled_features if feature not in stents[1:])
    return Vessel(
        radius_mm=rng.uniform(1.0, min(2.4, 0.35 * field_mm)),
        catheter_mm=rng.uniform(0.36, 0.5),
        stenosis=(rng.uniform(0.3, 0.65) * LENGTH_MM, rng.uniform(3, 8), rng.uniform(0.2, 0.7)),
        roughness=sample_log_uniform(rng, 0.5, 2.4),
        waves=rng.uniform((0.01, 0), (0.13, 1), (24, 3, 2)),
        features=features,
        guide_from_mm=LENGTH_MM * (rng.uniform(0.88, 0.96) if rng.random() < 0.4 else 2),
        seed=int(rng.integers(2**31)),
    )


def compute_angle_offsets(angle: float) -> np.ndarray:
    """Each A-line's signed angle from a direction, between −π and π."""
    return np.asarray((ANGLE - np.float32(angle % (2 * np.pi)) + np.pi) % (2 * np.pi) - np.pi)
