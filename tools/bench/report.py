"""Turns the results into the tables of docs/benchmarks.md, between its pairs of markers."""

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import chart
import sizes
from measuring import MB, need_modules
from results import Figure, Record, Results

PAGE = Path(__file__).resolve().parents[2] / "docs/benchmarks.md"
TRAINING_STATE = ["mixed-adam", "embedding"]
WEIGHTS = [name for name in sizes.SERIES if name not in TRAINING_STATE]
BUSY, SHORTENED, INEXACT = "†", "‡", "§"
NOTES = {
    BUSY: "Timed while other programs kept the machine busy, so too slow by an unknown factor.",
    SHORTENED: "On the first two saves only; compare it by the bytes that a later save adds.",
    INEXACT: "Some values came back changed; see [what failed](#what-failed).",
}

Sizes = dict[str, dict[str, Record]]  # by series, then by peer


def describe_machine() -> Record:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    lines = [f"| {' | '.join(row)} |" for row in [heading, rule, *rows]]
    if len(lines) == 2:
        return "Not measured."
    text = "\n".join(lines)
    return "\n\n".join([text, *(f"{mark} {note}" for mark, note in NOTES.items() if mark in text)])


def peer_table(found: Sizes, names: list[str], cell: Callable[[Record, Record], str]) -> str:
    """`cell` is given a peer's record and ckptfs's."""

    def row(name: str) -> Iterator[str]:
        yield f"`{name}`"
        for record in map(found[name].get, sizes.PEERS):
            if record is None or "failure" in record:
                yield "not run" if record is None else "fails"
            else:
                yield cell(record, found[name]["ckptfs"])

    return table(["Series", *sizes.PEERS], [list(row(name)) for name in names if name in found])


def ratio_cell(record: Record, ours: Record) -> str:
    marks = SHORTENED * (record["saves"] < ours["saves"]) + INEXACT * inexact(record)
    return f"{record['raw_bytes'] / record['stored_bytes']:.2f}{marks}"


def added_cell(record: Record, _: Record) -> str:
    added = (record["stored_bytes"] - record["first_bytes"]) / max(1, record["saves"] - 1)
    return f"{added / MB:.2f}{INEXACT * inexact(record)}"


def memory_cell(record: Record, _: Record) -> str:
    return f"{record['peak_bytes'] / MB:.0f}" if record["peak_bytes"] else "-"


def seconds_cell(key: str) -> Callable[[Record, Record], str]:
    return lambda record, _: f"{record[key]:.2f}{BUSY * record['busy']}"


def inexact(record: Record) -> bool:
    return bool(record.get("wrong_values"))


def pack_table(found: Sizes) -> str:
    rows = []
    for name, records in found.items():
        ours = records["ckptfs"]
        megabytes = f"{ours['raw_bytes'] / ours['saves'] / MB:.0f}"
        rows.append([f"`{name}`", megabytes, seconds_cell("pack_seconds")(ours, ours)])
    return table(["Series", "MB a save", "Seconds to pack it"], rows)


def figure_table(figures: Iterable[tuple[Figure, bool]]) -> str:
    rows = [
        [
            figure.name,
            f"{figure.value:.4g} / {figure.baseline:.4g} {figure.unit}{BUSY * busy}",
            f"{figure.ratio():.3f}",
            figure.target(),
            figure.verdict().replace("MISSED", "**missed**"),
        ]
        for figure, busy in figures
    ]
    return table(["Figure", "Measured", "Ratio", "Target", "Verdict"], rows)


def failures(found: Sizes) -> str:
    """One line for each peer and fault, with the series that showed it."""
    faults: dict[tuple[str, str], list[str]] = {}
    for name, records in found.items():
        for peer, record in records.items():
            if "failure" in record:
                fault = f"stopped with `{' '.join(record['failure'].split())[:160]}`"
            elif inexact(record):
                fault = f"changed {record['wrong_values']:,} of the values"
            elif "wrong_values" in record:
                fault = "gave back equal tensors in a file of other bytes"
            else:
                continue
            faults.setdefault((peer, fault), []).append(f"`{name}`")
    lines = [f"- {peer} {fault} on {', '.join(on)}." for (peer, fault), on in faults.items()]
    return "\n".join(sorted(lines)) or "Nothing."


def machine_line(results: Results) -> str:
    if not (machine := results.section("machine").get("last")):
        return "Not measured."
    memory = machine["memory_bytes"] / (1 << 30)
    return (
        f"Measured on {machine['cores']} cores ({machine['cpu']}) with {memory:.0f} GiB of memory."
    )


def sections(results: Results, found: Sizes) -> dict[str, str]:
    size_figures = [figure for name in found for figure in sizes.figures(name, found[name])]
    return {
        "machine": machine_line(results),
        "weights": peer_table(found, WEIGHTS, ratio_cell),
        "training-state": peer_table(found, TRAINING_STATE, ratio_cell),
        "added": peer_table(found, sizes.SERIES, added_cell),
        "size-targets": figure_table((figure, False) for figure in size_figures),
        "failures": failures(found),
        "save": peer_table(found, sizes.SERIES, seconds_cell("save_seconds")),
        "pack": pack_table(found),
        "load": peer_table(found, sizes.SERIES, seconds_cell("load_seconds")),
        "memory": peer_table(found, sizes.SERIES, memory_cell),
        "speed-targets": figure_table(
            (Figure(**figure), record["busy"])
            for record in results.section("speed").values()
            for figure in record["figures"]
        ),
    }


def comparable_ratios(records: dict[str, Record]) -> dict[str, float]:
    """Of the peers that kept every save exactly."""
    return {
        peer: record["raw_bytes"] / record["stored_bytes"]
        for peer, record in records.items()
        if record.get("saves") == records["ckptfs"]["saves"] and not inexact(record)
    }


def write(results: Results) -> None:
    need_modules(["matplotlib"])
    found = {name: records for name in sizes.SERIES if (records := sizes.records_of(results, name))}
    if not found:
        raise SystemExit(f"{results.path} has no sizes of ckptfs to report; run the part 'sizes'")
    page = PAGE.read_text(encoding="utf-8")
    for name, text in sections(results, found).items():
        opening, closing = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        if opening not in page or closing not in page:
            raise SystemExit(f"{PAGE} has lost a marker of its '{name}' table; put it back")
        page = f"{page[: page.index(opening)]}{opening}\n{text}\n\n{page[page.index(closing) :]}"
    PAGE.write_text(page, encoding="utf-8")
    panels = {
        title: {name: comparable_ratios(found[name]) for name in names if name in found}
        for title, names in [("Weights", WEIGHTS), ("Whole training state", TRAINING_STATE)]
    }
    chart.draw({title: panel for title, panel in panels.items() if panel}, PAGE.with_suffix(".svg"))
    print(f"wrote {PAGE} and its chart")
