"""`ckptfs import` of a whole series beside zstd, and the time in which it cannot use more cores."""

import contextlib
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import series
from measuring import LIMIT_SECONDS, WrongBytesError, evict
from mounting import BINARY
from peer import read_files
from results import Figure
from sizes import raw_bytes
from speed import Setting, two_cpus, warm_free_pages
from workloads import tiled_series

CPU_TARGET, WALL_TARGET = 0.7, 0.5
SAMPLE_SECONDS = 0.002

Command = list[str | Path]


class Cost(NamedTuple):
    cpu: float
    wall: float


class Phases(NamedTuple):
    """Seconds, by what a process's threads were doing."""

    whole: float
    alone: float  # one works
    disk: float  # none works, and one waits for the disk
    idle: float  # none works, for any other reason


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost_of(command: Command, folder: Path) -> Cost:
    cpu, start = children_cpu_seconds(), time.perf_counter()
    # subprocess's own timeout would poll, and so round the time up.
    watchdog = ["timeout", "--foreground", str(LIMIT_SECONDS)]
    subprocess.run([*watchdog, *command], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return Cost(children_cpu_seconds() - cpu, time.perf_counter() - start)


def thread_states(process: int) -> str:
    """A letter for each thread, as `ps` shows them."""
    states = ""
    for thread in Path(f"/proc/{process}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            states += (thread / "stat").read_text(encoding="utf-8").rpartition(") ")[2][:1]
    return states


def phases_of(command: Command) -> Phases:
    """A thread that waits for a CPU is in state R too, so the sampler hides none by running."""
    alone = disk = idle = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        start = last = time.perf_counter()
        while process.poll() is None:
            if last - start > LIMIT_SECONDS:
                process.kill()
            time.sleep(SAMPLE_SECONDS)
            states, now = thread_states(process.pid), time.perf_counter()
            if states.count("R") == 1:
                alone += now - last
            elif "R" not in states and "D" in states:
                disk += now - last
            elif "R" not in states:
                idle += now - last
            last = now
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Phases(last - start, alone, disk, idle)


def check_imported(store: Path, tag: Path, copy: Path) -> None:
    cost_of([BINARY, "export", f"run/{tag.name}", copy, "--store", store], store.parent)
    if read_files(copy) != read_files(tag):
        raise WrongBytesError(f"{tag} did not read back as it was imported")


def measure_import(setting: Setting) -> Iterator[Figure]:
    os.sched_setaffinity(0, two_cpus())
    source = tiled_series(setting.tags(), setting.size, setting.scratch / "tiled")
    evict(source)  # so that no clock runs while it is written back
    tags, out = series.tags(source), setting.scratch / "out"
    importing: Command = [BINARY, "import", source, "run", "--store", out]
    files = [file.relative_to(source) for tag in tags for file in sorted(tag.iterdir())]
    zstd: Command = ["zstd", "-q", "-3", "-T1", "--output-dir-mirror", out, *files]

    @contextlib.contextmanager
    def warmed() -> Iterator[None]:
        for tag in tags:
            read_files(tag)
        warm_free_pages(setting, raw_bytes(tags))
        yield
        shutil.rmtree(out)

    ours, theirs = [], []
    for _ in range(setting.repeats):
        with warmed():
            theirs.append(cost_of(zstd, source))
        with warmed():
            ours.append(cost_of(importing, source))
    with warmed():
        phases = phases_of(importing)
        check_imported(out, tags[-1], setting.scratch / "exported")

    name = setting.tags()[0].parent.name
    cpu = median(cost.cpu for cost in ours), median(cost.cpu for cost in theirs)
    wall = median(cost.wall for cost in ours), median(cost.wall for cost in theirs)
    yield Figure(f"{name}: CPU time, import / zstd", *cpu, "s", CPU_TARGET)
    yield Figure(f"{name}: wall time on two cores, import / zstd", *wall, "s", WALL_TARGET)
    for phase, seconds in [
        ("at most one thread works", phases.alone + phases.disk + phases.idle),
        ("one thread works alone", phases.alone),
        ("none works, waiting for the disk", phases.disk),
    ]:
        yield Figure(f"{name}: {phase} / the whole import", seconds, phases.whole, "s")
