"""The results file, and figures that are held against a target."""

import dataclasses
import fcntl
import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Figure:
    """`value` over `baseline`, which may have to stay within `at_most` or reach `at_least`."""

    name: str
    value: float
    baseline: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def ratio(self) -> float:
        return self.value / self.baseline

    def missed(self) -> bool:
        too_high = self.at_most is not None and self.ratio() > self.at_most
        return too_high or (self.at_least is not None and self.ratio() < self.at_least)

    def sides(self) -> str:
        return f"{self.value:.4g} / {self.baseline:.4g} {self.unit}"

    def __str__(self) -> str:
        text = f"{self.name}: {self.sides()} = {self.ratio():.3f}"
        verdict = "MISSED" if self.missed() else "met"
        if self.at_most is not None:
            return f"{text} ≤ {self.at_most:g} {verdict}"
        return text if self.at_least is None else f"{text} ≥ {self.at_least:g} {verdict}"


class Results:
    """A JSON file of SECTION -> KEY -> record. Several runs may add to it at once."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def section(self, name: str) -> dict[str, Record]:
        return self._read().get(name, {})

    def put(self, section: str, key: str, record: Record) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            everything = self._read()
            everything.setdefault(section, {})[key] = record
            draft = self.path.with_suffix(".partial")
            draft.write_text(json.dumps(everything, indent=1) + "\n", encoding="utf-8")
            draft.replace(self.path)

    def _read(self) -> dict[str, dict[str, Record]]:
        if not self.path.exists():
            return {}
        try:
            return dict(json.loads(self.path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise SystemExit(f"{self.path} holds no results ({error}); name another") from error
