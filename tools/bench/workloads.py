"""Large inputs for the speed benchmarks, made on the fly from real saves or from noise."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file

from measuring import MIB
from training import Tensors

PIECE_BYTES = 16 * MIB
SPARSE_DENSITY = 0.005


def bytes_of(tensor: torch.Tensor) -> NDArray[np.uint8]:
    return tensor.reshape(-1).view(torch.uint8).numpy()


def flattened(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor) and value.ndim > 0:
            yield f"{prefix}{key}", value


def contents_of(file: Path) -> Any:
    return load_file(file) if file.suffix == ".safetensors" else torch.load(file, mmap=True)


def tensors_of(tag: Path) -> Tensors:
    tensors: Tensors = {}
    for file in sorted(tag.iterdir()):
        tensors.update(flattened(contents_of(file), f"{file.stem}."))
    return tensors


def tiled(tag: Path, size: int) -> Tensors:
    """Copies of a real save, `size` bytes or more in all.

    Each copy has its columns rotated by another amount. So no block repeats, yet values, changed
    rows and the rank of an update stay as training made them.
    """
    tensors = tensors_of(tag)
    return tiled_tree(tensors, math.ceil(size / sum(tensor.nbytes for tensor in tensors.values())))


def tiled_tree(tree: Mapping[Any, Any], copies: int) -> dict[Any, Any]:
    """Each tensor KEY becomes 0.KEY, 1.KEY and so on, in the place where it was."""
    tensors = {k: v for k, v in tree.items() if isinstance(v, torch.Tensor) and v.ndim > 0}
    rest = {
        key: tiled_tree(value, copies) if isinstance(value, Mapping) else value
        for key, value in tree.items()
        if key not in tensors
    }
    return rest | {
        f"{copy}.{name}": tensor.roll(copy, -1)
        for copy in range(copies)
        for name, tensor in tensors.items()
    }


def tiled_series(tags: list[Path], size: int, folder: Path) -> Path:
    """A series whose largest file has `size` bytes or more: the real one, or else `folder`.

    The files keep their names and formats. All get the same rotations, so weights in one file
    stay the cast of their masters in another.
    """
    copies = math.ceil(size / max(file.stat().st_size for file in tags[0].iterdir()))
    if copies == 1:
        return tags[0].parent
    for tag in tags:
        (folder / tag.name).mkdir(parents=True)
        for file in tag.iterdir():
            tree, path = tiled_tree(contents_of(file), copies), folder / tag.name / file.name
            if file.suffix == ".safetensors":
                save_file(tree, path)
            else:
                torch.save(tree, path)
    return folder


def sparse_history(size: int, saves: int) -> Iterator[Tensors]:
    """Synthetic fp32 weights, changed in place: one value in 200 moves between saves."""
    random = torch.Generator().manual_seed(0)
    weights = 0.02 * torch.randn(8, math.ceil(size / (8 * 4096)), 1024, generator=random)
    moved = int(weights.numel() * SPARSE_DENSITY)
    for _ in range(saves):
        yield {f"layer.{number}.weight": weight for number, weight in enumerate(weights)}
        places = torch.randint(weights.numel(), (moved,), generator=random)
        weights.view(-1)[places] += 1e-4 * torch.randn(moved, generator=random)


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


def streamed_checkpoint(pieces: int, step: int) -> Iterator[bytes]:
    """Synthetic weights, half of them in one tensor. No block repeats; a step moves every value."""
    in_largest = (pieces + 1) // 2
    yield safetensors_header([in_largest * PIECE_BYTES] + [PIECE_BYTES] * (pieces - in_largest))
    weights, update = np.random.default_rng(0).standard_normal((2, PIECE_BYTES // 4), np.float32)
    weights = 0.02 * weights + 1e-5 * step * update
    for piece in range(pieces):
        yield (weights * np.float32(1 + piece / pieces)).tobytes()
