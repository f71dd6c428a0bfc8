"""Measures ckptfs beside its peers and a plain folder. Exits with 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import series
import sizes
from measuring import WrongBytesError, isolated
from mounting import BINARY, why_no_fuse
from results import Figure, Results

PARTS = {
    "sizes": "every series through every peer",
    "quick": "ckptfs's sizes alone, against recorded baselines; not itself recorded",
}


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
        epilog="parts:\n" + "\n".join(f"  {name:9}{text}" for name, text in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", type=names_from(PARTS), help="default: sizes")
    add("--series", metavar="A,B", type=names_from(sizes.SERIES), help=", ".join(sizes.SERIES))
    add("--peers", metavar="A,B", type=names_from(sizes.PEERS), help=", ".join(sizes.PEERS))
    add("--results", type=Path, help="the JSON file to add to (default: WORK/results.json)")
    series.add_recipe_options(parser)
    options = parser.parse_intermixed_args()
    options.parts = [part for parts in options.parts for part in parts] or ["sizes"]
    options.work = options.work.resolve()
    return options


def measure_sizes(options: argparse.Namespace, results: Results, quick: bool) -> Iterator[Figure]:
    names, recipe = options.series or sizes.SERIES, series.recipe_from(options)
    isolated(series.make, [name for name in names if name in series.RUNS], recipe, options.work)
    for name in names:
        folder = isolated(series.folder_of, name, recipe, options.work)
        peers = options.peers or list(sizes.PEERS)
        yield from sizes.run(name, folder, peers, options.work, results, quick)


def main() -> int:
    options = parse_options()
    if not BINARY.exists():
        sys.exit(f"{BINARY} is missing; run tools/build")
    if reason := why_no_fuse():
        sys.exit(f"this benchmark needs a mount, but {reason}")
    options.work.mkdir(parents=True, exist_ok=True)
    results = Results(options.results or options.work / "results.json")
    missed = False
    for part in options.parts:
        for figure in measure_sizes(options, results, quick=part == "quick"):
            print(f"  {figure}", flush=True)
            missed |= figure.missed()
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WrongBytesError as error:
        sys.exit(str(error))
