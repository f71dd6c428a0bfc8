"""Measures space and memory through a real mount, and exits with 1 if a target is missed."""

import argparse
import filecmp
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import series
from mounting import BINARY, Mount, why_no_fuse

MIB = 1 << 20
LIMIT_SECONDS = 3600

SPACE_TARGET = 10  # raw size over stored size
DEFAULT_CACHE_BYTES = 512 * MIB
MEMORY_BEYOND_CACHE_BYTES = 256 * MIB
PIECE_BYTES = 16 * MIB


def report(figure: str, target: str, met: bool) -> bool:
    print(f"{figure}\n  target, {target}: {'met' if met else 'MISSED'}", flush=True)
    return met


def measure_space(source: Path, scratch: Path) -> bool:
    """Saves a series tag by tag, as a trainer would, and compares it after a remount."""
    files = [file.relative_to(source) for tag in series.tags(source) for file in tag.iterdir()]
    with Mount(scratch, limit_seconds=LIMIT_SECONDS) as mount:
        for tag in series.tags(source):
            shutil.copytree(tag, mount.path / tag.name)
        mount.remount()
        for file in files:
            if not filecmp.cmp(source / file, mount.path / file, shallow=False):
                sys.exit(f"{file} did not read back as it was written")
    raw = sum((source / file).stat().st_size for file in files)
    # Counted from outside, so that the figure does not rest on the store's own accounts.
    stored = int(subprocess.check_output(["du", "-sB1", mount.store]).split()[0])
    return report(
        f"{source.name}, {len(series.tags(source))} saves: {raw / MIB:.1f} MiB raw, "
        f"{stored / MIB:.1f} MiB stored with the index, {raw / stored:.2f}x",
        f"{SPACE_TARGET}x or more",
        raw >= SPACE_TARGET * stored,
    )


def safetensors_header(sizes: list[int]) -> bytes:
    table, offset = {}, 0
    for number, size in enumerate(sizes):
        table[f"layer.{number}.weight"] = {
            "dtype": "F32",
            "shape": [size // 4096, 1024],
            "data_offsets": [offset, offset + size],
        }
        offset += size
    text = json.dumps(table).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def large_checkpoint(pieces: int, step: int) -> Iterator[bytes]:
    """Synthetic weights, half of them in one tensor. No block repeats; a step moves every value."""
    in_largest = (pieces + 1) // 2
    yield safetensors_header([in_largest * PIECE_BYTES] + [PIECE_BYTES] * (pieces - in_largest))
    weights, update = np.random.default_rng(0).standard_normal((2, PIECE_BYTES // 4), np.float32)
    weights = 0.02 * weights + 1e-5 * step * update
    for piece in range(pieces):
        yield (weights * np.float32(1 + piece / pieces)).tobytes()


def check_large_checkpoint(path: Path, pieces: int, step: int) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # make the daemon serve it
        same = all(file.read(len(part)) == part for part in large_checkpoint(pieces, step))
        if not same or file.read(1):
            sys.exit(f"{path} did not read back as it was written")


def measure_memory(gibibytes: int, scratch: Path) -> bool:
    """One daemon takes a base and a dense delta, packs them and serves them back."""
    pieces = gibibytes * 1024 * MIB // PIECE_BYTES
    with Mount(scratch, limit_seconds=LIMIT_SECONDS) as mount:
        paths = {step: mount.path / f"step-{step}/model.safetensors" for step in (1, 2)}
        for step, path in paths.items():
            path.parent.mkdir()
            with path.open("wb") as file:
                file.writelines(large_checkpoint(pieces, step))
            mount.sync()
        after_writing = mount.peak_memory_bytes()
        for step, path in paths.items():
            check_large_checkpoint(path, pieces, step)
        peak = mount.peak_memory_bytes()
    limit = DEFAULT_CACHE_BYTES + MEMORY_BEYOND_CACHE_BYTES
    return report(
        f"two saves of a {gibibytes} GiB file: the daemon's peak memory is "
        f"{after_writing / MIB:.0f} MiB after packing, {peak / MIB:.0f} MiB after reading",
        f"under {limit // MIB} MiB",
        peak < limit,
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--only", choices=["space", "memory"], help="measure just this")
    parser.add_argument(
        "--gibibytes", type=series.positive, default=6, help="size of the large file"
    )
    series.add_recipe_options(parser)
    options = parser.parse_args()
    if not BINARY.exists():
        sys.exit(f"{BINARY} is missing; run tools/build")
    if reason := why_no_fuse():
        sys.exit(f"this benchmark needs a mount, but {reason}")

    options.work.mkdir(parents=True, exist_ok=True)
    met = True
    if options.only != "memory":
        (source,) = series.make(["lowlr-bf16"], series.recipe_from(options), options.work).values()
        with tempfile.TemporaryDirectory(dir=options.work) as scratch:
            met &= measure_space(source, Path(scratch))
    if options.only != "space":
        with tempfile.TemporaryDirectory(dir=options.work) as scratch:
            met &= measure_memory(options.gibibytes, Path(scratch))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
