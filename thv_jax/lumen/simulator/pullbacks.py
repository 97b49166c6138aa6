"""Simulated lumen data: single frames for training, and whole pullbacks."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from thv_jax.data.example import Example
from thv_jax.data.simulation import SimulatedFrame, format_patient_name, make_patient_rng
from thv_jax.errors import UserError
from thv_jax.io.images.image_files import to_grey
from thv_jax.lumen.geometry import convert_radii_to_mask, convert_to_pixels
from thv_jax.lumen.simulator import console, tissue
from thv_jax.lumen.simulator.anatomy import is_fresh_stent, sample_anatomy
from thv_jax.lumen.simulator.struts import add_struts
from thv_jax.lumen.simulator.vessel import LENGTH_MM, Vessel, VesselFeature, sample_vessel

_MAX_FRAME_SPACING_MM = 0.4
# The probability that a single frame targets each feature. These are rare or matter most.
_TARGET_PROBABILITIES = {
    "branch": 0.2,
    "stent": 0.33,
    "stenosis": 0.28,
    "blood": 0.05,
    "guide": 0.07,
    "any": 0.07,
}
_ROUND_FRACTION = 0.08  # of single frames, so that roundness alone does not mean a guide catheter
_OBSTRUCTED_FRACTION = 0.3  # of the targeted stenoses, which also get blood or a branch


class LumenSimulator:
    """Patients of one split. No patient is in two splits."""

    VERSION = 4

    def __init__(self, config: ConfigDict, split: str) -> None:
        self._seed, self._split = config.seed, split
        self._image_formats = tuple(config.forms.split(","))
        if unknown := set(self._image_formats) - set(console.IMAGE_FORMATS):
            raise UserError(
                f"No OCT form is called {min(unknown)!r} (simulator.forms). "
                f"Choose from {', '.join(console.IMAGE_FORMATS)}."
            )

    def example(self, index: int) -> Example:
        """One frame of a distinct patient: anywhere, but often at a branch, stent or stenosis."""
        rng, system, vessel = self._sample_patient(index)
        z_mm, target = (
            rng.uniform(0, LENGTH_MM),
            rng.choice([*_TARGET_PROBABILITIES], p=[*_TARGET_PROBABILITIES.values()]),
        )
        if rng.random() < _ROUND_FRACTION:
            unlobed = tuple(feature for feature in vessel.features if feature.kind != "lobes")
            vessel = dataclasses.replace(vessel, roughness=0.0, features=unlobed)
        if target == "stenosis":
            z_mm = rng.normal(vessel.stenosis[0], 1)
            if rng.random() < _OBSTRUCTED_FRACTION:
                kind, length_mm = str(rng.choice(["blood", "branch"])), rng.uniform(1, 3.6)
                middle_mm = z_mm + rng.uniform(-0.5, 0.5) * length_mm
                added = VesselFeature(
                    kind, middle_mm, length_mm, rng.uniform(0, 2 * np.pi), vessel.seed
                )
                vessel = dataclasses.replace(vessel, features=(*vessel.features, added))
        elif target == "guide" and vessel.guide_from_mm < LENGTH_MM:
            z_mm = LENGTH_MM
        elif feature := next((s for s in vessel.features if s.kind == target), None):
            z_mm = feature.middle_mm + rng.uniform(-0.5, 0.5) * feature.length_mm
        return self._simulate_frame(rng, system, vessel, index, z_mm, 0, None).example

    def sequence(self, index: int, frames: int) -> Iterator[SimulatedFrame]:
        """A pullback; a short one covers the stenosis only."""
        rng, system, vessel = self._sample_patient(index)
        frame_spacing_mm = round(min(LENGTH_MM / frames, _MAX_FRAME_SPACING_MM), 4)
        start_mm = np.clip(
            vessel.stenosis[0] - frames * frame_spacing_mm / 2,
            0,
            max(LENGTH_MM - frames * frame_spacing_mm, 0),
        )
        for frame in range(frames):
            yield self._simulate_frame(
                rng,
                system,
                vessel,
                index,
                start_mm + frame * frame_spacing_mm,
                frame,
                frame_spacing_mm,
            )

    def simulate_before_and_after(self, index: int, frames: int) -> list[Iterator[SimulatedFrame]]:
        """Two pullbacks of one vessel, from different starts, without and with a fresh stent."""
        rng, system, vessel = self._sample_patient(index)
        middle_mm, length_mm, _ = vessel.stenosis
        stents = (
            VesselFeature("stent", middle_mm, 3 * length_mm, 0, n)
            for n in itertools.count(vessel.seed)
        )
        native = tuple(feature for feature in vessel.features if feature.kind != "stent")

        def simulate_pullback(
            features: tuple[VesselFeature, ...], start_mm: float
        ) -> Iterator[SimulatedFrame]:
            # Another seed moves the catheter and the guidewire.
            variant = dataclasses.replace(
                vessel, features=features, seed=vessel.seed + len(features)
            )
            for frame in range(frames):
                z_mm = start_mm + frame * _MAX_FRAME_SPACING_MM
                yield self._simulate_frame(
                    rng, system, variant, index, z_mm, frame, _MAX_FRAME_SPACING_MM
                )

        treated = (*native, next(filter(is_fresh_stent, stents)))
        return [simulate_pullback(features, rng.uniform(-6, 6)) for features in (native, treated)]

    def _sample_patient(self, index: int) -> tuple[np.random.Generator, console.Console, Vessel]:
        rng = make_patient_rng(self._seed, self._split, index)
        system = console.sample_console(rng, self._image_formats)
        return rng, system, sample_vessel(rng, system.field_mm)

    def _simulate_frame(
        self,
        rng: np.random.Generator,
        system: console.Console,
        vessel: Vessel,
        index: int,
        z_mm: float,
        frame: int,
        frame_spacing_mm: float | None,
    ) -> SimulatedFrame:
        z_mm, edge_mm = float(z_mm), system.field_mm / 2
        anatomy = sample_anatomy(rng, vessel, z_mm)
        wall_mm = anatomy.wall
        radius_mm = (np.arange(console.DEPTH, dtype=np.float32) + 0.5) * edge_mm / console.DEPTH
        section = tissue.simulate_section(rng, vessel, z_mm, anatomy, radius_mm)
        struts = np.zeros((0, 2))
        for stent in vessel.find_features(z_mm, "stent"):
            struts = add_struts(rng, system, section, stent, anatomy.struts)
        returned = section.scatter * console.compute_illumination(system, section) + section.glare
        intensity = console.simulate_intensity(rng, system, returned)
        image, geometry = console.export_image(system, intensity, vessel.catheter_mm)
        frame_classes = section.frame_classes | (
            {"out_of_view"} if (wall_mm > edge_mm).mean() > 0.03 else set()
        )
        spacing_mm = edge_mm / geometry.field_px
        struts = struts / (1, spacing_mm)
        name = format_patient_name("lumen", self._seed, index)
        example = Example(
            image=to_grey(image),
            mask=convert_radii_to_mask(np.minimum(wall_mm, edge_mm) / spacing_mm, geometry),
            name=f"{name}/{frame + 1:04}",
            patient=name,
            sequence=name,
            spacing_mm=(spacing_mm, spacing_mm),
            geometry=geometry,
            frame_classes=frozenset(frame_classes),
            struts=struts,
        )
        true_geometry = {
            "position_mm": z_mm,
            "area_mm2": float(np.pi * np.mean(wall_mm**2)),
            "struts": len(struts),
            "stent_area_mm2": (
                None if anatomy.stent is None else float(np.pi * np.mean(anatomy.stent**2))
            ),
            "findings": " ".join(sorted(frame_classes)),
            **{f"radius_{ray:02}_mm": float(r) for ray, r in enumerate(wall_mm[::4])},
        }
        return SimulatedFrame(
            example, image, true_geometry, frame_spacing_mm, convert_to_pixels(struts, geometry)
        )
