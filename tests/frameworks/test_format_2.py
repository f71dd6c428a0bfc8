"""A store and a remote of format 2, with all that it added, must open in every later release."""

import json
import os
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load

from evidence import names_in
from mounting import Mount
from test_format_1 import hashes_in

FIXTURE = Path(__file__).parents[1] / "fixtures/format-2"
EXPECTED = json.loads((FIXTURE / "sha256.json").read_text())


@pytest.fixture
def old(_fuse, tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "old"))


def weights_only(mount):
    tags = json.loads(mount.run("log", mount.path, "--json"))["tags"]
    return {tag["name"] for tag in tags if tag["weights_only"]}


def spoil_a_byte_of_each(files):
    assert files
    for file in files:
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data)


@pytest.mark.parametrize("state", ["as it is", "index rebuilt", "packs mended"])
def test_the_store_opens_whole(old, state):
    store = Mount(old)
    if state == "index rebuilt":
        (store.store / "index.sqlite").unlink()
    if state == "packs mended":
        spoil_a_byte_of_each(list(store.store.glob("packs/*")))
    if state != "as it is":
        store.run("verify", "--repair", "--store", store.store)
    with store:
        assert hashes_in(store.path) == EXPECTED["store"]
        store.run("verify", store.path)
        assert os.getxattr(store.path / "run/step-2", "user.note") == b"kept"
        with pytest.raises(OSError, match="Read-only"):
            (store.path / "frozen/empty").unlink()
        assert weights_only(store) >= {
            "kept/.history/step-1",
            "kept/.history/step-3",
            "kept/step-2",
            "loose/step-1.safetensors",
        }
        store.run("gc", store.path)
        store.remount()
        assert hashes_in(store.path) == EXPECTED["store"]
        for name in ("run/deleted", "kept/step-2", "loose/step-1.ckpt"):
            store.run("restore", store.path / name)
        assert (store.path / "run/deleted").read_text() == "in the trash"
        assert names_in(store.path / "kept/step-2") == ["state.safetensors"]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_remote_mounts_with_its_history(old, is_damaged):
    if is_damaged:
        spoil_a_byte_of_each(
            [file for kind in ("data", "files", "log") for file in old.glob(f"remote/{kind}/*")]
        )
    with Mount(old / "reader", "--remote", str(old / "remote")) as reader:
        assert hashes_in(reader.path) == EXPECTED["remote"]
        assert os.getxattr(reader.path / "run/step-2", "user.note") == b"kept"
        assert (reader.path / "run/.history/deleted").read_text() == "in the trash"
        assert weights_only(reader) == {
            "kept/.history/step-1",
            "kept/step-2",
            "loose/step-1.safetensors",
        }
        assert load(
            (reader.path / "kept/.history/step-1/model.safetensors").read_bytes()
        ).keys() == {"w"}


def test_the_store_goes_on_pushing_where_it_stopped(old, cluster):
    remote = old / "remote"
    assert "Nothing new" in cluster.run("push", "run/step-1", remote, "--store", old / "store")
    cluster.run("push", ".", remote, "--store", old / "store")
    cluster.run("gc", "--remote", remote, "--older-than", "0")
    with cluster.mount("reader") as reader:
        reader.run("pull", remote, reader.path)
        assert hashes_in(reader.path) == EXPECTED["store"]
