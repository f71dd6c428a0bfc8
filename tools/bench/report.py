"""Turns the results into the tables of docs/benchmarks.md, between its pairs of markers.

What the results lack is read from the page and kept with a mark, so a run may measure any part.
"""

import os
import platform
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import chart
import sizes
from measuring import MB, need_modules
from results import Figure, Record, Results

PAGE = Path(__file__).resolve().parents[2] / "docs/benchmarks.md"
TRAINING_STATE = ["mixed-adam", "embedding"]
WEIGHTS = [name for name in sizes.SERIES if name not in TRAINING_STATE]
NOT_RUN, FAILS = "not run", "fails"
BUSY, SHORTENED, INEXACT, EARLIER = "†", "‡", "§", "¶"
NOTES = {
    BUSY: "Timed while other programs kept the machine busy, so too slow by an unknown factor.",
    SHORTENED: "On the first two saves only; compare it by the bytes that a later save adds.",
    INEXACT: "Some values came back changed; see [what failed](#what-failed).",
    EARLIER: "From an earlier run. Its machine, its ckptfs and the bytes of its series may differ.",
}

Sizes = dict[str, dict[str, Record]]  # by series, then by peer
Cells = dict[str, dict[str, str]]  # by a row's first cell, then by column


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


def cells_in(text: str) -> Cells:
    """Reads back what `table` wrote."""
    rows = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| ")]
    return {row[0]: dict(zip(rows[0][1:], row[1:], strict=True)) for row in rows[2:]}


def earlier(cell: str) -> str:
    return cell if cell == NOT_RUN or cell.endswith(EARLIER) else cell + EARLIER


def peer_table(
    old: str, found: Sizes, names: list[str], cell: Callable[[Record, Record], str]
) -> str:
    """`cell` is given a peer's record and ckptfs's."""
    kept = cells_in(old)

    def text(name: str, peer: str) -> str:
        if (record := found.get(name, {}).get(peer)) is None:
            return earlier(kept.get(f"`{name}`", {}).get(peer, NOT_RUN))
        return FAILS if "failure" in record else cell(record, found[name]["ckptfs"])

    rows = [
        [f"`{name}`", *(text(name, peer) for peer in sizes.PEERS)]
        for name in names
        if name in found or f"`{name}`" in kept
    ]
    return table(["Series", *sizes.PEERS], rows)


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


def pack_table(old: str, found: Sizes) -> str:
    kept, rows = cells_in(old), []
    for name in sizes.SERIES:
        if name in found:
            ours = found[name]["ckptfs"]
            megabytes = f"{ours['raw_bytes'] / ours['saves'] / MB:.0f}"
            rows.append([f"`{name}`", megabytes, seconds_cell("pack_seconds")(ours, ours)])
        elif f"`{name}`" in kept:
            megabytes, seconds = kept[f"`{name}`"].values()
            rows.append([f"`{name}`", megabytes, earlier(seconds)])
    return table(["Series", "MB a save", "Seconds to pack it"], rows)


def speed_table(old: str, results: Results, parts: list[str]) -> str:
    """A part that has any result loses all of its earlier rows."""
    rows = []
    for part in parts:
        label = f"`{part}` "
        measured = [
            [label + figure.name, figure.sides() + BUSY * record["busy"], f"{figure.ratio():.3f}"]
            for key, record in results.section("speed").items()
            if key.partition("/")[0] == part
            for figure in (Figure(**fields) for fields in record["figures"])
        ]
        rows += measured or [
            [title, earlier(cells["Measured"]), cells["Ratio"]]
            for title, cells in cells_in(old).items()
            if title.startswith(label)
        ]
    return table(["Figure", "Measured", "Ratio"], rows)


def fault_of(record: Record) -> str | None:
    if "failure" in record:
        return f"stopped with `{' '.join(record['failure'].split())[:160]}`"
    if inexact(record):
        return f"changed {record['wrong_values']:,} of the values"
    return "gave back equal tensors in a file of other bytes" if "wrong_values" in record else None


def failures(old: str, found: Sizes) -> str:
    """One line for each peer and fault, with the series that showed it."""
    faults = {
        (peer, name): fault
        for peer, fault, names in re.findall(r"^- (\S+) (.+) on (`.+`)\.$", old, re.MULTILINE)
        for name in names.split(", ")
    }
    for name, records in found.items():
        faults |= {(peer, f"`{name}`"): fault_of(record) for peer, record in records.items()}
    shown_by: dict[str, list[str]] = {}
    for (peer, name), fault in sorted(faults.items()):
        if fault:
            shown_by.setdefault(f"{peer} {fault}", []).append(name)
    lines = [f"- {fault} on {', '.join(names)}." for fault, names in shown_by.items()]
    return "\n".join(sorted(lines)) or "Nothing."


def machine_line(machine: Record) -> str:
    memory = machine["memory_bytes"] / (1 << 30)
    return (
        f"Measured on {machine['cores']} cores ({machine['cpu']}) with {memory:.0f} GiB of memory."
    )


def section_writers(results: Results, speed_parts: list[str]) -> dict[str, Callable[[str], str]]:
    """Each is given the text that its section has now."""
    found = {name: records for name in sizes.SERIES if (records := sizes.records_of(results, name))}
    if not found and not results.section("speed"):
        raise SystemExit(f"{results.path} has nothing of ckptfs to report; run another part first")
    return {
        "machine": lambda _: machine_line(results.section("machine")["last"]),
        "weights": lambda old: peer_table(old, found, WEIGHTS, ratio_cell),
        "training-state": lambda old: peer_table(old, found, TRAINING_STATE, ratio_cell),
        "added": lambda old: peer_table(old, found, sizes.SERIES, added_cell),
        "failures": lambda old: failures(old, found),
        "save": lambda old: peer_table(old, found, sizes.SERIES, seconds_cell("save_seconds")),
        "pack": lambda old: pack_table(old, found),
        "load": lambda old: peer_table(old, found, sizes.SERIES, seconds_cell("load_seconds")),
        "memory": lambda old: peer_table(old, found, sizes.SERIES, memory_cell),
        "speed": lambda old: speed_table(old, results, speed_parts),
    }


def comparable_ratios(text: str) -> chart.Panel:
    """Those in a table whose peer kept every save exactly, and so has no mark against it."""
    return {
        name.strip("`"): {
            peer: float(ratio[1])
            for peer, cell in cells.items()
            if (ratio := re.fullmatch(rf"([\d.]+){EARLIER}?", cell))
        }
        for name, cells in cells_in(text).items()
    }


def write(results: Results, speed_parts: list[str]) -> None:
    need_modules(["matplotlib"])
    page, texts = PAGE.read_text(encoding="utf-8"), {}
    for name, writer in section_writers(results, speed_parts).items():
        opening, closing = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        if opening not in page or closing not in page:
            raise SystemExit(f"{PAGE} has lost a marker of its '{name}' table; put it back")
        start, end = page.index(opening) + len(opening), page.index(closing)
        texts[name] = writer(page[start:end])
        page = f"{page[:start]}\n{texts[name]}\n\n{page[end:]}"
    PAGE.write_text(page, encoding="utf-8")
    panels = {
        "Weights": comparable_ratios(texts["weights"]),
        "Whole training state": comparable_ratios(texts["training-state"]),
    }
    chart.draw({title: panel for title, panel in panels.items() if panel}, PAGE.with_suffix(".svg"))
    print(f"wrote {PAGE} and its chart")
