"""`watch`, beside trainers that save to a plain folder."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save

from evidence import digests, names_in
from mounting import BINARY
from sites import LIMIT_SECONDS, wait_until, write
from tensors import assert_same_bits
from test_hugging_face import new_model, train
from test_lightning import fit

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Watch:
    def __init__(self, cluster, folder, *options):
        self.cluster, self.out, self.log = cluster, cluster.folder / folder, cluster.folder / "log"
        command = [BINARY, "watch", self.out, "run", "--store", "store", *options]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=cluster.folder, stderr=log)

    def said(self, words):
        return self.log.read_text().count(words)

    def wait_for(self, words, times=1):
        wait_until(lambda: self.said(words) >= times)

    def stored(self):
        copy = self.cluster.folder / "stored"
        shutil.rmtree(copy, ignore_errors=True)
        self.cluster.run("export", "run", copy, "--store", "store")
        return copy


@contextlib.contextmanager
def watching(cluster, *options, folder="out"):
    watch = Watch(cluster, folder, *options)
    try:
        watch.wait_for("watching")
        yield watch
        watch.process.terminate()
        assert watch.process.wait(LIMIT_SECONDS) == 0, watch.log.read_text()
    finally:
        watch.process.kill()


def weights(seed, count=1000):
    return save({"w": torch.randn(count, generator=torch.Generator().manual_seed(seed))})


def trainer_files(seed, count=1000):
    return {
        "config.json": b"{}",
        "model.safetensors": weights(seed, count),
        "trainer_state.json": b"{}",
    }


def test_a_pod_resumes_from_what_its_sidecar_pushed(cluster, plain):
    expected = train(new_model(), plain, steps=8, limit=None)
    with watching(cluster, "--remote", cluster.url, "--push", "--keep-weights") as watch:
        for steps in (2, 4, 6):
            train(new_model(), watch.out, steps=steps, resume=steps > 2 or None)
            if steps < 6:
                watch.wait_for(f"took in run/checkpoint-{steps}")
        saved = digests(watch.out)
    assert digests(watch.out) == saved
    assert not watch.said("missed")
    shutil.rmtree(watch.out)
    shutil.rmtree(cluster.folder / "store")

    tag = cluster.run("latest", "run", "--remote", cluster.url).strip()
    assert tag == "run/checkpoint-6"
    cluster.run("export", "run", watch.out, "--only", tag, "--remote", cluster.url)
    with watching(cluster, "--remote", cluster.url, "--push") as again:
        assert_same_bits(train(new_model(seed=1), again.out, steps=8, resume=True), expected)
    assert (again.said("took in"), again.said("took in run/checkpoint-8")) == (1, 1)
    tags = json.loads(cluster.run("log", "run", "--remote", cluster.url, "--json"))["tags"]
    assert [tag["weights_only"] for tag in tags] == [True, False, False, False]
    cluster.run("export", tags[0]["name"], "kept", "--remote", cluster.url)
    assert_same_bits(
        load_file(cluster.folder / "kept/model.safetensors"),
        load_file(plain / "checkpoint-2/model.safetensors"),
    )


def test_loose_files_links_and_trackers_follow(cluster):
    with watching(cluster) as watch:
        watch.out.mkdir()
        fit(watch.out, 1, True)
        shutil.copytree(FIXTURES / "deepspeed/2-ranks/zero2", watch.out / "zero2")
        (watch.out / "zero2/best").symlink_to("global_step2")
        watch.wait_for("took in run/last.ckpt")
        fit(watch.out, 2, True, resume="last.ckpt")
    assert digests(watch.stored()) == digests(watch.out)
    assert (watch.stored() / "zero2/best").is_symlink()
    with watching(cluster) as again:
        pass
    assert not again.said("took in")


def test_a_torn_tag_is_never_taken_in(cluster):
    out = cluster.folder / "out"
    unmarked = trainer_files(1)
    del unmarked["trainer_state.json"]
    write(out / "checkpoint-1", unmarked | {"training_args.bin": b"x"})
    write(out / "checkpoint-2", trainer_files(2) | {"model.safetensors": weights(2)[:-9]})
    write(
        out / "checkpoint-3",
        {"config.json": b"{}", "model.safetensors": weights(3, 500_000)[:9000]},
    )
    os.truncate(out / "checkpoint-3/model.safetensors", len(weights(3, 500_000)))
    write(out / "checkpoint-3", {"trainer_state.json": b"{}"})
    shutil.copytree(
        FIXTURES / "dcp/step-2",
        out / "dcp/step-2",
        ignore=shutil.ignore_patterns("__1_*"),
    )
    with watching(cluster) as watch:
        (watch.out / "checkpoint-4").mkdir()
        with (watch.out / "checkpoint-4/optimizer.pt").open("wb") as unfinished:
            unfinished.write(os.urandom(100_000))
            write(watch.out / "checkpoint-4", trainer_files(4))
            write(watch.out / "checkpoint-5", trainer_files(5))
            watch.wait_for("took in run/checkpoint-5")
            assert names_in(watch.stored()) == ["checkpoint-5"]
    assert names_in(watch.stored()) == ["checkpoint-4", "checkpoint-5"]
    assert watch.said("was not taken in") == 4


def test_each_tag_of_a_quick_rotation_is_whole_or_reported(cluster):
    saves = {f"checkpoint-{step}": trainer_files(step, 2_000_000) for step in range(1, 25)}
    write(cluster.folder / "out/checkpoint-0", trainer_files(0))
    with watching(cluster) as watch:
        watch.wait_for("took in")
        watch.process.send_signal(signal.SIGSTOP)
        names = list(saves)
        for number, name in enumerate(names):
            write(watch.out / name, saves[name])
            if number >= 2:
                shutil.rmtree(watch.out / names[number - 2])
            if number == 2:
                watch.process.send_signal(signal.SIGCONT)
            if number % 6 == 5:
                watch.wait_for(f"took in run/{names[number - 1]} ")
    stored = watch.stored()
    assert watch.said("out/checkpoint-1:") == 1
    for name, files in saves.items():
        if (stored / name).exists():
            assert {file.name: file.read_bytes() for file in (stored / name).iterdir()} == files
        else:
            assert watch.said(f"missed {watch.out / name}:"), name
    assert (stored / names[-1]).exists()


@pytest.mark.parametrize("place", ["last", ""], ids=["tag", "top"])
@pytest.mark.parametrize("order", [1, -1], ids=["weights first", "optimizer first"])
def test_half_an_overwrite_does_not_replace_the_whole_save(cluster, place, order):
    one, other = ["model.safetensors", "optimizer.safetensors"][::order]
    write(cluster.folder / "out" / place, {one: weights(1), other: weights(2)})
    os.utime(cluster.folder / "out" / place / other, (time.time() - 9,) * 2)
    with watching(cluster) as watch:
        watch.wait_for("took in")
        write(watch.out / place, {one: weights(5)})
        time.sleep(2.5)  # The trainer is killed, and later gets just as far.
        write(watch.out / place, {one: weights(3)})
    assert (watch.stored() / place / one).read_bytes() == weights(1)
    tag = place or "model.safetensors"
    assert digests(watch.stored() / f"{tag}.tmp") == digests(watch.out / place)
    assert cluster.run("latest", "run", "--store", "store").splitlines()[-1] == f"run/{tag}"
    with watching(cluster) as watch:
        write(watch.out / place, {other: weights(4)})
    assert digests(watch.stored()) == digests(watch.out)


def test_half_a_save_into_a_cleared_folder_does_not_replace_the_whole_one(cluster):
    last = cluster.folder / "out/last"
    write(last, {"model.safetensors": weights(1), "optimizer.safetensors": weights(2)})
    with watching(cluster) as watch:
        watch.wait_for("took in")
        whole = digests(last)
        shutil.rmtree(last)
        write(last, {"model.safetensors": weights(3)})
    assert digests(watch.stored() / "last") == whole


@pytest.mark.parametrize("last_file", ["optimizer.safetensors", "config.json"])
def test_a_model_at_the_top_leaves_the_rotated_steps_in_the_store(cluster, last_file):
    for step in (1, 2):
        write(cluster.folder / f"out/checkpoints/step-{step}", trainer_files(step))
    with watching(cluster) as watch:
        watch.wait_for("took in", times=2)
        saved = digests(watch.out)
        shutil.rmtree(watch.out / "checkpoints/step-1")
        data = b"{}" if last_file.endswith("json") else weights(4)
        write(watch.out, {"model.safetensors": weights(3), last_file: data})
    assert digests(watch.stored()) == saved | digests(watch.out)


@pytest.mark.parametrize("folder", ["out", "runs", "job/4711/out"])
def test_loose_files_at_the_top_are_taken_in_whatever_the_folder_is_called(cluster, folder):
    with watching(cluster, folder=folder) as watch:
        write(watch.out, {"last.safetensors": weights(1), "best.safetensors": weights(2)})
    assert digests(watch.stored()) == digests(watch.out)


def test_a_tracker_waits_for_the_tag_that_it_names(cluster):
    write(cluster.folder / "out/step-1", trainer_files(1))
    write(cluster.folder / "out", {"latest": b"step-1"})
    with contextlib.ExitStack() as files, watching(cluster) as watch:
        watch.wait_for("took in")
        wait_until(lambda: (watch.stored() / "latest").exists())
        (watch.out / "step-2").mkdir()
        files.enter_context((watch.out / "step-2/model.safetensors").open("wb"))
        write(watch.out / "step-2", trainer_files(2))
        os.utime(watch.out / "step-2/config.json", (0, 0))
        write(watch.out, {"latest": b"step-2", "last_checkpoint": b"out/step-2\n"})
        (watch.out / "best").symlink_to("step-2/")
    assert names_in(watch.stored()) == ["latest", "step-1"]
    assert (watch.stored() / "latest").read_bytes() == b"step-1"


@pytest.mark.parametrize(
    ("needed", "others"),
    [
        (["global_step2/model.safetensors", "latest"], ["global_step1/model.safetensors"]),
        (
            ["model_2.safetensors", "optimizer_2.safetensors", "config.json"],
            ["model_1.safetensors", "optimizer_1.safetensors"],
        ),
        (["model.safetensors", "optimizer.safetensors", "tokenizer/vocab.txt"], []),
        (
            ["v0/checkpoints/step-2.safetensors", "v0/hparams.yaml"],
            ["v0/checkpoints/step-1.safetensors"],
        ),
    ],
)
def test_export_gives_what_resuming_needs_and_no_other_save(cluster, needed, others):
    for seed, path in enumerate([*others, *needed]):
        file = cluster.folder / "out" / path
        write(file.parent, {file.name: weights(seed) if file.suffix == ".safetensors" else b"2"})
    cluster.run("import", "out", "run", "--store", "store")
    cluster.push("store")
    tag = cluster.run("latest", "run", "--remote", cluster.url).strip()
    cluster.run("export", "run", "again", "--only", tag, "--remote", cluster.url)
    saved = digests(cluster.folder / "out")
    assert digests(cluster.folder / "again") == {path: saved[path] for path in needed}


def test_exported_trackers_and_links_name_the_exported_tag(cluster):
    out, again = cluster.folder / "out", cluster.folder / "again"
    for step in (9, 10):
        write(out / f"step-{step}", trainer_files(step))
    trackers = {
        "latest": "step-{}",
        "last_checkpoint": "/work/out/step-{}\n",
        "latest_checkpointed_iteration.txt": "{}",
        "latest_notes.txt": "all is well",
        "latest_job_id": "84721",
    }
    write(out, {name: text.format(10).encode() for name, text in trackers.items()})
    (out / "best").symlink_to("step-9/")
    cluster.run("import", "out", "run", "--store", "store")
    cluster.run("export", "run", "again", "--only", "run/step-9", "--store", "store")
    assert names_in(again) == sorted([*trackers, "best", "step-9"])
    for name, text in trackers.items():
        assert (again / name).read_text() == text.format(9)


def test_clearing_the_folder_leaves_the_last_tags_whole(cluster):
    for step in (1, 2):
        write(cluster.folder / f"out/checkpoint-{step}", trainer_files(step))
    with watching(cluster, "--keep-weights") as watch:
        watch.wait_for("took in", times=2)
        saved = digests(watch.out)
        watch.out.rename(cluster.folder / "gone")
    assert digests(watch.stored()) == saved


def test_wrong_places_are_refused(cluster, mount):
    assert "--store" in cluster.run("watch", "out", "run", status=2)
    assert "overlaps" in cluster.run("watch", ".", "run", "--store", "inside", status=1)
    assert "needs no watching" in cluster.run("watch", mount.path, "run", "--store", "s", status=1)
    assert "mounted" in cluster.run("watch", "out", "run", "--store", mount.store, status=1)
