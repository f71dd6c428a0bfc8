"""A store and a remote of format 1, which use every coding, must open in every later release."""

import hashlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from mounting import Mount

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
EXPECTED = json.loads((FIXTURE / "sha256.json").read_text())


def hashes_in(folder):
    return {
        str(path.relative_to(folder)): (
            f"-> {path.readlink()}"
            if path.is_symlink()
            else hashlib.sha256(path.read_bytes()).hexdigest()
        )
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture
def old(mount, tmp_path):
    """Copies of the two. It takes `mount` so that it skips, or fails, where there is no FUSE."""
    return Path(shutil.copytree(FIXTURE, tmp_path / "old"))


def test_the_store_uses_every_coding(old):
    index = sqlite3.connect(old / "store/index.sqlite")
    assert {coding for (coding,) in index.execute("SELECT coding FROM blocks")} == set(range(11))
    assert index.execute("SELECT count(*) FROM contents WHERE staged").fetchone() == (1,)
    index.close()


@pytest.mark.parametrize("index", ["as it is", "rebuilt"])
def test_the_store_opens_whole(old, index):
    store = Mount(old)
    if index == "rebuilt":
        (store.store / "index.sqlite").unlink()
        store.run("verify", "--repair", "--store", store.store)
    with store:
        assert hashes_in(store.path) == EXPECTED["store"]
        store.run("verify", store.path)
        assert os.getxattr(store.path / "run/step-2", "user.note") == b"kept"
        with pytest.raises(OSError, match="Read-only"):
            (store.path / "frozen/empty").unlink()
        store.run("gc", store.path)
        store.remount()
        assert hashes_in(store.path) == EXPECTED["store"]
        store.run("restore", store.path / "run/deleted")
        store.run("restore", store.path / "run/latest", "--to", store.path / "before")
        assert (store.path / "run/deleted").read_text() == "in the trash"
        assert (store.path / "before").read_text() == "step-1"


def test_the_remote_mounts_pulls_and_takes_pushes(old, mount, tmp_path):
    remote = old / "remote"
    mount.run("pull", remote, mount.path)
    assert hashes_in(mount.path) == EXPECTED["remote"]
    assert os.getxattr(mount.path / "run/step-2", "user.note") == b"kept"

    shutil.copytree(mount.path / "run/step-2", mount.path / "run/step-3")
    assert json.loads(mount.run("push", mount.path, remote, "--json"))["tags"] == ["run/step-3"]
    mount.run("gc", "--remote", remote)
    (tmp_path / "reader").mkdir()
    with Mount(tmp_path / "reader", "--remote", str(remote)) as reader:
        assert hashes_in(reader.path) == hashes_in(mount.path)
