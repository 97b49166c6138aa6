import numpy as np
import pytest

from tests.helpers import (
    load_tiny_config,
    make_tiny_flags,
    read_csv,
    read_json,
    write_labelled_directory,
)
from thv_jax.studies.model_choice import find_nearest_to_origin
from thv_jax.workflows.config_files import load_config, load_sweeps
from thv_jax.workflows.sweep import sweep

# The valve paper's Table 1, in its order: mean D1 by Otsu, mean D1 by PKFP and mean D2.
TABLE_1 = np.transpose(
    [
        (21.87, 6.03, 108.79),
        (0.16, 7.02, 9314.98),
        (118.38, 65.96, 1082.49),
        (0.093, 13.95, 11415.52),
        (2.62, 1.75, 556.16),
        (0.33, 2.54, 5041.36),
        (2.96, 7.82, 771.07),
        (0.21, 2.66, 2983.14),
        (3.65, 1.02, 92.81),
        (0.79, 1.53, 1040.91),
        (10.16, 9.92, 451.25),
        (0.09, 0.95, 1804.71),
        (1.36, 0.63, 244.23),
        (0.51, 1.33, 1025.85),
        (2.28, 3.03, 550.40),
        (0.22, 1.19, 1374.78),
    ]
)


def test_model_selection_matches_published_table():
    names = list(load_sweeps("valve_paper", load_config("valve_paper"))["models"])
    assert [names[find_nearest_to_origin(d1, TABLE_1[2])] for d1 in TABLE_1[:2]] == [
        "n600_plain_ce",
        "n300_plain_ce",
    ]


def test_lumen_schedule_halves_every_50000_steps():
    from thv_jax.training.optimizers import build_schedule

    rate = build_schedule(load_config("lumen_paper").optimizer, 400_000, fine_tuning=False)
    assert [float(rate(step)) for step in (0, 49_999, 50_000, 399_999)] == pytest.approx(
        [0.005, 0.005, 0.0025, 0.005 / 128]
    )


def test_sweep_continues_after_failure_and_skips_finished_trials(tmp_path):
    config = load_tiny_config(
        "vessel", {"data.source": str(write_labelled_directory(tmp_path / "cases", 5))}
    )
    trials = {
        "too_many": {"data.train_frames": 999},
        **dict(list(load_sweeps("vessel", config)["folds"].items())[:1]),
    }
    trials["fold_0"]["data.folds"] = 2
    (error,) = sweep(config, trials, tmp_path / "sweep")
    assert "too_many" in str(error)
    written = (tmp_path / "sweep/fold_0/config.json").stat().st_mtime_ns
    sweep(config, trials, tmp_path / "sweep")
    assert (tmp_path / "sweep/fold_0/config.json").stat().st_mtime_ns == written
    failed, fold = read_csv(tmp_path / "sweep/comparison.csv")
    assert "train_frames" in failed["error"] and fold["frames"] == "4"


def test_sweep_warns_of_missing_data_before_training(run_thv, tmp_path):
    config = tmp_path / "config.py"
    config.write_text(
        "from thv_jax.configs.vessel import get_config\n"
        "def get_sweeps(config):\n"
        "    return {'size': {'few': {'data.train_frames': 2}, 'all': {'data.train_frames': 99}}}\n"
    )
    flags = make_tiny_flags(
        "vessel", {"data.source": write_labelled_directory(tmp_path / "cases", 5)}
    )[1:]
    _, messages = run_thv(
        "sweep", f"--config={config}", *flags, "--sweep=size", f"--workdir={tmp_path / 'runs'}"
    )
    assert messages.index("all will fail: data.train_frames is 99") < messages.index("Trial few")


def run_study(thv, name, workdir, settings):
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    status, messages = thv("sweep", f"--config={name}:small", *flags, f"--workdir={workdir}")
    assert status == 0, messages
    assert "(simulated)" in (workdir / "report.html").read_text()


def test_valve_study_writes_all_tables_and_figures(run_thv, tmp_path):
    settings = {
        "num_epochs": 1,
        "model.network.filters": 2,
        "model.network.levels": 2,
        "model.preprocessing.working_size": 64,
        "crop.size": 16,
        "study.train_frames": (4,),
        "study.focal_alphas": (0.25,),
        "study.focal_gammas": (2.0,),
        "study.final_epochs": 2,
        "study.simulated_patients": 3,
    }
    run_study(run_thv, "valve_paper", tmp_path, settings)
    table_1 = read_csv(tmp_path / "table1.csv")
    chosen = table_1[
        find_nearest_to_origin(
            *([row[name] for row in table_1] for name in ("d1_otsu_mean", "d2_mean"))
        )
    ]
    final = read_json(
        tmp_path / read_json(tmp_path / "summary.json")["final_model"] / "config.json"
    )
    assert (final["loss"]["name"] == "focal", final["augment"]["flip"]) == (
        chosen["loss"] == "FL",
        chosen["augment"] == "true",
    )
    assert final["num_steps"] == 2 * 3  # two epochs of one patient's 4 expanded frames and 1 absent
    assert [row["frames"] for row in read_csv(tmp_path / "table2.csv")[:4]] == ["4", "4", "1", "1"]
    assert all(
        (tmp_path / name).stat().st_size
        for name in ("table2.tex", "d1_d2.png", "otsu_pkfp.png", "overlay_expanded.gif")
    )


def test_lumen_study_writes_all_tables_and_figures(run_thv, tmp_path):
    settings = {
        "num_steps": 2,
        "batch_size": 3,
        "model.network.filters": 2,
        "model.preprocessing.depth": 32,
        "study.train_sequences": (1, 2),
        "study.simulated_patients": 4,
        "study.simulated_frames": 3,
    }
    run_study(run_thv, "lumen_paper", tmp_path, settings)
    assert [row["frames"] for row in read_csv(tmp_path / "table2.csv")] == ["3", "6"]
    errors = [float(row["area_error_percent"]) for row in read_csv(tmp_path / "frames.csv")]
    assert float(read_csv(tmp_path / "table3.csv")[2]["median"]) == pytest.approx(
        np.median(errors), rel=1e-4
    )
    assert (tmp_path / "wall_01.png").stat().st_size
