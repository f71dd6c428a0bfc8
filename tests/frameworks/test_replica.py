"""What another node reads is what the writer had. Real mounts, with a folder as their remote."""

import gc
import json
import os
import shutil
import time
import zipfile

import pytest
import torch
from safetensors.torch import save

from evidence import names_in
from sites import contents, random_files, under, wait_until, write
from tensors import assert_same_bits
from test_hugging_face import new_model


def weights(version):
    values = torch.randn(50_000, generator=torch.Generator().manual_seed(version))
    return {"model.safetensors": save({"w": values})}


def shard(number, version):
    return {
        f"model-0000{number}-of-00002.safetensors": save({f"w{number}": torch.full([99], version)})
    }


def modes(folder):
    return {str(path.relative_to(folder)): path.lstat().st_mode for path in folder.rglob("*")}


def test_from_pretrained_loads_a_folder_that_was_saved_again_in_shards(cluster):

    old, new = new_model(seed=1), new_model(seed=2)
    with cluster.writer("a") as writer:
        old.save_pretrained(writer.path / "final")
        writer.upload()
        shutil.rmtree(writer.path / "final")
        new.save_pretrained(writer.path / "final", max_shard_size="200KB")
        expected = contents(writer.path)
    assert "final/model.safetensors.index.json" in expected
    with cluster.reader() as reader:
        assert contents(reader.path) == expected
        assert_same_bits(
            type(new).from_pretrained(reader.path / "final").state_dict(), new.state_dict()
        )
        gc.collect()


@pytest.mark.parametrize("how", ["overwritten", "cleared", "renamed"])
def test_a_tag_that_is_saved_again_changes_all_at_once(cluster, how):
    old, new = shard(1, 1) | shard(2, 1), shard(1, 2) | shard(2, 2)
    with cluster.writer("a") as writer, cluster.reader() as follower:
        tag, copy = writer.path / "last", follower.path / "last"

        def save_shard(number):
            for name, data in shard(number, 2).items():
                written = f"{name}.tmp" if how == "renamed" else name
                write(tag, {written: data})
                (tag / written).rename(tag / name)

        def has_changed():
            seen = contents(copy)
            if seen not in (old, new):  # the change may fall between the reads of two files
                assert contents(copy) == new
            return seen != old

        write(tag, old)
        wait_until(lambda: contents(copy) == old)
        if how == "cleared":
            shutil.rmtree(tag)
        save_shard(1)
        end_of_pause = time.monotonic() + 5
        while time.monotonic() < end_of_pause:
            assert contents(copy) == old
            time.sleep(0.1)
        assert cluster.read() == under("last", old)
        save_shard(2)
        wait_until(has_changed)
        assert contents(copy) == new


def test_a_rollback_holds_and_a_pull_by_name_undoes_it(cluster):
    with cluster.writer("a") as writer:
        for step in (100, 200, 300):
            write(writer.path / f"run/step-{step}", weights(step))
        writer.upload()
        for step in (200, 300):
            shutil.rmtree(writer.path / f"run/step-{step}")
        write(writer.path / "run/step-150", weights(150))
    cluster.run("gc", "--remote", cluster.url)
    with cluster.writer("b") as fresh:
        run = fresh.path / "run"
        assert fresh.run("latest", run) == f"{run}/step-150\n"
        fresh.run("pull", cluster.url, fresh.path)
        assert names_in(run) == ["step-100", "step-150"]
        fresh.run("pull", cluster.url, run / "step-300")
        assert contents(run / "step-300") == weights(300)
        expected = contents(fresh.path)
    assert cluster.read() == expected


def test_renames_modes_links_and_deletions_arrive(cluster):
    with cluster.writer("a") as writer, cluster.reader() as follower:
        tag = writer.path / "tag"
        write(tag, weights(1) | {"a.txt": b"a", "INCOMPLETE": b""})
        (writer.path / "last").symlink_to("nothing")
        writer.upload()
        wait_until((follower.path / "tag/INCOMPLETE").exists)
        (tag / "a.txt").rename(tag / "b.txt")
        (tag / "model.safetensors").chmod(0o600)
        (tag / "INCOMPLETE").unlink()
        (tag / "empty").mkdir(0o700)
        tag.rename(writer.path / "best")
        (writer.path / "last").unlink()
        (writer.path / "last").symlink_to("best")
        writer.upload()
        wait_until((follower.path / "last/b.txt").exists)
        with cluster.reader() as fresh:
            for node in (follower, fresh):
                assert modes(node.path) == modes(writer.path)
                assert contents(node.path) == contents(writer.path)


