"""Large inputs for the speed benchmarks, made on the fly so that they take no disk."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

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


def tensors_of(tag: Path) -> Tensors:
    tensors: Tensors = {}
    for file in sorted(tag.iterdir()):
        tree = load_file(file) if file.suffix == ".safetensors" else torch.load(file, mmap=True)
        tensors.update(flattened(tree, f"{file.stem}."))
    return tensors


def tiled(tag: Path, size: int) -> Tensors:
    """Copies of a real save, `size` bytes or more in all.

    Each copy has its columns rotated by another amount. So no block repeats, yet values, changed
    rows and the rank of an update stay as training made them.
    """
    tensors = tensors_of(tag)
    copies = math.ceil(size / sum(tensor.nbytes for tensor in tensors.values()))
    return {
        f"{copy}.{name}": tensor.roll(copy, -1)
        for copy in range(copies)
        for name, tensor in tensors.items()
    }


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
