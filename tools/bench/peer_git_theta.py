"""git-theta as a peer: one commit a save, and a checkout to load."""

import io
import os
import shutil
import sysconfig
from pathlib import Path

import safetensors.torch
import torch

from measuring import disk_bytes
from peer import Files, Peer, read_files
from training import Tensors


def parse(name: str, contents: bytes) -> Tensors:
    if name.endswith(".safetensors"):
        return safetensors.torch.load(contents)
    return dict(torch.load(io.BytesIO(contents)))


class GitTheta(Peer):
    modules = ("git_theta",)
    saves_at_most = 2  # it is slow: it starts several processes for each tensor
    update_type = "dense"

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self._saved = False
        self._git("init", "--quiet")
        self._git("config", "user.name", "benchmark")
        self._git("config", "user.email", "benchmark@localhost")
        self._git("lfs", "install")
        self._git("theta", "install")
        # Its sparse updates insist on a file of ready-made ones, which may be empty.
        torch.save({}, scratch / "no-updates.pt")
        safetensors.torch.save_file({}, scratch / "no-updates.safetensors")

    def save(self, tag: Path) -> None:
        for file in sorted(tag.iterdir()):
            shutil.copyfile(file, self.store / file.name)
            if not self._saved:
                self._git("theta", "track", file.name, file=file)
            self._git("add", file.name, file=file)
            self._git("commit", "--allow-empty", "--message", tag.name, file=file)
        self._git("tag", tag.name)
        self._saved = True

    def load(self, tag: Path) -> Files:
        return {
            file.name: self._git("cat-file", "--filters", f"{tag.name}:{file.name}", file=file)
            for file in tag.iterdir()
        }

    def stored_bytes(self) -> int:
        return disk_bytes(self.store / ".git")

    def wrong_values(self, tag: Path, files: Files) -> int:
        """It writes files anew from their tensors, and so never promised the same bytes."""
        wrong = 0
        for name, contents in read_files(tag).items():
            loaded = parse(name, files[name])
            for key, saved in parse(name, contents).items():
                one, other = (t.reshape(-1, 1).view(torch.uint8) for t in (saved, loaded[key]))
                wrong += int((one != other).any(1).sum())
        return wrong

    def cause_of_failure(self, errors: str) -> str:
        exceptions = [line for line in errors.splitlines() if line.split(":")[0].endswith("Error")]
        return exceptions[-1] if exceptions else errors.strip()

    def _git(self, *arguments: str, file: Path | None = None) -> bytes:
        suffix = file.suffix if file else ""
        return self.run(
            "git",
            *arguments,
            folder=self.store,
            HOME=str(self.scratch),  # `install` edits the user's Git settings
            XDG_CONFIG_HOME=str(self.scratch),
            GIT_CONFIG_GLOBAL=str(self.scratch / ".gitconfig"),
            PATH=sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            GIT_THETA_CHECKPOINT_TYPE="safetensors" if suffix == ".safetensors" else "pytorch",
            GIT_THETA_UPDATE_TYPE=self.update_type if self._saved else "dense",
            GIT_THETA_UPDATE_DATA_PATH=str(self.scratch / f"no-updates{suffix}"),
        )


class GitThetaSparse(GitTheta):
    update_type = "sparse"
