"""`ckptfs consolidate` beside DeepSpeed's zero_to_fp32.py, on a checkpoint that DeepSpeed wrote."""

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from safetensors import safe_open

from measuring import LIMIT_SECONDS, MIB, WrongBytesError, evict
from mounting import BINARY
from results import Figure
from speed import FILE, Setting
from speed_growth import DEFAULT_CACHE_BYTES, MEMORY_BEYOND_CACHE_BYTES

TARGET = 2
CHECKPOINT = "deepspeed-zero3"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float


def cost_of(scratch: Path, *command: str | Path) -> Cost:
    """GNU time counts the memory, because a child of this process would inherit its peak."""
    report = scratch / "peak"
    start = time.perf_counter()
    outcome = subprocess.run(
        ["time", "-f", "%M", "-o", report, "timeout", str(LIMIT_SECONDS), *command],
        env=os.environ | {"DS_ACCELERATOR": "cpu"},
        capture_output=True,
        text=True,
        check=False,
    )
    seconds = time.perf_counter() - start
    if outcome.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{outcome.stderr}")
    return Cost(seconds, int(report.read_text(encoding="utf-8")) * 1024)


def zero3_checkpoint(setting: Setting) -> Path:
    """It is made once, and kept beside the series."""
    if not importlib.util.find_spec("deepspeed"):
        raise SystemExit("DeepSpeed is missing; install tools/support/requirements-peers.txt")
    folder = setting.scratch.parent / CHECKPOINT
    if not folder.exists():
        draft, trainer = setting.scratch / CHECKPOINT, Path(__file__).with_name("zero_trainer.py")
        cost_of(setting.scratch, sys.executable, trainer, draft)
        draft.rename(folder)
    return folder


def check_equal(ours: Path, theirs: Path) -> None:
    with safe_open(ours, "numpy") as mine, safe_open(theirs, "numpy") as other:
        names = mine.keys()
        if sorted(names) != sorted(other.keys()):
            raise WrongBytesError(f"{ours} and {theirs} hold different tensors")
        for name in names:
            one, two = mine.get_tensor(name), other.get_tensor(name)
            if one.dtype != two.dtype or not np.array_equal(one.view("u4"), two.view("u4")):
                raise WrongBytesError(f"{name} differs between {ours} and {theirs}")


def summary_of(costs: list[Cost]) -> Cost:
    return Cost(median(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def measure_consolidate(setting: Setting) -> Iterator[Figure]:
    plain, scratch = zero3_checkpoint(setting), setting.scratch
    store, out = scratch / "store", scratch / "out"
    cost_of(scratch, BINARY, "import", plain, CHECKPOINT, "--store", store)
    script = [sys.executable, str(plain / "zero_to_fp32.py")]
    options = ["--safe_serialization", "--max_shard_size", "1000GB"]
    our_costs, their_costs, start_costs = [], [], []
    for _ in range(setting.repeats):
        out.mkdir()
        start_costs.append(cost_of(scratch, *script, "--help"))  # which also caches its imports
        evict(plain)
        their_costs.append(cost_of(scratch, *script, plain, out / "theirs", *options))
        evict(out)
        evict(store)
        our_costs.append(
            cost_of(scratch, BINARY, "consolidate", CHECKPOINT, out / FILE, "--store", store)
        )
        check_equal(out / FILE, out / "theirs" / FILE)
        shutil.rmtree(out)
    ours, theirs, start = summary_of(our_costs), summary_of(their_costs), summary_of(start_costs)
    gigabytes = sum(path.stat().st_size for path in plain.rglob("*.pt")) / 1e9
    title = f"consolidating {gigabytes:.1f} GB of ZeRO-3"
    yield Figure(f"{title}, zero_to_fp32 / ckptfs", theirs.seconds, ours.seconds, "s", None, TARGET)
    working = theirs.seconds - start.seconds
    yield Figure(f"{title}, zero_to_fp32 less its imports / ckptfs", working, ours.seconds, "s")
    peak, limit = ours.peak_bytes / MIB, (DEFAULT_CACHE_BYTES + MEMORY_BEYOND_CACHE_BYTES) / MIB
    yield Figure(f"{title}, peak memory / the cache plus 256 MiB", peak, limit, "MiB", 1)
    their_peak = theirs.peak_bytes / MIB
    yield Figure(f"{title}, peak memory, ckptfs / zero_to_fp32", peak, their_peak, "MiB")
