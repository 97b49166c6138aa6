"""`thv simulate`: labelled simulated data as files."""

from pathlib import Path, PurePosixPath

import tqdm
from ml_collections import ConfigDict

from thv_jax.experiments.sources import create_simulator
from thv_jax.io.images.image_files import write_png
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import Row, write_csv


def simulate(config: ConfigDict, out: str | Path, patients: int, frames: int) -> None:
    """Writes one simulated sequence for each patient to images/ and masks/, and three tables.

    manifest.csv is for training, cases.csv is for `thv segment --cases`, and geometry.csv has the
    true measurements. No run that trains on the simulator sees these patients, whatever its seed.

    Args:
        config: A config from `load_config`, whose task and `simulator` settings are used.
        out: The output directory.
        patients: The number of patients.
        frames: The number of frames for each patient.

    Raises:
        UserError: The task has no simulator, or a `simulator` setting is invalid.
    """
    simulator = create_simulator(config, "files")
    manifest, geometry = [], []
    cases: dict[str, Row] = {}
    struts: dict[str, list[Row]] = {}
    all_frames = (
        pair
        for patient in range(patients)
        for pair in enumerate(simulator.sequence(patient, frames), 1)
    )
    with publish_outputs(Path(out), "simulate") as staging_directory:
        for number, frame in tqdm.tqdm(
            all_frames, "Simulating", patients * frames, leave=False, disable=None
        ):
            example = frame.example
            files = {"image": f"images/{example.name}.png", "label": f"masks/{example.name}.png"}
            write_png(staging_directory / files["image"], frame.export_image)
            write_png(staging_directory / files["label"], example.mask)
            assert example.spacing_mm
            frame_key = {"patient": example.patient, "sequence": example.sequence, "frame": number}
            task_columns: Row = (
                {"stage": example.stage}
                if example.stage
                else {"frame_spacing_mm": frame.frame_spacing_mm}
            )
            cases[example.sequence] = {
                "input": PurePosixPath(files["image"]).parent,
                "patient": example.patient,
                "spacing_mm": example.spacing_mm[1],
                **({"frame_spacing_mm": frame.frame_spacing_mm} if frame.frame_spacing_mm else {}),
            }
            if frame.struts_px is not None:
                task_columns["struts"] = table = f"struts/{example.sequence}.csv"
                points = ({"frame": number, "x_px": x, "y_px": y} for x, y in frame.struts_px)
                struts.setdefault(table, []).extend(points)
            manifest.append(
                {**files, **frame_key, "spacing_mm": example.spacing_mm[0], **task_columns}
            )
            geometry.append({**frame_key, **frame.geometry})
        for table, rows in struts.items():
            (staging_directory / table).parent.mkdir(exist_ok=True)
            write_csv(staging_directory / table, rows, ("frame", "x_px", "y_px"))
        write_csv(staging_directory / "manifest.csv", manifest)
        write_csv(staging_directory / "cases.csv", cases.values())
        write_csv(staging_directory / "geometry.csv", geometry)
