"""Clocks, caches, disk and memory, as seen from outside the program under test."""

import importlib
import multiprocessing
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

MB = 1_000_000
MIB = 1 << 20
LIMIT_SECONDS = 3600
BUSY_CORES = 0.5

T = TypeVar("T")


class WrongBytesError(Exception):
    """Something did not read back as it was written."""


def need_modules(names: Iterable[str]) -> None:
    """Imports them now, so that no clock counts the import."""
    for name in names:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise SystemExit(f"{error}; install tools/support/requirements-peers.txt") from error


def seconds_of(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    outcome = work(*arguments)
    seconds = time.perf_counter() - start
    del outcome  # freed only once the clock has stopped
    return seconds


def evict(folder: Path) -> None:
    """Drops a folder's files from the page cache. Only clean pages go, so it flushes first."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_bytes(folder: Path) -> int:
    """Counted by du, so that no figure rests on a store's own accounts."""
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


def peak_memory_bytes(process: int | str = "self") -> int:
    report = Path(f"/proc/{process}/status").read_text(encoding="utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+) kB", report)[0]) * 1024


def reset_peak_memory() -> int:
    """Lowers this process's peak to its present size, and returns that."""
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")
    return peak_memory_bytes()


def machine_is_busy() -> bool:
    """Whether other programs are using the CPU. Call it while the benchmark is at rest."""

    def working_seconds() -> float:
        fields = Path("/proc/stat").read_text(encoding="utf-8").split()
        return sum(map(int, fields[1:4])) / os.sysconf("SC_CLK_TCK")

    pause = 0.25
    before = working_seconds()
    time.sleep(pause)
    return working_seconds() - before > BUSY_CORES * pause


def isolated(work: Callable[..., T], *arguments: Any) -> T:
    """Runs in a child process, so that threads, leaks and crashes do not reach the next result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()
