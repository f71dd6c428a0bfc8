"""Transferred tags in TorchRec's own modules. Collected only with --heavy."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent / "trainers/train_torchrec.py"
FIXTURES = Path(__file__).parents[1] / "fixtures/torchrec"
RANGED = ["--input-hash-size", "1000003", "--max-probe", "40", "--reserved-percent", "10"]


def compare_embeddings(*tags):
    command = ["timeout", "280", sys.executable, SCRIPT, "same", *tags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("source", "targets", "flags"),
    [
        ("16", ["8", "12", "sharded-8"], ["--rehash", "--exclude", "optimizer.*"]),
        ("sharded-16", ["sharded-8"], []),
        ("ranged-16", ["ranged-8"], RANGED),
    ],
)
def test_each_id_gets_its_old_embedding(mount, source, targets, flags):
    tags = shutil.copytree(FIXTURES, mount.path / "run")
    for name in targets:
        mount.run("transfer", tags / source, tags / name, "--into", mount.path / name, *flags)
    made = [f"{name}={mount.path / name}" for name in targets]
    done = compare_embeddings(f"{source}={tags / source}", *made)
    assert done.returncode == 0, done.stderr


def test_loading_without_a_transfer_scrambles_them():
    done = compare_embeddings(f"16={FIXTURES / '16'}", f"8={FIXTURES / '16'}")
    assert "gives other embeddings" in done.stderr
