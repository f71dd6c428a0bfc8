"""Measures ckptfs beside its peers and a plain folder. Exits with 1 if a target is missed."""

import argparse
import dataclasses
import signal
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

import kept_weights
import report
import series
import sizes
import speed
import speed_codec
import speed_consolidate
import speed_growth
import speed_import
import speed_remote
from measuring import MB, WrongBytesError, isolated, machine_is_busy, need_modules
from mounting import BINARY, why_no_fuse
from results import Figure, Results


class SpeedPart(NamedTuple):
    summary: str
    measure: Callable[[speed.Setting], Iterator[Figure]]
    series: tuple[str, ...] = ()  # it runs once on each, or once on synthetic values
    modules: tuple[str, ...] = ()


SPEED_PARTS = {
    "save": SpeedPart("saves with and without passthrough", speed.measure_save, ("dense-fp32",)),
    "load": SpeedPart("cold and second loads", speed.measure_load, tuple(speed.COLD_LOAD_TARGETS)),
    "floor": SpeedPart("those loads with nothing to read or decode", speed.measure_floor),
    "import": SpeedPart(
        "importing a series beside zstd",
        speed_import.measure_import,
        ("mixed-adam", "dense-bf16", "lowlr-bf16"),
    ),
    "codec": SpeedPart(
        "coding beside ZipNN", speed_codec.measure_codec, ("dense-bf16", "dense-fp32"), ("zipnn",)
    ),
    "threads": SpeedPart("one thread beside two", speed.measure_threads, ("dense-bf16",)),
    "history": SpeedPart("loads from a long series", speed_growth.measure_history),
    "scale": SpeedPart("ten times the file size", speed_growth.measure_scale),
    "memory": SpeedPart("the daemon's memory with a huge file", speed_growth.measure_memory),
    "tags": SpeedPart("a store with 10,000 tags", speed_growth.measure_tags),
    "consolidate": SpeedPart("ZeRO-3 beside zero_to_fp32", speed_consolidate.measure_consolidate),
    "remote": SpeedPart(
        "S3's bytes, requests and lag", speed_remote.measure_remote, ("lowlr-bf16",)
    ),
    "resume": SpeedPart("bytes fetched for a tag", speed_remote.measure_resume, ("mixed-adam",)),
    "kept": SpeedPart(
        "old tags with only their weights", kept_weights.measure_kept_weights, ("mixed-adam",)
    ),
}
PARTS = {
    "sizes": "every series through every peer",
    "quick": "ckptfs's sizes alone, against recorded baselines; not itself recorded",
    "speed": "all of the following",
    **{name: f"  {part.summary}" for name, part in SPEED_PARTS.items()},
    "report": "writes the recorded results into docs/benchmarks.md; other figures stay, marked",
}
DEFAULT_PARTS = ["sizes", "speed", "report"]


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"no '{unknown[0]}'; choose from {', '.join(known)}")
        return names

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/benchmark",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:13}{text}" for name, text in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, default = parser.add_argument, " ".join(DEFAULT_PARTS)
    add("parts", nargs="*", metavar="PART", type=names_from(PARTS), help=f"default: {default}")
    add("--series", metavar="A,B", type=names_from(sizes.SERIES), help=", ".join(sizes.SERIES))
    add("--peers", metavar="A,B", type=names_from(sizes.PEERS), help=", ".join(sizes.PEERS))
    add("--results", type=Path, help="the JSON file to add to (default: WORK/results.json)")
    add("--megabytes", type=series.positive, default=250, help="least file size in speed parts")
    add("--repeats", type=series.positive, default=3, help="timings behind each median")
    add("--history-saves", type=series.positive, default=1000, help="saves in the history part")
    add("--gibibytes", type=series.positive, default=6, help="file size in the memory part")
    series.add_recipe_options(parser)
    options = parser.parse_intermixed_args()
    options.parts = [part for parts in options.parts for part in parts] or DEFAULT_PARTS
    options.work = options.work.resolve()
    return options


def prepare(names: list[str], options: argparse.Namespace) -> dict[str, Path]:
    """Trains in a child: the measurements fork, which PyTorch's threads would not survive."""
    return isolated(series.folders_of, names, series.recipe_from(options), options.work)


def measure_sizes(options: argparse.Namespace, results: Results, quick: bool) -> Iterator[Figure]:
    peers = options.peers or list(sizes.PEERS)
    for name, folder in prepare(options.series or sizes.SERIES, options).items():
        yield from sizes.run(name, folder, peers, options.work, results, quick)


def collect(name: str, source: Path | None, options: argparse.Namespace) -> list[Figure]:
    torch.set_num_threads(1)  # its idle threads spin, and would take CPUs from the daemon
    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        setting = speed.Setting(
            scratch=Path(scratch),
            source=source,
            size=options.megabytes * MB,
            repeats=options.repeats,
            history_saves=options.history_saves,
            huge_size=options.gibibytes << 30,
        )
        return list(SPEED_PARTS[name].measure(setting))


def measure_speed(name: str, options: argparse.Namespace, results: Results) -> Iterator[Figure]:
    part = SPEED_PARTS[name]
    need_modules(part.modules)
    wanted = [one for one in part.series if one in (options.series or part.series)]
    if part.series and not wanted:
        print(f"{name}: skipped, as it runs only on {', '.join(part.series)}", flush=True)
        return
    sources: list[Path | None] = [*prepare(wanted, options).values()]
    for source in sources or [None]:
        key = f"{name}/{source.name}" if source else name
        print(key, flush=True)
        record = {"busy": machine_is_busy(), "megabytes": options.megabytes}
        figures = isolated(collect, name, source, options)
        results.put("speed", key, record | {"figures": list(map(dataclasses.asdict, figures))})
        yield from figures


def run(part: str, options: argparse.Namespace, results: Results) -> Iterator[Figure]:
    if part == "report":
        report.write(results, list(SPEED_PARTS))
    elif part in ("sizes", "quick"):
        yield from measure_sizes(options, results, quick=part == "quick")
    else:
        for name in SPEED_PARTS if part == "speed" else [part]:
            yield from measure_speed(name, options, results)


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unmount and clean up on the way out
    if not BINARY.exists():
        sys.exit(f"{BINARY} is missing; run tools/build")
    if reason := why_no_fuse():
        sys.exit(f"this benchmark needs a mount, but {reason}")
    options.work.mkdir(parents=True, exist_ok=True)
    results = Results(options.results or options.work / "results.json")
    if set(options.parts) - {"quick", "report"}:
        results.put("machine", "last", report.describe_machine())
    missed = False
    for part in options.parts:
        for figure in run(part, options, results):
            print(f"  {figure}", flush=True)
            missed |= figure.missed()
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WrongBytesError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("interrupted; the finished results are kept")