def test_files_with_holes_are_uploaded(cluster, plain):
    write(
        plain / "step-1",
        {"model.safetensors": save({"m": torch.zeros(1 << 18), "v": torch.ones(9)})},
    )
    cluster.run(
        *("run", "a", "ckpt", "--remote", cluster.url, "--push", "--"),
        *("cp", "-r", "--sparse=always", plain / "step-1", "ckpt"),
    )
    with cluster.writer("b") as writer:
        for top in (plain, writer.path):
            # As Keras has HDF5 write: aligned data with gaps, and then the header.
            write(top / "step-2", {})
            with (top / "step-2/model.weights.h5").open("wb", buffering=0) as file:
                for offset in (2048, 100_000, 400_000):
                    os.pwrite(file.fileno(), b"weights" * 1000, offset)
                os.pwrite(file.fileno(), b"\x89HDF\r\n\x1a\n", 0)
                file.truncate(500_000)
            with zipfile.ZipFile(top / "step-2/model.keras", "w") as archive:
                data = (top / "step-2/model.weights.h5").read_bytes()
                archive.writestr(zipfile.ZipInfo("model.weights.h5"), data)
    assert cluster.read() == contents(plain)


def test_an_open_log_and_a_busy_file_keep_arriving(cluster):
    versions, lines = [], []
    with (
        cluster.writer("a") as writer,
        cluster.reader() as follower,
        (writer.path / "train.log").open("ab", buffering=0) as log,
    ):

        def work_and_look(since):
            versions.append(weights(len(versions)))
            write(writer.path / "policy", versions[-1])
            lines.append(b"step %d\n" % len(lines))
            log.write(lines[-1])
            time.sleep(0.5)
            seen = contents(follower.path)
            policy = {"model.safetensors": seen.get("policy/model.safetensors")}
            assert policy in versions or "policy/model.safetensors" not in seen
            assert b"".join(lines).startswith(seen.get("train.log", b""))
            return policy in versions[since:] and lines[since] in seen.get("train.log", b"")

        for _ in range(2):
            wait_until(lambda since=len(versions): work_and_look(since))  # noqa: B008
        log.write(b"end\n")
        wait_until(lambda: (follower.path / "train.log").read_bytes().endswith(b"end\n"))


def test_an_unfinished_overwrite_leaves_the_finished_version(cluster):
    with cluster.writer("a") as writer:
        write(writer.path / "last", weights(1))
        writer.upload()
        write(writer.path / "last", {name: data[:9999] for name, data in weights(2).items()})
        writer.upload()
        assert cluster.read() == under("last", weights(1))
        write(writer.path / "last", weights(3))
    assert cluster.read() == under("last", weights(3))


def test_a_mount_without_push_changes_nothing(cluster):
    with cluster.writer("a") as writer:
        for step in (1, 2, 3):
            write(writer.path / f"step-{step}", weights(step))
    before = contents(cluster.folder / "remote")
    with cluster.reader("b") as reader:
        shutil.rmtree(reader.path / "step-1")
        (reader.path / "step-2").rename(reader.path / "best")
        write(reader.path / "step-3", weights(9))
        write(reader.path / "step-4", weights(4))
        assert "only a mount with --push" in cluster.run("sync", reader.path, "--uploads", status=1)
        own = contents(reader.path)
        reader.remount()
        assert contents(reader.path) == own
    assert contents(cluster.folder / "remote") == before


def test_commands_fail_while_closed_data_stays_behind(cluster):
    remote, away = cluster.folder / "remote", cluster.folder / "away"
    with cluster.writer("a") as writer:
        write(writer.path / "step-1", weights(1))
        writer.upload()
        remote.rename(away)
        remote.touch()  # `push` would create a remote that is merely missing
        write(writer.path / "step-2", weights(2))
        assert cluster.url in cluster.run("push", writer.path, cluster.url, status=1)
        assert cluster.url in cluster.run("sync", writer.path, "--uploads", status=1)
        assert "Still mounted" in cluster.run("unmount", writer.path, status=1)
        remote.unlink()
        away.rename(remote)
    job = ["sh", "-c", "mv remote away && echo saved > ckpt/result"]
    cluster.run("run", "b", "ckpt", "--remote", remote, "--push", "--", *job, status=1)
    assert not remote.exists()
    assert not os.path.ismount(cluster.folder / "ckpt")
    away.rename(remote)
    cluster.push("b")
    saved = under("step-1", weights(1)) | under("step-2", weights(2))
    assert cluster.read() == saved | {"result": b"saved\n"}


