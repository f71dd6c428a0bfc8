"""Puts each series through each peer, and holds ckptfs's sizes against its targets."""

import tempfile
import time
import zlib
from pathlib import Path

import series
from measuring import MB, WrongBytesError, isolated, machine_is_busy, need_modules, seconds_of
from peer import Borg, Ckptfs, Files, Peer, Plain, Zstd, read_files
from peer_codecs import XorPlanes, Zipnn, ZipnnDelta
from peer_git_theta import GitTheta, GitThetaSparse
from results import Figure, Record, Results

PEERS: dict[str, type[Peer]] = {
    "plain": Plain,
    "zstd": Zstd,
    "borg": Borg,
    "zipnn": Zipnn,
    "zipnn-delta": ZipnnDelta,
    "xor-planes": XorPlanes,
    "git-theta": GitTheta,
    "git-theta-sparse": GitThetaSparse,
    "ckptfs": Ckptfs,
}

# The bytes that XOR planes adds after the first save, over the bytes that ckptfs adds.
GAIN_TARGETS = {
    "dense-fp32": 1.03,
    "dense-bf16": 1.15,
    "decoder-bf16": None,
    "lowlr-bf16": 2.3,
    "topk-fp32": 1.8,
    "lora-merged": 10,
    series.REAL_PAIR: None,
    "mixed-adam": 1.07,
    "embedding": 1.05,
}
SERIES = list(GAIN_TARGETS)
FIRST_SAVE_TARGET = 1.01  # over ZipNN's size
SPARSE_SERIES, SPARSE_TARGET = "lowlr-bf16", 10  # raw size over stored size


def raw_bytes(tags: list[Path]) -> int:
    return sum(file.stat().st_size for tag in tags for file in tag.iterdir())


def fingerprint(folder: Path) -> str:
    """Tells results on other files apart: training gives other bytes on another machine."""
    tags, checksum = series.tags(folder), 0
    for contents in read_files(tags[-1]).values():
        checksum = zlib.crc32(contents, checksum)
    return f"{len(tags)}-{checksum:08x}"


def check(peer: Peer, tag: Path, files: Files, record: Record) -> None:
    if files != read_files(tag):
        record["wrong_values"] = record.get("wrong_values", 0) + peer.wrong_values(tag, files)


def measure(peer_name: str, folder: Path, work: Path) -> Record:
    kind = PEERS[peer_name]
    tags = series.tags(folder)[: kind.saves_at_most]
    record: Record = {"saves": len(tags), "raw_bytes": raw_bytes(tags)}
    saving = packing = 0.0
    with tempfile.TemporaryDirectory(dir=work) as scratch, kind(Path(scratch)) as peer:
        for tag in tags:
            read_files(tag)  # a trainer saves from memory
            saving += seconds_of(peer.save, tag)
            packing += seconds_of(peer.pack)
            if tag is tags[0]:
                record["first_bytes"] = peer.stored_bytes()
        record["stored_bytes"] = peer.stored_bytes()
        peer.forget()
        start = time.perf_counter()
        files = peer.load(tags[-1])
        record["load_seconds"] = time.perf_counter() - start
        check(peer, tags[-1], files, record)
        for tag in tags[:-1]:
            check(peer, tag, peer.load(tag), record)
        record["peak_bytes"] = peer.peak_bytes
    return record | {"save_seconds": saving / len(tags), "pack_seconds": packing / len(tags)}


def attempt(peer_name: str, folder: Path, work: Path) -> Record:
    """A peer's failure is a result; one of ckptfs ends the run."""
    need_modules(PEERS[peer_name].modules)
    busy = machine_is_busy()
    try:
        return isolated(measure, peer_name, folder, work) | {"busy": busy}
    except (RuntimeError, WrongBytesError) as error:
        if peer_name == "ckptfs":
            raise
        return {"failure": str(error)}


def describe(record: Record) -> str:
    if "failure" in record:
        return f"failed: {record['failure']}"
    return (
        f"{record['stored_bytes'] / MB:.2f} MB, {record['raw_bytes'] / record['stored_bytes']:.2f}x"
        f"; a save {record['save_seconds']:.2f} s, packing it {record['pack_seconds']:.2f} s, "
        f"cold load {record['load_seconds']:.2f} s, {record['peak_bytes'] / MB:.0f} MB of memory"
    )


def records_of(results: Results, name: str, files: str | None = None) -> dict[str, Record]:
    """Each peer's result on the files with that fingerprint; by default on those ckptfs had."""
    records = results.section(f"sizes/{name}")
    files = files or records.get("ckptfs", {}).get("files")
    return {peer: record for peer, record in records.items() if record["files"] == files}


def figures(name: str, records: dict[str, Record]) -> list[Figure]:
    sizes = {peer: record for peer, record in records.items() if "failure" not in record}
    if "ckptfs" not in sizes:
        return []
    ours, found = sizes["ckptfs"], []
    if "xor-planes" in sizes and ours["saves"] > 1:
        theirs, added = (
            (r["stored_bytes"] - r["first_bytes"]) / MB for r in (sizes["xor-planes"], ours)
        )
        title = f"{name}: later saves, XOR planes / ckptfs"
        found.append(Figure(title, theirs, added, "MB", at_least=GAIN_TARGETS[name]))
    if "zipnn" in sizes:
        first, theirs = ours["first_bytes"] / MB, sizes["zipnn"]["first_bytes"] / MB
        title = f"{name}: first save, ckptfs / ZipNN"
        found.append(Figure(title, first, theirs, "MB", at_most=FIRST_SAVE_TARGET))
    if name == SPARSE_SERIES:
        raw, stored = ours["raw_bytes"] / MB, ours["stored_bytes"] / MB
        title = f"{name}: all saves, raw / ckptfs"
        found.append(Figure(title, raw, stored, "MB", at_least=SPARSE_TARGET))
    return found


def run(
    name: str, folder: Path, peers: list[str], work: Path, results: Results, quick: bool
) -> list[Figure]:
    """A quick run is for tuning: it reuses the baselines, and does not record ckptfs's result."""
    files = fingerprint(folder)
    records = records_of(results, name, files)
    if quick:
        peers = [*(peer for peer in ("xor-planes", "zipnn") if peer not in records), "ckptfs"]
    for peer in peers:
        records[peer] = attempt(peer, folder, work) | {"files": files}
        print(f"{name}, {peer}: {describe(records[peer])}", flush=True)
        if not (quick and peer == "ckptfs"):
            results.put(f"sizes/{name}", peer, records[peer])
    return figures(name, records) if "ckptfs" in peers else []
