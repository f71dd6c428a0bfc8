"""What the size benchmark asks of a way to keep checkpoints, and the simple ways."""

import abc
import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from measuring import LIMIT_SECONDS, WrongBytesError, disk_bytes, evict
from mounting import Mount

Files = dict[str, bytes]
COMMAND_SECONDS = 300
TIMED_OUT = 124  # the status of `timeout`, which also ends what the command started


def read_files(folder: Path) -> Files:
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


class Peer(contextlib.ExitStack, abc.ABC):
    """Keeps the tags of one series under `scratch`, for the length of a `with` block."""

    modules: tuple[str, ...] = ()
    saves_at_most: int | None = None

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self.scratch = scratch
        self.store = scratch / "store"
        self.store.mkdir()
        self.peak_bytes = 0

    @abc.abstractmethod
    def save(self, tag: Path) -> None:
        """All that a trainer would wait for."""

    def pack(self) -> None:
        """Waits for the work that goes on behind a trainer's back."""

    @abc.abstractmethod
    def load(self, tag: Path) -> Files:
        """Reads a tag back. `tag` only supplies the names."""

    def stored_bytes(self) -> int:
        return disk_bytes(self.store)

    def forget(self) -> None:
        """Empties every cache, so that the next load is cold."""
        evict(self.store)

    def wrong_values(self, tag: Path, files: Files) -> int:
        """Judges files that came back with other bytes than were saved."""
        raise WrongBytesError(f"{tag} did not read back as it was written")

    def run(self, *command: str | Path, folder: Path | None = None, **variables: str) -> bytes:
        """A command's output. Its peak memory counts as the peer's."""
        peak = self.scratch / "peak"
        watchdog = ["timeout", str(COMMAND_SECONDS)]
        done = subprocess.run(
            [*watchdog, "time", "--quiet", "--format=%M", "--output", peak, *command],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode == TIMED_OUT:
            raise RuntimeError(f"no answer in {COMMAND_SECONDS} s")
        if done.returncode != 0:
            raise RuntimeError(self.cause_of_failure(done.stderr.decode(errors="replace")))
        self.peak_bytes = max(self.peak_bytes, int(peak.read_bytes()) * 1024)
        return done.stdout

    def cause_of_failure(self, errors: str) -> str:
        return errors.strip()


class Plain(Peer):
    def save(self, tag: Path) -> None:
        shutil.copytree(tag, self.store / tag.name)

    def load(self, tag: Path) -> Files:
        return read_files(self.store / tag.name)


class Zstd(Peer):
    def save(self, tag: Path) -> None:
        for file in tag.iterdir():
            self.run("zstd", "-3", "-T0", file, "-o", self._path(file))

    def load(self, tag: Path) -> Files:
        return {file.name: self.run("zstd", "-dc", self._path(file)) for file in tag.iterdir()}

    def _path(self, file: Path) -> Path:
        return self.store / f"{file.parent.name}-{file.name}.zst"


class Borg(Peer):
    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self._borg("init", "--encryption=none")

    def save(self, tag: Path) -> None:
        self._borg("create", "--compression=zstd,3", f"::{tag.name}", ".", folder=tag)

    def load(self, tag: Path) -> Files:
        names = [file.name for file in tag.iterdir()]
        return {name: self._borg("extract", "--stdout", f"::{tag.name}", name) for name in names}

    def _borg(self, *arguments: str, folder: Path | None = None) -> bytes:
        places = {"BORG_REPO": str(self.store), "BORG_BASE_DIR": str(self.scratch / "home")}
        return self.run("borg", *arguments, folder=folder, **places)


class Ckptfs(Peer):
    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self._mount = self.enter_context(Mount(scratch, limit_seconds=LIMIT_SECONDS))

    def save(self, tag: Path) -> None:
        shutil.copytree(tag, self._mount.path / tag.name)

    def pack(self) -> None:
        self._mount.sync()

    def load(self, tag: Path) -> Files:
        files = read_files(self._mount.path / tag.name)
        self._note_peak()
        return files

    def stored_bytes(self) -> int:
        self._note_peak()
        with self._mount.unmounted():
            return super().stored_bytes()

    def forget(self) -> None:
        self._note_peak()
        self._mount.remount_cold()

    def _note_peak(self) -> None:
        self.peak_bytes = max(self.peak_bytes, self._mount.peak_memory_bytes())
