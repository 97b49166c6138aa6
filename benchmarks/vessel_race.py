"""MONAI's UNet for 20 minutes against our vessel recipes, on the same labelled frames.

Every choice is made on the validation split, and each model is scored on the test split once.

Usage: python benchmarks/vessel_race.py MANIFEST [monai|vessel:quick|vessel|vessel:long ...]
"""

import copy
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from thv_jax.data.example import iterate_examples
from thv_jax.experiments.sources import load_splits
from thv_jax.io.files import read_json
from thv_jax.workflows.config_files import load_config

MONAI_S, VALIDATIONS = 1200, 20


def train_monai(manifest):
    """Its tutorials' recipe: cached frames, balanced crops, Dice with cross-entropy, and Adam."""
    import peers
    import torch
    from monai import data, losses, transforms

    splits, keys = load_splits(load_config("vessel", {"data.source": manifest})), ["image", "label"]
    scale = transforms.NormalizeIntensity()
    train, validation, test = (
        [
            {"image": scale(np.float32(e.image[None])), "label": torch.tensor(e.mask[None]).float()}
            for e in iterate_examples(splits[name])
        ]
        for name in ("train", "validation", "test")
    )
    find = transforms.FgBgToIndicesd("label")
    augment = transforms.Compose(
        [
            transforms.RandCropByPosNegLabeld(
                keys,
                "label",
                (192, 192),
                num_samples=2,
                fg_indices_key="label_fg_indices",
                bg_indices_key="label_bg_indices",
            ),
            transforms.RandFlipd(keys, 0.5, spatial_axis=1),
            transforms.RandRotate90d(keys, 0.5),
            transforms.RandScaleIntensityd("image", 0.3, 0.5),
        ]
    )
    augment.set_random_state(0)
    torch.manual_seed(0)
    data.set_track_meta(False)
    cached = data.Dataset([find(frame) for frame in train], augment)
    loader = data.DataLoader(cached, batch_size=4, shuffle=True)
    network, loss = peers.build_monai_unet(), losses.DiceCELoss(sigmoid=True)
    optimizer = torch.optim.Adam(network.parameters())

    @torch.inference_mode()
    def compute_mean_dice(frames):
        pairs = ((network(f["image"][None])[0] > 0, f["label"] > 0) for f in frames)
        return np.mean([float(2 * (a & b).sum() / (a.sum() + b.sum())) for a, b in pairs])

    started, steps, scored = time.perf_counter(), 0, []
    while len(scored) < VALIDATIONS:
        for batch in loader:
            done = (time.perf_counter() - started) / MONAI_S
            if done * VALIDATIONS >= len(scored) + 1:
                scored.append((compute_mean_dice(validation), copy.deepcopy(network.state_dict())))
                print(f"  MONAI at step {steps}: validation Dice {scored[-1][0]:.4f}", flush=True)
            if len(scored) == VALIDATIONS:
                break
            optimizer.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * min(done, 1))) / 2
            optimizer.zero_grad()
            loss(network(batch["image"]), batch["label"]).backward()
            optimizer.step()
            steps += 1
    seconds = time.perf_counter() - started
    network.load_state_dict(max(scored, key=lambda pair: pair[0])[1])
    return seconds, compute_mean_dice(test)


def train_thv(manifest, config):
    """The whole command from an empty cache, so preparing and compiling are in the time."""
    thv = [sys.executable, Path(__file__).parents[1] / "launch.py"]
    with tempfile.TemporaryDirectory() as directory:
        environment, workdir = (
            {**os.environ, "THV_CACHE_DIR": directory},
            f"--workdir={directory}/run",
        )
        argv = ["train", f"--config={config}", f"--config.data.source={manifest}", workdir]
        started = time.perf_counter()
        subprocess.run([*thv, *argv], env=environment, check=True)
        seconds = time.perf_counter() - started
        subprocess.run([*thv, "evaluate", workdir], env=environment, check=True)
        return seconds, read_json(Path(directory, "run/evaluation/test/summary.json"))["dice"][
            "mean"
        ]


if __name__ == "__main__":
    for name in sys.argv[2:] or ("monai", "vessel:quick", "vessel:long"):
        time_s, dice = train_monai(sys.argv[1]) if name == "monai" else train_thv(sys.argv[1], name)
        print(f"{name}: {time_s / 60:.1f} min, mean test Dice {dice:.4f}", flush=True)