def test_a_damaged_file_fails_the_push_and_the_rest_goes(cluster):
    cluster.save("a/store", "step-1", random_files())
    shutil.rmtree(cluster.folder / "a/store/parity")
    files = (path for path in (cluster.folder / "a/store").rglob("*") if path.is_file())
    segment = max(
        (one for one in files if "index" not in one.name), key=lambda one: one.stat().st_size
    )
    segment.chmod(0o600)
    with segment.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(100), 100_000)
    cluster.save("a/store", "step-2", weights(2))
    assert "step-1" in cluster.push("a/store", status=1)
    job = ["run", "a/store", "ckpt", "--remote", cluster.url, "--push", "--"]
    assert "step-1" in cluster.run(*job, "true", status=1)
    with cluster.writer("a") as writer:
        assert "step-1" in cluster.run("sync", writer.path, "--uploads", status=1)
        assert "step-1" in cluster.run("unmount", writer.path, status=1)
        writer.kill()
    assert cluster.read() == under("step-2", weights(2))


def test_evict_frees_only_what_the_remote_holds(cluster):
    files = random_files(size=3_000_000)
    with cluster.mount("a") as node:
        tag = node.path / "step-1"
        evict = ["evict", tag, "--remote", cluster.url]
        write(node.path / "other", weights(1))
        node.run("push", node.path, cluster.url)
        write(tag, files)
        assert "stays here" in cluster.run(*evict, status=1)
        node.run("push", node.path, cluster.url)
        data = cluster.folder / "remote/data"
        data.rename(cluster.folder / "lost")
        assert "stays here" in cluster.run(*evict, status=1)
        assert node.status()["remote_only_bytes"] == 0
        (cluster.folder / "lost").rename(data)

        before = node.status()["stored_bytes"]
        cluster.run(*evict)
        assert node.status()["remote_only_bytes"] == 3_000_000
        assert before - node.status()["stored_bytes"] > 2_900_000
        assert "Nothing new" in cluster.run("push", node.path, cluster.url)
        node.remount()
        assert contents(tag) == files
        node.run("pull", cluster.url, tag)
        shutil.rmtree(cluster.folder / "remote")
        assert node.status()["remote_only_bytes"] == 0
        assert contents(tag) == files


def test_gc_frees_only_what_it_is_told_to(cluster):
    tags = {f"run/step-{step}": random_files() for step in (1, 2, 10, 11, 20)}
    with cluster.writer("a") as writer:
        for tag, files in tags.items():
            write(writer.path / tag, files)
            writer.upload()
        for step in (1, 2):
            shutil.rmtree(writer.path / f"run/step-{step}")

    def collect(*options):
        return json.loads(cluster.run("gc", "--remote", cluster.url, "--json", *options))

    assert collect()["freed_bytes"] == 0
    assert collect("--older-than", "1h")["deleted"] == []
    before = contents(cluster.folder / "remote")
    plan = collect("--delete", "run/step-1?", "--dry-run")
    assert plan["deleted"] == ["run/step-10", "run/step-11"]
    assert collect("--older-than", "0s", "--dry-run")["deleted"] == ["run/step-1", "run/step-2"]
    typo = ["--delete", "run/step-20", "--delete", "run/setp-*"]
    assert "nothing was deleted" in cluster.run("gc", "--remote", cluster.url, *typo, status=1)
    assert contents(cluster.folder / "remote") == before

    assert collect("--delete", "run/step-1?")["freed_bytes"] == plan["freed_bytes"] > 400_000
    assert collect("--delete", "run/step-2*", "--older-than", "0s")["deleted"] == ["run/step-2"]
    cluster.run("pull", cluster.url, "run/step-2", "--store", "b", status=1)
    cluster.run("pull", cluster.url, "run/step-1", "--store", "b")
    assert collect("--older-than", "0s")["freed_bytes"] > 200_000
    cluster.run("pull", cluster.url, "run/step-1", "--store", "c", status=1)
    assert cluster.read() == under("run/step-20", tags["run/step-20"])
