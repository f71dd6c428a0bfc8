"""`mount --adopt`, which must never lose a file on the way."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from evidence import digests
from mounting import BINARY
from sites import finish, random_files, write

FIXTURES = Path(__file__).parents[1] / "fixtures"


def described(folder):
    return {
        str(path.relative_to(folder)): (
            status.st_mode,
            status.st_uid,
            status.st_mtime_ns,
            path.readlink() if path.is_symlink() else os.listxattr(path),
        )
        for path in folder.rglob("*")
        for status in [path.lstat()]
    } | {"": stat.S_IMODE(folder.stat().st_mode), "digests": digests(folder)}


@pytest.fixture
def folder(cluster):
    (cluster.folder / "node/ckpt").mkdir(parents=True)
    yield cluster.folder / "node/ckpt"
    subprocess.run(["fusermount3", "-uzq", cluster.folder / "node/ckpt"], check=False, timeout=30)


def test_everything_keeps_its_path_and_attributes(cluster, folder):
    for name in ("dcp", "deepspeed/2-ranks/zero3", "orbax"):
        shutil.copytree(FIXTURES / name, folder / name)
    write(folder / "dcp/runs", {f"events {number}": b"x" * number for number in range(40)})
    write(cluster.folder / "elsewhere", random_files())
    (folder / "empty").mkdir()
    (folder / "dcp/best").symlink_to("step-2")
    (folder / "dcp/step-2/outside.bin").symlink_to(cluster.folder / "elsewhere/rank0.bin")
    (folder / "broken.safetensors").symlink_to("/nowhere")
    os.mkfifo(folder / "pipe")
    for path in ("dcp", "dcp/step-3/.metadata"):
        os.setxattr(folder / path, "user.note", b"kept")
    (folder / "dcp/step-3").chmod(0o550)
    folder.chmod(0o750)
    before = described(folder)

    assert "--adopt" in cluster.run("mount", "node/store", folder, status=1)
    cluster.run("mount", "node/store", folder, "--adopt")
    assert described(folder) == before
    assert cluster.run("latest", folder / "dcp").strip().endswith("step-3")
    cluster.run("unmount", folder)
    assert not list(folder.iterdir())
    assert (cluster.folder / "elsewhere/rank0.bin").exists()

    expected = before["digests"]
    cluster.run("export", ".", folder, "--store", "node/store")
    assert digests(folder) == expected


def test_a_writer_keeps_everything_where_it_is(cluster, folder):
    write(folder / "step-1", random_files())
    write(folder / "step-2", random_files())
    before = digests(folder)
    with (folder / "step-2/rank0.bin").open("r+b"):
        message = cluster.run("mount", "node/store", folder, "--adopt", status=1)
    assert "step-2/rank0.bin open for writing" in message
    assert digests(folder) == before
    assert not os.path.ismount(folder)


@pytest.mark.parametrize("place", ["store", "remote"])
@pytest.mark.parametrize(
    "other",
    [{"model.bin": b"1" * 9000}, {"model.bin": b"1"}, {"weights.bin": b"1" * 9000}],
    ids=["bytes", "size", "name"],
)
def test_another_save_of_the_same_name_keeps_everything_where_it_is(cluster, folder, place, other):
    options = ["--remote", cluster.url, "--push"] if place == "remote" else []
    store = "other" if options else "node/store"
    cluster.save(store, "step-2", {"config.json": b"{}"} | other)
    if options:
        cluster.push(store)
    for name in ("step-1", "step-2"):
        write(folder / name, {"config.json": b"{}", "model.bin": b"2" * 9000})
    before = digests(folder)
    message = cluster.run("mount", "node/store", folder, "--adopt", *options, status=1)
    assert "something else" in message
    assert digests(folder) == before


def test_a_remote_that_cannot_be_used_keeps_everything_where_it_is(cluster, folder):
    write(folder / "step-1", random_files())
    before = digests(folder)
    cluster.run("mount", "node/store", folder, "--adopt", "--remote", "a/b", "--push", status=1)
    assert digests(folder) == before


def test_what_the_remote_has_already_is_adopted(cluster, folder):
    files = random_files()
    cluster.save("other", "step-1", files)
    cluster.push("other")
    write(folder / "step-1", files)
    write(folder / "step-2", random_files())
    before = digests(folder)
    cluster.run("mount", "node/store", folder, "--adopt", "--remote", cluster.url, "--push")
    assert digests(folder) == before
    cluster.run("unmount", folder)
    cluster.run("export", ".", "copy", "--remote", cluster.url)
    assert digests(cluster.folder / "copy") == before


def test_it_carries_on_after_each_kill(cluster, folder):
    for step in range(1, 21):
        write(folder / f"run/step-{step}", random_files(3, size=1_100_000))
    before = digests(folder)
    # This reaches the originals even while the mount is tried out over them.
    run = os.open(folder / "run", os.O_RDONLY)
    for step in (1, 3, 5, 7):
        adopting = cluster.start("mount", "node/store", folder, "--adopt")
        while os.access(f"step-{step}/rank0.bin", os.F_OK, dir_fd=run):
            assert adopting.poll() is None
        adopting.kill()
        finish(adopting, status=-9)
    os.close(run)
    assert (folder / "run/step-20").exists()
    cluster.run("mount", "node/store", folder, "--adopt")
    assert digests(folder) == before
    assert [path.name for path in folder.iterdir()] == ["run"]
    cluster.run("unmount", folder)


@pytest.mark.parametrize("moved", [["config.json"], ["config.json", "step-1"]])
def test_it_carries_on_inside_a_run_that_is_named_like_a_tag(cluster, folder, moved):
    run = folder / "trial-epoch-3"
    write(run, {"config.json": b"{}"})
    for name in ("step-1", "step-2"):
        write(run / name, random_files())
    before = digests(folder)
    # As a kill leaves it.
    part = cluster.folder / "part"
    part.mkdir()
    for name in moved:
        (run / name).rename(part / name)
    cluster.run("import", part, run.name, "--store", "node/store")
    cluster.run("mount", "node/store", folder, "--adopt")
    assert digests(folder) == before
    cluster.run("unmount", folder)


@pytest.mark.usefixtures("_fuse")
def test_it_needs_room_for_little_more_than_one_tag(tmp_path):
    script = f"""
        mount -t tmpfs -o size=60M disk disk && cd disk && mkdir ckpt
        for step in 1 2 3 4 5 6 7 8 9 10; do
          mkdir ckpt/step-$step && head -c 5M /dev/urandom >ckpt/step-$step/model.bin
        done
        sha256sum ckpt/*/* >../sums
        "{BINARY}" run store ckpt --adopt -- sha256sum --quiet -c ../sums
    """
    (tmp_path / "disk").mkdir()
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["timeout", "60", "unshare", "--mount", *as_root, "sh", "-ec", script]
    subprocess.run(command, cwd=tmp_path, check=True)
