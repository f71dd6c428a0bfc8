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
SAVERS: dict[str, tuple[str, Callable[[Tensors, Path], None]]] = {
    "save_file": (FILE, save_file),
    "torch.save": ("model.pt", torch.save),
}
PASSTHROUGH_SAVE_TARGET = 1.15
NO_PASSTHROUGH_SAVE_TARGETS = {"save_file": 1.5, "torch.save": 1.2}
COLD_LOAD_TARGETS = {
    "lowlr-bf16": 1.7,
    "topk-fp32": 2,
    "embedding": 2,
    "lora-merged": 3,
    "dense-bf16": 2,
    "dense-fp32": 3,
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


def warm_free_pages(setting: Setting, size: int) -> None:
    """A virtual machine may give idle pages back to its host, and they are slow to use again.

    Left to chance, that triples the time of either side's save.
    """
    with tempfile.TemporaryFile(dir=setting.scratch) as file:
        file.writelines(itertools.repeat(bytes(MIB), size // MIB))


def save_seconds(setting: Setting, saver: str, *options: str) -> tuple[float, float]:
    """Into a mount with those options, and into a plain folder."""
    name, save = SAVERS[saver]
    plain, tags = setting.scratch / "plain", setting.tags()
    ours, theirs = [], []
    with setting.mount(*options) as mount:
        for step in range(setting.repeats):
            tensors = tiled(tags[step % len(tags)], setting.size)
            warm_free_pages(setting, 4 * setting.size)
            theirs.append(seconds_of(save, tensors, file_in(plain / str(step), name)))
            evict(plain)  # each side finishes its background work, as between real saves
            path = file_in(mount.path / str(step), name)
            warm_free_pages(setting, 4 * setting.size)
            ours.append(seconds_of(save, tensors, path))
            mount.sync()
        check(path, tensors)
    shutil.rmtree(plain)
    shutil.rmtree(mount.store)
    return median(ours), median(theirs)


def measure_save(setting: Setting) -> Iterator[Figure]:
    with setting.mount(name="default") as mount:
        has_passthrough = mount.status().get("passthrough")
    if has_passthrough:
        for saver in SAVERS:
            title = f"{saver} with passthrough, mount / plain"
            yield Figure(title, *save_seconds(setting, saver), "s", PASSTHROUGH_SAVE_TARGET)
    else:
        print(
            "  saves with passthrough: left out, as `ckptfs status` says that a default mount "
            "does not use it; it needs Linux 6.9 and CAP_SYS_ADMIN",
            flush=True,
        )
    for saver, target in NO_PASSTHROUGH_SAVE_TARGETS.items():
        seconds = save_seconds(setting, saver, "--no-passthrough")
        yield Figure(f"{saver} without passthrough, mount / plain", *seconds, "s", target)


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
    mount: Mount, path: Path, setting: Setting, name: str, cold_target: float | None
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
        Figure(f"{name}: cold load, mount / plain", cold, plain_cold, "s", cold_target),
        Figure(f"{name}: second load, mount / plain", second, plain_warm, "s"),
    ]


def measure_load(setting: Setting) -> Iterator[Figure]:
    name = setting.tags()[0].parent.name
    with setting.mount() as mount:
        path, target = slowest_tag(mount, setting), COLD_LOAD_TARGETS[name]
        yield from compare_loads(mount, path, setting, f"{name}, slowest tag", target)


def measure_floor(setting: Setting) -> Iterator[Figure]:
    """What FUSE itself costs: this file's values are a hole, so nothing is read or decoded."""
    size = setting.size // MIB * MIB
    header = safetensors_header([size])
    with setting.mount() as mount:
        path = file_in(mount.path)
        path.write_bytes(header)
        os.truncate(path, len(header) + size)
        yield from compare_loads(mount, path, setting, "FUSE alone", None)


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


def two_cpus() -> list[int]:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise SystemExit("this part needs two CPUs; leave it out")
    return cpus[:2]


def measure_threads(setting: Setting) -> Iterator[Figure]:
    """One thread also gets one CPU only, or the threads that serve requests would help it."""
    cpus = two_cpus()
    saves = [tiled(tag, setting.size) for tag in setting.tags()[:2]]
    rounds: dict[int, list[tuple[float, float]]] = {1: [], 2: []}
    for _ in range(setting.repeats):
        for threads, seconds in rounds.items():
            os.sched_setaffinity(0, cpus[:threads])
            seconds.append(pack_and_decode_seconds(setting, saves))
    for index, work in enumerate(["packing a base and a dense delta", "decoding that delta"]):
        one, two = (median(pair[index] for pair in seconds) for seconds in rounds.values())
        yield Figure(f"{work}, one thread / two", one, two, "s", at_least=TWO_THREADS_TARGET)
