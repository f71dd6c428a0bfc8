"""Saving and loading through a mount, each beside a plain folder in the same run."""

import dataclasses
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import series
from measuring import LIMIT_SECONDS, MIB, WrongBytesError, evict, seconds_of
from mounting import Mount
from results import Figure
from training import Tensors
from workloads import bytes_of, safetensors_header, tiled

FILE = "model.safetensors"
SAVE_TARGET = 1.25
SPARSE_LOAD_TARGET, DENSE_LOAD_TARGET, SECOND_LOAD_TARGET = 2, 3, 1.1
COLD_LOAD_TARGETS = {
    "lowlr-bf16": SPARSE_LOAD_TARGET,
    "topk-fp32": SPARSE_LOAD_TARGET,
    "embedding": SPARSE_LOAD_TARGET,
    "lora-merged": DENSE_LOAD_TARGET,
    "dense-bf16": DENSE_LOAD_TARGET,
    "dense-fp32": DENSE_LOAD_TARGET,
}
TWO_THREADS_TARGET = 1.7


@dataclasses.dataclass(frozen=True)
class Setting:
    """What one measurement is given. It has `scratch` to itself."""

    scratch: Path
    source: Path | None  # a trained series
    size: int
    repeats: int
    history_saves: int
    huge_size: int

    def mount(self, *options: str, name: str = "mounted") -> Mount:
        return Mount(self.scratch / name, *options, limit_seconds=LIMIT_SECONDS)

    def tags(self) -> list[Path]:
        assert self.source is not None
        return series.tags(self.source)


def file_in(folder: Path, name: str = FILE) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def load(path: Path) -> Tensors:
    """load_file only maps the file, so every byte is then read."""
    tensors = load_file(path)
    for tensor in tensors.values():
        bytes_of(tensor).max()
    return tensors


def check(path: Path, saved: Tensors) -> None:
    loaded = load_file(path) if path.suffix == ".safetensors" else torch.load(path)
    if loaded.keys() != saved.keys() or not all(
        np.array_equal(bytes_of(loaded[name]), bytes_of(saved[name])) for name in saved
    ):
        raise WrongBytesError(f"{path} did not read back as it was written")


def cold_load_seconds(mount: Mount, path: Path) -> float:
    mount.remount_cold()
    return seconds_of(load, path)


def warm_free_pages(setting: Setting) -> None:
    """A virtual machine may give idle pages back to its host, and they are slow to use again.

    Left to chance, that triples the time of either side's save.
    """
    with tempfile.TemporaryFile(dir=setting.scratch) as file:
        file.writelines(itertools.repeat(bytes(MIB), 4 * setting.size // MIB))


def measure_save(setting: Setting) -> Iterator[Figure]:
    savers: dict[str, tuple[str, Callable[[Tensors, Path], None]]] = {
        "save_file": (FILE, save_file),
        "torch.save": ("model.pt", torch.save),
    }
    plain, tags = setting.scratch / "plain", setting.tags()
    for title, (name, save) in savers.items():
        ours, theirs = [], []
        with setting.mount(name=title) as mount:
            for step in range(setting.repeats):
                tensors = tiled(tags[step % len(tags)], setting.size)
                warm_free_pages(setting)
                theirs.append(seconds_of(save, tensors, file_in(plain / str(step), name)))
                evict(plain)  # each side finishes its background work, as between real saves
                path = file_in(mount.path / str(step), name)
                warm_free_pages(setting)
                ours.append(seconds_of(save, tensors, path))
                mount.sync()
            check(path, tensors)
        shutil.rmtree(plain)
        yield Figure(f"{title}, mount / plain", median(ours), median(theirs), "s", SAVE_TARGET)


def slowest_tag(mount: Mount, setting: Setting) -> Path:
    """Saves the whole series, then loads each tag cold and checks it."""
    paths = {tag: file_in(mount.path / tag.name) for tag in setting.tags()}
    for tag, path in paths.items():
        save_file(tiled(tag, setting.size), path)
        mount.sync()
    seconds = {}
    for tag, path in paths.items():
        seconds[path] = cold_load_seconds(mount, path)
        check(path, tiled(tag, setting.size))
    print("  one cold load of each tag, s:", *(f"{s:.2f}" for s in seconds.values()), flush=True)
    return max(seconds, key=seconds.__getitem__)


def compare_loads(
    mount: Mount, path: Path, setting: Setting, name: str, targets: tuple[float | None, ...]
) -> list[Figure]:
    """A cold load and then a second one, each beside the same of a plain copy."""
    plain, rounds = file_in(setting.scratch / "plain"), []
    with path.open("rb") as source, plain.open("wb") as copy:
        shutil.copyfileobj(source, copy, MIB)
    for _ in range(setting.repeats):
        evict(plain.parent)
        plain_loads = seconds_of(load, plain), seconds_of(load, plain)
        rounds.append((*plain_loads, cold_load_seconds(mount, path), seconds_of(load, path)))
    plain_cold, plain_warm, cold, second = map(median, zip(*rounds, strict=True))
    return [
        Figure(f"{name}: cold load, mount / plain", cold, plain_cold, "s", targets[0]),
        Figure(f"{name}: second load, mount / plain", second, plain_warm, "s", targets[1]),
    ]


def measure_load(setting: Setting) -> Iterator[Figure]:
    name = setting.tags()[0].parent.name
    with setting.mount() as mount:
        targets = COLD_LOAD_TARGETS[name], SECOND_LOAD_TARGET
        path = slowest_tag(mount, setting)
        yield from compare_loads(mount, path, setting, f"{name}, slowest tag", targets)


def measure_floor(setting: Setting) -> Iterator[Figure]:
    """What FUSE itself costs: this file's values are a hole, so nothing is read or decoded."""
    size = setting.size // MIB * MIB
    header = safetensors_header([size])
    with setting.mount() as mount:
        path = file_in(mount.path)
        path.write_bytes(header)
        os.truncate(path, len(header) + size)
        yield from compare_loads(mount, path, setting, "FUSE alone", (None, None))


def pack_and_decode_seconds(setting: Setting, saves: list[Tensors]) -> tuple[float, float]:
    packing = 0.0
    with setting.mount("--threads", str(len(os.sched_getaffinity(0)))) as mount:
        for step, tensors in enumerate(saves):
            path = file_in(mount.path / str(step))
            save_file(tensors, path)
            packing += seconds_of(mount.sync)
        mount.remount()
        decoding = seconds_of(load, path)
        check(path, tensors)
    shutil.rmtree(mount.store)
    return packing, decoding


def measure_threads(setting: Setting) -> Iterator[Figure]:
    """One thread also gets one CPU only, or the threads that serve requests would help it."""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise SystemExit("comparing threads needs two CPUs; leave this part out")
    saves = [tiled(tag, setting.size) for tag in setting.tags()[:2]]
    rounds: dict[int, list[tuple[float, float]]] = {1: [], 2: []}
    for _ in range(setting.repeats):
        for threads, seconds in rounds.items():
            os.sched_setaffinity(0, cpus[:threads])
            seconds.append(pack_and_decode_seconds(setting, saves))
    for index, work in enumerate(["packing a base and a dense delta", "decoding that delta"]):
        one, two = (median(pair[index] for pair in seconds) for seconds in rounds.values())
        yield Figure(f"{work}, one thread / two", one, two, "s", at_least=TWO_THREADS_TARGET)
