"""Time and peak memory of every command, start-up and report included.

Cold is with nothing compiled or prepared. This process imports nothing large, because a child's
peak memory starts from its parent's.

Usage: python benchmarks/commands.py [segment|score]
"""

import collections
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
THV = [sys.executable, HERE.parent / "launch.py"]
VALVE, LUMEN = "--model=valve --spacing_mm=0.2", "--model=lumen --spacing_mm=0.007"
SHORT_TRAINING = "--config=valve --config.data.source=cases --config.num_steps=20"


def build_score_command(name):
    return f"score --predictions={name}/predictions --labels={name}/labels --out=out"


# Each command's description and arguments. The long ones are run warm only.
COMMANDS = {
    "valve, one 512² frame": f"segment valve_512.png {VALVE} --out=out",
    "valve, one 300² frame": f"segment valve_300.png {VALVE} --out=out",
    "valve, one 2048² frame": f"segment valve_2048.png {VALVE} --out=out",
    "valve, 100 frames of 512², JPEG": f"segment cine_100.dcm {VALVE} --out=views",
    "valve, 1,000 frames of 512², JPEG": f"segment cine_1000.dcm {VALVE} --out=views",
    "valve, 50 frames of 2048², JPEG-LS": f"segment cine_2048.dcm {VALVE} --out=out",
    "valve, 30 cines of 8 frames, 300² to 1024²": f"segment study {VALVE} --out=out",
    "lumen, one 1024² frame": f"segment lumen_1024.png {LUMEN} --out=out",
    "lumen, 540 colour frames of 1024², JPEG": (
        f"segment pullback.dcm {LUMEN} --frame_spacing_mm=0.1 --out=pullbacks"
    ),
    "one pair of 512²": build_score_command("one"),
    "1,000 thin masks": build_score_command("thin"),
    "100 dense masks": build_score_command("dense"),
    "100 empty masks": build_score_command("empty"),
    "10 dense masks of 2048²": build_score_command("large"),
    "2 observers, 100 frames": (
        "agreement --observer=dense/labels --observer=dense/predictions --out=out"
    ),
    "two views": "ovality views/cine_100 views/cine_1000 --c_arm_deg=-45,0,45,0",
    "100 valve frames": "simulate --task=valve --patients=10 --frames=10 --out=cases",
    "100 frames": "prepare --config=valve --config.data.source=cases",
    "20 steps": f"train {SHORT_TRAINING} --workdir=out/run",
    "20 frames": "evaluate --model=valve --config=valve --config.data.source=cases --out=out",
    "2 trials of 20 steps": (
        f"sweep {SHORT_TRAINING} --sweep=folds --config.data.folds=2 --workdir=out/sweep"
    ),
    "the valve model": "export --model=valve --out=out",
}
WARM_ONLY = ("1,000", "540", "50 frames", "30 cines", "100 dense", "100 empty")


Usage = collections.namedtuple("Usage", "seconds cpu_s peak_mib")


def run_process(*argv):
    """Runs a command, and returns its `Usage`."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as messages:
        process = subprocess.Popen(list(map(str, argv)), stdout=messages, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        messages.seek(0)
        assert status == 0, messages.read().decode()
    seconds = time.perf_counter() - started
    return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def time_command(name, argv):
    results = {}
    for state in ("warm",) if any(part in name for part in WARM_ONLY) else ("cold", "warm"):
        for directory in ("out", "cache") if state == "cold" else ("out",):
            shutil.rmtree(directory, ignore_errors=True)
        if argv[0] == "segment":  # a result that is up to date would be skipped
            shutil.rmtree(Path("views", Path(argv[1]).stem), ignore_errors=True)
        results[state] = run_process(*THV, *argv)
    cells = (
        f"{state} {seconds:5.1f} s {mib:5.0f} MiB" for state, (seconds, _, mib) in results.items()
    )
    print(f"{argv[0]:<10}{name:<44}{' | '.join(cells):>48}", flush=True)
    return results["warm"].seconds


def run_python(code):
    """The JSON value that some Python code prints in a subprocess."""
    return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=HERE))


def time_monai_ms():
    """The time of MONAI's bare network on a frame of 512², under each runtime."""
    return run_python(
        "import json, peers, timing;"
        "print(json.dumps(timing.measure_median_ms(peers.build_monai_passes(), 3)))"
    )


def compare_segment(seconds):
    importing = statistics.median(
        run_process(sys.executable, "-c", "import jax").seconds for _ in range(5)
    )
    monai = min(time_monai_ms().values()) / 1000
    decoding = run_python(
        "import time, pydicom.pixels; started = time.perf_counter();"
        f"[0 for _ in pydicom.pixels.iter_pixels({str(Path('pullback.dcm').resolve())!r})];"
        "print(time.perf_counter() - started)"
    )
    for name, frames, peer, peer_s in (
        ("valve, one 512² frame", 1, "import jax", importing),
        ("lumen, one 1024² frame", 1, "import jax", importing),
        ("valve, 1,000 frames of 512², JPEG", 1000, "MONAI's bare network", monai),
        ("lumen, 540 colour frames of 1024², JPEG", 1, "pydicom's decoding", decoding),
    ):
        print(f"  {name}: {seconds[name] / frames / peer_s:.2f}× {peer} ({peer_s:.3g} s)")
    print(
        "  The pullback's page: "
        f"{Path('pullbacks/pullback/report.html').stat().st_size / 1e6:.1f} MB"
    )


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["segment"], ["score"]):  # the others need earlier rows' results
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        os.environ["THV_CACHE_DIR"] = str(Path("cache").resolve())
        run_process(sys.executable, HERE / "inputs.py", temporary_directory)
        chosen = {
            name: line.split()
            for name, line in COMMANDS.items()
            if not sys.argv[1:] or line.split()[0] in sys.argv[1:]
        }
        times = {name: time_command(name, argv) for name, argv in chosen.items()}
        if "valve, one 512² frame" in times:
            compare_segment(times)
