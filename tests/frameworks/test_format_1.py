"""A store and a remote of format 1, which use every coding, must open in every later release."""

import hashlib
import itertools
import json
import os
import shutil
import signal
import sqlite3
import threading
from pathlib import Path

import pytest

from mounting import Mount
from s3_server import REQUEST_LINE
from sites import LIMIT_SECONDS, contents, finish, wait_until, write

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


def test_the_store_sends_nothing_twice_to_the_remote_that_it_pushed(old, mount, cluster):
    remote = old / "remote"
    data = contents(remote / "data")
    for tag in ("run/step-1", "run/last"):
        report = json.loads(mount.run("push", tag, remote, "--store", old / "store", "--json"))
        assert (report["logical_bytes"], report["conflicts"]) == (0, [])
    assert contents(remote / "data") == data

    with Mount(old, "--remote", str(remote), "--push") as writer:
        writer.upload()
        assert hashes_in(writer.path) == EXPECTED["store"]
        assert writer.status()["remote"]["conflicts"] == []
    assert "Nothing new" in cluster.run("push", ".", remote, "--store", old / "store")
    with cluster.mount("reader", "--remote", str(remote)) as reader:
        assert hashes_in(reader.path) == EXPECTED["store"]


def test_reading_the_remote_changes_no_byte_of_it(old, cluster):
    remote = old / "remote"
    with cluster.mount("reader", "--remote", str(remote)) as reader:
        assert hashes_in(reader.path) == EXPECTED["remote"]
        shutil.rmtree(reader.path / "run/step-1")
    cluster.run("pull", remote, ".", "--store", "pulled")
    cluster.run("gc", "--remote", remote, "--delete", "run/step-1", "--dry-run")
    assert hashes_in(remote) == hashes_in(FIXTURE / "remote")


def test_reading_the_store_changes_no_byte_of_it(old, cluster):
    with Mount(old, "--read-only") as store:
        assert hashes_in(store.path) == EXPECTED["store"]
    for command in (["status"], ["log", "run"], ["verify"]):
        cluster.run(*command, "--store", old / "store")
    assert hashes_in(old / "store").items() >= hashes_in(FIXTURE / "store").items()


def is_killed_at_write(site, number):
    """Kills a push before the server gets that one of its PUTs and DELETEs."""
    writes, reached, killed = itertools.count(), threading.Event(), threading.Event()

    def hold(piece):
        is_write = REQUEST_LINE.match(piece) and piece.startswith((b"PUT", b"DELETE"))
        if is_write and next(writes) >= number:
            reached.set()
            killed.wait(LIMIT_SECONDS)
            raise ConnectionAbortedError

    site.relay.before_sending = hold
    push = site.start("push", ".", site.url, "--store", f"store-{number}")
    try:
        wait_until(lambda: reached.is_set() or push.poll() is not None)
    finally:
        push.kill()
        site.relay.before_sending = None
        killed.set()
    finish(push, status=-signal.SIGKILL if reached.is_set() else 0)
    return reached.is_set()


def test_an_upgrade_that_is_killed_at_any_write_leaves_the_remote_whole(site, server, plain):
    write(plain / "new", {"note": b"from format 2"})
    after = EXPECTED["remote"] | hashes_in(plain)
    top = site.url
    for number in itertools.count():
        site.url = f"{top}/{number}"
        for key, data in contents(FIXTURE / "remote").items():
            server.add(f"{site.prefix}/{number}/{key}", data)
        site.save(f"store-{number}", "new", contents(plain / "new"))
        was_killed = is_killed_at_write(site, number)
        with site.reader() as reader:
            assert hashes_in(reader.path) in (EXPECTED["remote"], after), number
        site.push(f"store-{number}")
        assert server.objects(f"{site.prefix}/{number}/log")
        with site.reader() as reader:
            assert hashes_in(reader.path) == after, number
        if not was_killed:
            break
    assert number > 5
