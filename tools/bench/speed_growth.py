"""What must not grow: loads with a long history, time and memory with large files, many tags."""

import math
import random
import re
import shutil
import subprocess
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import safetensors.torch

from measuring import LIMIT_SECONDS, MB, MIB, WrongBytesError, evict, seconds_of
from mounting import Mount, helper_program
from results import Figure
from speed import Setting, cold_load_seconds, file_in, load
from workloads import PIECE_BYTES, sparse_history, streamed_checkpoint

HISTORY_TARGET = 2
HISTORY_FILE_SHARE = 25  # its files are this many times smaller than the others
HISTORY_SUSPECTS = 8
SCALE, SCALE_TARGET = 10, 1.2
DEFAULT_CACHE_BYTES = 512 * MIB
MEMORY_BEYOND_CACHE_BYTES = 256 * MIB


def slow_suspects(mount: Mount, checksums: dict[Path, int]) -> list[Path]:
    """Checks every tag, in an order that no cache helps with, and returns the slowest."""
    seconds = {}
    for path in random.Random(0).sample(list(checksums), len(checksums)):
        start = time.perf_counter()
        contents = path.read_bytes()
        seconds[path] = time.perf_counter() - start
        if zlib.crc32(contents) != checksums[path]:
            raise WrongBytesError(f"{path} did not read back as it was written")
    return sorted(seconds, key=seconds.__getitem__)[-HISTORY_SUSPECTS:]


def measure_history(setting: Setting) -> Iterator[Figure]:
    size, checksums = setting.size // HISTORY_FILE_SHARE, {}
    with setting.mount() as mount:
        for step, tensors in enumerate(sparse_history(size, setting.history_saves)):
            path, contents = file_in(mount.path / f"step-{step}"), safetensors.torch.save(tensors)
            path.write_bytes(contents)
            checksums[path] = zlib.crc32(contents)
    with setting.mount("--cache", "16M") as mount:
        suspects = slow_suspects(mount, checksums)
    with setting.mount() as mount:
        first, *others = (
            median(cold_load_seconds(mount, path) for _ in range(setting.repeats))
            for path in [next(iter(checksums)), *suspects]
        )
    title = f"{len(checksums):,} sparse saves of {size / MB:g} MB: cold load, slowest tag / first"
    yield Figure(title, max(others), first, "s", HISTORY_TARGET)


class Costs(NamedTuple):
    """Times are seconds a GB."""

    saving: float
    packing: float
    loading: float
    peak_bytes: float


def check_streamed(path: Path, pieces: int, step: int) -> None:
    with path.open("rb") as file:
        same = all(file.read(len(part)) == part for part in streamed_checkpoint(pieces, step))
        if not same or file.read(1):
            raise WrongBytesError(f"{path} did not read back as it was written")


def stream_seconds(path: Path, pieces: int, step: int) -> float:
    with path.open("wb") as file:
        return sum(seconds_of(file.write, part) for part in streamed_checkpoint(pieces, step))


def plain_costs_of(folder: Path, pieces: int) -> Costs:
    path, gigabytes = file_in(folder), pieces * PIECE_BYTES / 1e9
    saving = stream_seconds(path, pieces, 0)
    evict(folder)
    loading = seconds_of(load, path)
    shutil.rmtree(folder)
    return Costs(saving / gigabytes, 0, loading / gigabytes, 0)


def costs_of(mount: Mount, pieces: int) -> Costs:
    """A base and a dense delta are saved and packed, and then read by a new daemon."""
    saving = packing = 0.0
    with mount:
        paths = [file_in(mount.path / f"step-{step}") for step in range(2)]
        for step, path in enumerate(paths):
            saving += stream_seconds(path, pieces, step)
            packing += seconds_of(mount.sync)
        peak = mount.peak_memory_bytes()
        mount.remount_cold()
        loading = seconds_of(load, paths[-1])
        for step, path in reversed(list(enumerate(paths))):
            check_streamed(path, pieces, step)
        peak = max(peak, mount.peak_memory_bytes())
    shutil.rmtree(mount.store)
    gigabytes = pieces * PIECE_BYTES / 1e9
    return Costs(saving / 2 / gigabytes, packing / 2 / gigabytes, loading / gigabytes, peak)


def small_and_large(measure: Callable[[int], Costs], pieces: int, repeats: int) -> list[Costs]:
    rounds = [measure(pieces) for _ in range(repeats)]
    return [Costs(*map(median, zip(*rounds, strict=True))), measure(SCALE * pieces)]


def measure_scale(setting: Setting) -> Iterator[Figure]:
    mount = setting.mount("--cache", "64M")  # so that the smaller file fills it too
    pieces = math.ceil(setting.size / PIECE_BYTES)
    small, large = small_and_large(partial(costs_of, mount), pieces, setting.repeats)
    megabytes = pieces * PIECE_BYTES / MB
    sizes = f"a file of {SCALE * megabytes:,.0f} MB / one of {megabytes:,.0f} MB"
    yield Figure(f"saving, {sizes}", large.saving, small.saving, "s/GB", SCALE_TARGET)
    yield Figure(f"packing, {sizes}", large.packing, small.packing, "s/GB", SCALE_TARGET)
    yield Figure(f"cold load, {sizes}", large.loading, small.loading, "s/GB", SCALE_TARGET)
    peaks = large.peak_bytes / MB, small.peak_bytes / MB
    yield Figure(f"peak memory, {sizes}", *peaks, "MB", SCALE_TARGET)
    plain = partial(plain_costs_of, setting.scratch / "plain")
    small, large = small_and_large(plain, pieces, setting.repeats)
    yield Figure(f"a plain folder: saving, {sizes}", large.saving, small.saving, "s/GB")
    yield Figure(f"a plain folder: cold load, {sizes}", large.loading, small.loading, "s/GB")


def measure_memory(setting: Setting) -> Iterator[Figure]:
    peak = costs_of(setting.mount(), setting.huge_size // PIECE_BYTES).peak_bytes
    limit = DEFAULT_CACHE_BYTES + MEMORY_BEYOND_CACHE_BYTES
    title = f"peak memory with a {setting.huge_size >> 30} GiB file / the cache plus 256 MiB"
    yield Figure(title, peak / MIB, limit / MIB, "MiB", 1)


def list_folder(folder: Path) -> list[str]:
    return subprocess.check_output(["ls", folder], text=True, timeout=LIMIT_SECONDS).split()


def measure_tags(setting: Setting) -> Iterator[Figure]:
    mount = setting.mount()
    mount.store.parent.mkdir()
    command = [helper_program("many_tags"), mount.store]
    lines = subprocess.check_output(command, text=True, timeout=LIMIT_SECONDS)
    (few, with_few), (many, with_many) = re.findall(r"(\d+) tags:.*base ([\d.]+) ms", lines)
    mounting, listing = [], []
    for _ in range(setting.repeats):
        start = time.perf_counter()
        with mount:
            mounting.append(time.perf_counter() - start)
            listing.append(seconds_of(list_folder, mount.path))
            if len(list_folder(mount.path)) < int(many):
                raise WrongBytesError(f"ls shows fewer than {many} tags")
    tags = f"{int(many):,} tags"
    yield Figure(f"mounting {tags} / one second", median(mounting), 1, "s", 1)
    yield Figure(f"ls of {tags} / one second", median(listing), 1, "s", 1)
    yield Figure(f"choosing a base, {tags} / {few}", float(with_many), float(with_few), "ms", 2)
