"""Writes small torch, NumPy and pickle files into a folder, to test the readers with.

Beside each FILE goes FILE.expected, made from what the framework itself loads: a line for each
tensor with its name, type, shape and row-major bytes in hexadecimal.
"""

import argparse
import collections
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

Pair = collections.namedtuple("Pair", ["first", "second"])


class Tagged(torch.Tensor):
    pass


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held: Any) -> None:
        self.held = held


def ramp(*shape: int) -> torch.Tensor:
    return torch.arange(1, 1 + int(np.prod(shape)), dtype=torch.float32).reshape(shape)


def nested() -> dict[Any, Any]:
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(ramp(3)).sum().backward()
    optimizer.step()
    flat = ramp(4, 6)
    loop: list[Any] = [ramp(2)]
    loop.append(loop)
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "views": (flat[1:3], flat, flat.t(), flat[::2, 1::2], flat[0].expand(2, 6), flat[:0]),
        "tied": model.weight,
        "unknown": argparse.Namespace(inner=Slotted(ramp(1)), pair=Pair(1, ramp(2))),
        "a.b": ramp(3),
        "a": {"b": ramp(3) * 2, -1: loop},
    }


def kinds() -> dict[str, Any]:
    names = "float64 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int32 int16 int8 uint8"
    names += " uint16 uint32 uint64 bool complex64 complex128"
    tagged: Any = ramp(2).as_subclass(Tagged)
    tagged.extra = ramp(3)
    return {name: ramp(2, 3).to(getattr(torch, name)) for name in names.split()} | {
        "subclass": tagged,
        "coo": torch.eye(3).to_sparse(),
        "csr": torch.eye(3).to_sparse_csr(),
        "quantized": torch.quantize_per_tensor(ramp(2, 2), 0.5, 1, torch.qint8),
    }


def arrays() -> dict[str, Any]:
    cube = ramp(2, 3, 4).numpy()
    return {
        "rows": cube,
        "columns": np.asfortranarray(cube.astype(np.float16)),
        "turned": cube.transpose(1, 0, 2),
        "scalar": np.array(7, dtype=np.uint16),
        "empty": np.zeros((0, 3), dtype=np.int8),
        "complex": cube[0].astype(np.complex64),
    }


def parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, torch.Tensor) and value.layout == torch.sparse_coo:
        return {"indices": value._indices(), "values": value._values()}
    if isinstance(value, torch.Tensor) and value.layout == torch.sparse_csr:
        rows, columns = value.crow_indices(), value.col_indices()
        return {"compressed_indices": rows, "indices": columns, "values": value.values()}
    return {"held": value.held} if isinstance(value, Slotted) else getattr(value, "__dict__", {})


def lines(value: Any, path: tuple[str, ...] = (), above: tuple[int, ...] = ()) -> Iterator[str]:
    if id(value) in above:
        return
    data = None
    if isinstance(value, np.ndarray):
        data = value.tobytes()
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        value = value.int_repr() if value.is_quantized else value
        data = bytes(value.detach().reshape(-1).contiguous().view(torch.uint8).tolist())
    if data is not None:
        dtype = str(value.dtype).removeprefix("torch.")
        yield f"{'.'.join(path)} {dtype} [{','.join(map(str, value.shape))}] ={data.hex()}\n"
    for key, part in parts(value).items():
        yield from lines(part, (*path, str(key)), (*above, id(value)))


def expect(file: Path, loaded: Any) -> None:
    Path(f"{file}.expected").write_text("".join(lines(loaded)))


def save_torch(file: Path, value: Any, **options: Any) -> None:
    torch.save(value, file, **options)
    expect(file, torch.load(file, weights_only=False))


def main(folder: Path) -> None:
    torch.manual_seed(0)
    save_torch(folder / "nested.pt", nested())
    save_torch(folder / "legacy.pt", nested(), _use_new_zipfile_serialization=False)
    save_torch(folder / "kinds.pt", kinds())
    save_torch(folder / "arrays.pt", arrays(), pickle_protocol=4)
    with mock.patch("sys.byteorder", "big"):
        torch.save({"w": ramp(2, 3)}, folder / "big-endian.pt")

    for protocol in (3, 5):
        file = folder / f"arrays-{protocol}.pkl"
        file.write_bytes(pickle.dumps(arrays(), protocol))
        expect(file, pickle.loads(file.read_bytes()))
    np.savez(folder / "arrays.npz", **arrays())
    expect(folder / "arrays.npz", dict(np.load(folder / "arrays.npz")))
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        np.savez(folder / "zip64.npz", **arrays())
    np.savez_compressed(folder / "compressed.npz", w=ramp(4).numpy())
    np.save(folder / "columns.npy", arrays()["columns"])
    expect(folder / "columns.npy", {"array": np.load(folder / "columns.npy")})
    np.save(folder / "records.npy", np.zeros(3, dtype=[("id", "<i8"), ("tag", "<U2")]))

    shared = [1.5]
    plain = {
        "numbers": [0, 255, 256, -1, 2**31, -(2**63), 2**64, True, None],
        "text": "é\n\\€😀",
        "shared": (shared, shared),
        "set": {3},
        "ordered": collections.OrderedDict(k=4),
        "object": argparse.Namespace(size=torch.Size([2, 3])),
    }
    for protocol in range(6):
        (folder / f"plain-{protocol}.pkl").write_bytes(pickle.dumps(plain, protocol))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
