"""The block codec beside ZipNN: the same values, in memory, on one thread, by best CPU time."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from measuring import LIMIT_SECONDS, WrongBytesError
from mounting import helper_program
from peer_codecs import zipnn_coder
from results import Figure
from speed import Setting
from workloads import bytes_of, tiled

DELTA_ENCODE_TARGET, DELTA_DECODE_TARGET, BASE_DECODE_TARGET = 2, 3, 1
TYPE_NAMES = {torch.float32: "f32", torch.bfloat16: "bf16"}

Speeds = tuple[float, float]  # encoding and decoding, GB/s


def zipnn_speeds(values: bytes, base: bytes | None, width: int, repeats: int) -> Speeds:
    encoding, decoding = [], []
    for _ in range(repeats):
        coder, own = zipnn_coder(width, base is not None, threads=1), bytearray(values)
        start = time.process_time()
        coded = coder.compress(own, delta_second_data=base)
        encoded = time.process_time()
        decoded = coder.decompress(coded, delta_second_data=base)
        decoding.append(time.process_time() - encoded)
        encoding.append(encoded - start)
        if bytes(decoded) != values:
            raise WrongBytesError("ZipNN decoded other bytes than it was given")
    return len(values) / min(encoding) / 1e9, len(values) / min(decoding) / 1e9


def our_speeds(like: torch.Tensor, files: list[Path]) -> list[Speeds]:
    """Alone, and with a base."""
    command: list[str | Path] = [
        helper_program("codec_bench"),
        TYPE_NAMES[like.dtype],
        str(like.shape[-1]),
    ]
    table = subprocess.check_output([*command, *files], text=True, timeout=LIMIT_SECONDS)
    groups = [group.split() for group in table.splitlines()[-1].split("|")[1:3]]
    return [(float(encoding), float(decoding)) for _, encoding, decoding, *_ in groups]


def measure_codec(setting: Setting) -> Iterator[Figure]:
    tags = setting.tags()
    files = [setting.scratch / "base", setting.scratch / "next"]
    for tag, file in zip((tags[0], tags[min(1, len(tags) - 1)]), files, strict=True):
        tensors = tiled(tag, setting.size).values()
        file.write_bytes(b"".join(bytes_of(tensor).data for tensor in tensors))
    largest = max(tensors, key=torch.numel)
    alone, delta = our_speeds(largest, files)
    base, values = (file.read_bytes() for file in files)
    their_alone = zipnn_speeds(values, None, largest.itemsize, setting.repeats)
    their_delta = zipnn_speeds(values, base, largest.itemsize, setting.repeats)
    for work, ours, theirs, target in [
        ("encoding a delta", delta[0], their_delta[0], DELTA_ENCODE_TARGET),
        ("decoding a delta", delta[1], their_delta[1], DELTA_DECODE_TARGET),
        ("decoding a base", alone[1], their_alone[1], BASE_DECODE_TARGET),
    ]:
        title = f"{tags[0].parent.name}: {work}, ckptfs / ZipNN"
        yield Figure(title, ours, theirs, "GB/s", at_least=target)
