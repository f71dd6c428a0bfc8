"""Drives the real binary and a real mount, for benchmarks and the framework tests."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import measuring

BUILD = Path(__file__).resolve().parents[2] / "build"
BINARY = Path(os.environ.get("CKPTFS_PROGRAM", BUILD / "ckptfs"))
START_SECONDS = 30


def helper_program(name: str) -> Path:
    path = BUILD / "tools/bench" / name
    if not path.exists():
        raise SystemExit(f"{path} is missing; run tools/build {name}")
    return path


def why_no_fuse() -> str | None:
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "/dev/fuse is missing or not open to this user"
    if not shutil.which("fusermount3"):
        return "fusermount3 is missing; install the fuse3 package"
    return None


class Mount:
    """FOLDER/store, served at FOLDER/ckpt for the length of a `with` block.

    The daemon is killed after `limit_seconds`. That frees a caller that is stuck in a system call
    or a page fault, which no timeout inside Python can do.
    """

    def __init__(
        self,
        folder: Path,
        *options: str,
        limit_seconds: int = 300,
        environment: dict[str, str] | None = None,
    ) -> None:
        self._environment = environment
        self.store = folder / "store"
        self.path = folder / "ckpt"
        self._options = options
        self._is_killed = False
        self._limit_seconds = limit_seconds

    def __enter__(self) -> "Mount":
        self._start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None and not self._is_killed:
                self._unmount()
        finally:
            self._clean_up()

    def kill(self) -> None:
        """As when the machine is preempted: nothing more is packed or uploaded."""
        self._is_killed = True
        self._clean_up()

    def remount(self) -> None:
        self._unmount()
        self._start()

    def remount_cold(self) -> None:
        """Also drops the store from the page cache."""
        with self.unmounted():
            measuring.evict(self.store)

    @contextlib.contextmanager
    def unmounted(self) -> Iterator[None]:
        self._unmount()
        yield
        self._start()

    def run(self, *arguments: str | Path) -> str:
        """The output of a ckptfs command, which must succeed."""
        return subprocess.check_output(
            [BINARY, *arguments], text=True, timeout=self._limit_seconds, env=self._environment
        )

    def sync(self) -> None:
        self.run("sync", self.path)

    def upload(self) -> None:
        self.run("sync", self.path, "--uploads")

    def status(self) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.run("status", self.path, "--json"))
        return report

    def peak_memory_bytes(self) -> int:
        """The daemon's largest resident size since it started."""
        return measuring.peak_memory_bytes(self._daemon_pid)

    def _start(self) -> None:
        watchdog = ["timeout", "--verbose", "--signal=KILL", str(self._limit_seconds)]
        print_pid = ["sh", "-c", 'echo $$; exec "$@" >&2', "sh"]
        daemon = [str(BINARY), "mount", str(self.store), str(self.path), "-f", *self._options]
        self._watchdog = subprocess.Popen(
            [*watchdog, *print_pid, *daemon], stdout=subprocess.PIPE, env=self._environment
        )
        try:
            assert self._watchdog.stdout is not None
            with self._watchdog.stdout as output:
                self._daemon_pid = int(output.readline())
            self._wait_until_serving()
        except BaseException:
            self._clean_up()
            raise

    def _wait_until_serving(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not os.path.ismount(self.path):
            if self._watchdog.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"ckptfs did not mount {self.path}; see its standard error")
            time.sleep(0.01)

    def _unmount(self) -> None:
        self.run("unmount", self.path)
        if status := self._watchdog.wait(self._limit_seconds):
            raise RuntimeError(f"the daemon ended with status {status}")

    def _clean_up(self) -> None:
        if self._watchdog.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)  # timeout leads its own group
            self._watchdog.wait()
        # Fails, harmlessly, when nothing is mounted.
        subprocess.run(["fusermount3", "-uzq", self.path], check=False, timeout=START_SECONDS)
