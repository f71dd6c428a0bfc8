"""Adds up Meson's test log, pytest's JUnit XML and sanitizer reports into one closing line."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

Verdict = Literal["passed", "failed", "skipped"]

# The time tells a test's own line from its repeat in the summary.
GTEST_LINE = re.compile(r"\[ +(OK|FAILED|SKIPPED) +\] ([^\s,]+\.[^\s,]+).* \(\d+ ms\)$", re.M)
VERDICTS: dict[str, Verdict] = {"OK": "passed", "SKIP": "skipped", "SKIPPED": "skipped"}


class Outcome(NamedTuple):
    verdict: Verdict
    name: str


def meson_outcomes(log: Path) -> Iterator[Outcome]:
    for line in log.read_text(encoding="utf-8").splitlines():
        program = json.loads(line)
        cases = [
            Outcome(VERDICTS.get(word, "failed"), name)
            for word, name in GTEST_LINE.findall(program.get("stdout", ""))
        ]
        yield from cases
        # A program that crashes or hangs names no failed case.
        verdict = VERDICTS.get(program["result"], "failed")
        if all(case.verdict != verdict for case in cases) and (verdict != "passed" or not cases):
            yield Outcome(verdict, f"{program['name']} ({program['result']})")


def junit_outcomes(report: Path) -> Iterator[Outcome]:
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}"
        if case.find("failure") is not None or case.find("error") is not None:
            yield Outcome("failed", name)
        else:
            yield Outcome("passed" if case.find("skipped") is None else "skipped", name)


def outcomes_in(path: Path) -> list[Outcome]:
    if path.stem == "sanitizer":
        return [Outcome("failed", f"a sanitizer's report on process {path.suffix[1:]}")]
    reader = meson_outcomes if path.suffix == ".json" else junit_outcomes
    outcomes = list(reader(path)) if path.exists() else []
    return outcomes or [Outcome("failed", f"no test was recorded in {path.name}")]


def main() -> int:
    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for argument in sys.argv[1:]:
        for verdict, name in outcomes_in(Path(argument)):
            if verdict == "skipped" and os.environ.get("CI") == "true":
                verdict, name = "failed", f"{name} was skipped, which CI=true forbids"
            if verdict != "passed":
                print(f"*** {verdict.upper()}: {name}")
            counts[verdict] += 1
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
