"""Peers that are libraries: they code a whole file in memory, alone or against the one before."""

import abc
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import measuring
from peer import Files, Peer

THREADS = len(os.sched_getaffinity(0))
WIDEST = 4


def header_of(name: str, contents: bytes) -> bytes:
    """Empty unless the file is safetensors."""
    if not name.endswith(".safetensors"):
        return b""
    return contents[: 8 + int.from_bytes(contents[:8], "little")]


def value_width(header: bytes) -> int:
    return 2 if b'"BF16"' in header else WIDEST


def tensor_places(header: bytes) -> dict[str, slice]:
    return {
        name: slice(*(len(header) + offset for offset in entry["data_offsets"]))
        for name, entry in json.loads(header[8:]).items()
        if name != "__metadata__"
    }


def lined_up(name: str, previous: bytes, header: bytes, size: int) -> bytes:
    """The previous file with its tensors moved to where the new file has them, as a base."""
    old_header = header_of(name, previous)
    if old_header == header:
        return previous[:size].ljust(size, b"\0")
    base, old_places = bytearray(size), tensor_places(old_header)
    for tensor, place in tensor_places(header).items():
        values = previous[old_places.get(tensor, slice(0))]
        if len(values) == place.stop - place.start:
            base[place] = values
    return bytes(base)


class Codec(Peer):
    """Stores each file's size and header deflated, then its coded bytes. Chains are unbounded."""

    chained = True

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self._tags: list[Path] = []
        self._at = -1  # the tag that `_files` holds
        self._files: Files = {}
        self._memory_before = measuring.reset_peak_memory()

    @abc.abstractmethod
    def encode(self, contents: bytes, base: bytes | None, width: int) -> bytes: ...

    @abc.abstractmethod
    def decode(self, coded: bytes, base: bytes | None, width: int) -> bytes: ...

    def save(self, tag: Path) -> None:
        for file in tag.iterdir():
            contents = file.read_bytes()
            header = header_of(file.name, contents)
            padded = contents + bytes(-len(contents) % WIDEST)
            base = self._base(file.name, header, len(contents))
            label = zlib.compress(len(contents).to_bytes(8, "little") + header)
            with self._path(file).open("wb") as stored:
                stored.writelines([len(label).to_bytes(8, "little"), label])
                stored.write(self.encode(padded, base, value_width(header)))
            self._files[file.name] = contents
        self._tags.append(tag)
        self._at = len(self._tags) - 1
        self.peak_bytes = measuring.peak_memory_bytes() - self._memory_before

    def load(self, tag: Path) -> Files:
        wanted = self._tags.index(tag)
        if wanted < self._at or not self.chained:
            self._at, self._files = -1 if self.chained else wanted - 1, {}
        for step in self._tags[self._at + 1 : wanted + 1]:
            self._files = {file.name: self._load_file(file) for file in step.iterdir()}
        self._at = wanted
        return self._files

    def forget(self) -> None:
        self._at, self._files = -1, {}
        super().forget()

    def _load_file(self, file: Path) -> bytes:
        with self._path(file).open("rb") as stored:
            label = zlib.decompress(stored.read(int.from_bytes(stored.read(8), "little")))
            size, header = int.from_bytes(label[:8], "little"), label[8:]
            base = self._base(file.name, header, size)
            return self.decode(stored.read(), base, value_width(header))[:size]

    def _base(self, name: str, header: bytes, size: int) -> bytes | None:
        if not self.chained or name not in self._files:
            return None
        return lined_up(name, self._files[name], header, size) + bytes(-size % WIDEST)

    def _path(self, file: Path) -> Path:
        return self.store / f"{file.parent.name}-{file.name}"


class XorPlanes(Codec):
    """XOR with the previous file, split into byte planes, zstd level 1 on each."""

    modules = ("zstandard",)

    def encode(self, contents: bytes, base: bytes | None, width: int) -> bytes:
        import zstandard

        values = np.frombuffer(contents, np.uint8)
        if base is not None:
            values = values ^ np.frombuffer(base, np.uint8)
        coder = zstandard.ZstdCompressor(level=1)
        return b"".join(coder.compress(values[plane::width].copy().data) for plane in range(width))

    def decode(self, coded: bytes, base: bytes | None, width: int) -> bytes:
        import zstandard

        values = np.empty(zstandard.frame_content_size(coded) * width, np.uint8)
        with zstandard.ZstdDecompressor().stream_reader(coded) as frames:
            for plane in range(width):
                values[plane::width] = np.frombuffer(frames.read(len(values) // width), np.uint8)
        if base is not None:
            values ^= np.frombuffer(base, np.uint8)
        return values.tobytes()


def zipnn_coder(width: int, delta: bool, threads: int = THREADS) -> Any:
    from zipnn import ZipNN

    return ZipNN(
        bytearray_dtype="bfloat16" if width == 2 else "float32",
        delta_compressed_type="byte" if delta else 0,
        threads=threads,
    )


class ZipnnDelta(Codec):
    modules = ("zipnn",)

    def encode(self, contents: bytes, base: bytes | None, width: int) -> bytes:
        coder = zipnn_coder(width, base is not None)
        # Without a base, ZipNN rearranges the bits of its input in place.
        own = bytearray(contents) if base is None else contents
        return bytes(coder.compress(own, delta_second_data=base))

    def decode(self, coded: bytes, base: bytes | None, width: int) -> bytes:
        return bytes(zipnn_coder(width, base is not None).decompress(coded, delta_second_data=base))


class Zipnn(ZipnnDelta):
    chained = False
