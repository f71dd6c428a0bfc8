"""The package in the wheel, over the program that was built here."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import ckptfs
from mounting import BINARY

FIXTURES = Path(__file__).parents[1] / "fixtures/dcp"


@pytest.fixture(autouse=True)
def _program(_fuse, monkeypatch, tmp_path):
    monkeypatch.setattr("ckptfs._command.PROGRAM", BINARY)
    monkeypatch.chdir(tmp_path)


def test_a_job_saves_pushes_and_finds_its_checkpoints(tmp_path):
    with ckptfs.mount("store", "-ckpt é", remote="remote", push=True, trash="1h", keep=0) as top:
        run = top / "run"
        assert ckptfs.latest(run) is None
        tags = ckptfs.new_tags(run, timeout=1)
        for name in ("step-2", "step-3"):
            shutil.copytree(FIXTURES / name, run / name)
            assert next(tags) == ckptfs.latest(run) == run / name
        assert list(tags) == []
        assert list(ckptfs.new_tags(run, timeout=0)) == [run / "step-3"]
        ckptfs.sync(top, uploads=True)
        status, log = ckptfs.status(top), ckptfs.log(run)
    assert not os.path.ismount(top)
    assert status.keys() == ckptfs.Status.__annotations__.keys()
    assert (status["pending_bytes"], status["remote"]["unpushed"]) == (0, [])
    assert [tag["name"] for tag in log] == ["run/step-2", "run/step-3"]
    assert log[0].keys() == ckptfs.Tag.__annotations__.keys()
    assert (
        ckptfs.latest("run", remote="remote")
        == ckptfs.latest("run", store="store")
        == Path("run/step-3")
    )
    assert ckptfs.latest("other", remote="remote") is None
    assert ckptfs.latest(tmp_path / "missing") is None


def test_what_cannot_be_told_is_no_first_start():
    with pytest.raises(ckptfs.UndecidedError, match="remote"):
        ckptfs.latest("run", remote="mistyped")
    with pytest.raises(ckptfs.UndecidedError, match="remote"):
        next(ckptfs.new_tags("run", remote="mistyped", timeout=0.2))
    with pytest.raises(ckptfs.Error, match="not a ckptfs store"):
        ckptfs.latest("run", store="mistyped")


def test_a_failure_in_the_block_unmounts_and_one_in_the_mount_says_why():
    with pytest.raises(KeyError), ckptfs.mount("store", "ckpt"):
        raise KeyError
    assert not os.path.ismount("ckpt")
    with pytest.raises(ckptfs.Error, match="--cahce"), ckptfs.mount("store", "ckpt", cahce="1G"):
        pass


def test_an_open_file_does_not_hide_the_failure_in_the_block(caplog):
    with contextlib.ExitStack() as later:
        later.callback(subprocess.run, [BINARY, "unmount", "ckpt"], check=True, timeout=60)
        with pytest.raises(KeyError), ckptfs.mount("store", "ckpt") as top:  # noqa: PT012
            later.enter_context((top / "notes").open("w"))
            raise KeyError
    assert "in use" in caplog.text
