"""`mount --keep-weights` and `thin`, on what real trainers save."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from evidence import digests, names_in
from refusals import refusal
from sharded import run_trainer, trained_deepspeed_model
from tensors import assert_same_bits
from test_hugging_face import new_model, train
from test_lightning import fit

FIXTURES = Path(__file__).parents[1] / "fixtures"
keeping = pytest.mark.parametrize("mount", [["--keep-weights", "--trash", "0"]], indirect=True)


def thin(mount, *options, folder="."):
    report = json.loads(mount.run("thin", mount.path / folder, "--json", *options))
    return {Path(tag["path"]).name: tag for tag in report["tags"]}


def logged(mount):
    tags = json.loads(mount.run("log", mount.path, "--json"))["tags"]
    assert all(tag["complete"] for tag in tags)
    return {str(Path(tag["path"]).relative_to(mount.path)): tag["weights_only"] for tag in tags}


@keeping
def test_trainer_keeps_the_weights_of_what_it_rotates_away(mount, plain):
    train(new_model(), plain, steps=8, limit=None)
    train(new_model(), mount.path, steps=8)
    mount.remount()
    assert names_in(mount.path) == ["checkpoint-6", "checkpoint-8"]
    assert logged(mount) == {
        ".history/checkpoint-2": True,
        ".history/checkpoint-4": True,
        "checkpoint-6": False,
        "checkpoint-8": False,
    }
    first, second = (mount.path / f".history/checkpoint-{step}" for step in (2, 4))
    saved = AutoModelForCausalLM.from_pretrained(plain / first.name).state_dict()
    assert_same_bits(AutoModelForCausalLM.from_pretrained(first).state_dict(), saved)
    assert not {"optimizer.pt", "scheduler.pt", "rng_state.pth"} & set(names_in(first))
    with pytest.raises((FileNotFoundError, ValueError)):
        train(new_model(), plain / "again", steps=4, resume=str(first))

    assert "changed" in mount.run("diff", first, second)
    mount.run("merge", first, second, "--into", mount.path / "soup")
    AutoModelForCausalLM.from_pretrained(mount.path / "soup")
    mount.run("export", first, plain / "exported")
    assert digests(plain / "exported") == digests(first)
    mount.run("restore", mount.path / first.name)
    assert digests(mount.path / first.name) == digests(first)

    expected = train(new_model(seed=1), plain, steps=12, resume=True)
    assert_same_bits(train(new_model(seed=2), mount.path, steps=12, resume=True), expected)
    mount.sync()
    assert names_in(mount.path / ".history") == [f"checkpoint-{step}" for step in (2, 4, 6, 8)]


@keeping
def test_lightning_keeps_rotated_files_and_each_last(mount, plain):
    weights = [fit(plain, 1, True)]
    fit(mount.path, 1, True)
    for epochs in (2, 3, 4):
        weights.append(fit(plain, epochs, True, resume="last.ckpt"))
        assert_same_bits(fit(mount.path, epochs, True, resume="last.ckpt"), weights[-1])
    mount.sync()
    assert names_in(mount.path) == names_in(plain)
    kept = {"epoch=0-step=3": 0, "epoch=1-step=6": 1, "last": 0, "last.2": 1, "last.3": 2}
    assert set(names_in(mount.path / ".history")) == {f"{name}.safetensors" for name in kept}
    for name, epoch in kept.items():
        file = mount.path / f".history/{name}.safetensors"
        assert_same_bits(load_file(file), weights[epoch])
        with safe_open(file, "pt") as opened:
            assert json.loads(opened.metadata()["saved_values"])["epoch"] == epoch
    assert "4 changed" in mount.run("diff", file, mount.path / "last.ckpt")


def test_a_thinned_dcp_run_resumes_and_is_restored(mount, plain):
    run_trainer("dcp", "save", plain, mount.path)
    before, tag = digests(mount.path), mount.path / "step-2"
    weights = {k: v.clone() for k, v in load_file(tag / ".views/model.safetensors").items()}
    assert thin(mount, "--keep-state", "1", "--dry-run")["step-2"]["added"] == ["model.safetensors"]
    assert digests(mount.path) == before
    thin(mount, "--keep-state", "1")
    assert names_in(tag) == [".weights-only", "model.safetensors"]
    assert_same_bits(load_file(tag / "model.safetensors"), weights)
    run_trainer("dcp", "load", plain, mount.path)
    mount.run("restore", tag)
    assert digests(mount.path) == before


def test_deepspeed_keeps_the_type_that_was_trained(mount):
    shutil.copytree(FIXTURES / "deepspeed", mount.path, dirs_exist_ok=True)
    for pointer in mount.path.rglob("latest"):
        pointer.unlink()
    tags = sorted(mount.path.glob("*/zero*/global_step3"))
    assert len(tags) == 12
    for tag in tags:
        report = thin(mount, "--keep-state", "0", folder=tag.parent)
        assert report[tag.name]["unclassified"] == []
        assert names_in(tag) == [".weights-only", "model.safetensors"]
        kept = load_file(tag / "model.safetensors")
        expected = trained_deepspeed_model(tag.parents[1] / "reference", tag.parent.name)
        assert kept.keys() == expected.keys() | {"frozen.weight", "frozen.bias"}
        assert_same_bits({name: kept[name] for name in expected}, expected)
        assert "only its weights" in refusal("latest", tag.parent)


def test_the_trainers_own_copy_of_deepspeeds_weights_is_not_doubled(mount):
    tag = shutil.copytree(FIXTURES / "deepspeed/2-ranks/zero2", mount.path / "checkpoint-3")
    shutil.rmtree(tag / "global_step2")
    weights = trained_deepspeed_model(FIXTURES / "deepspeed/2-ranks/reference", "zero2")
    del weights["head.weight"]  # tied
    shift = weights.pop("shift")
    save_file(weights, tag / "model.safetensors")
    (tag / "trainer_state.json").write_text("{}")
    thin(mount, "--keep-state", "0")
    assert "global_step3" not in names_in(tag)
    assert_same_bits(load_file(tag / "model.safetensors"), weights)
    assert_same_bits(load_file(tag / "other_weights.safetensors"), {"shift": shift})


def test_what_a_script_adds_to_deepspeeds_files_keeps_them(mount):
    tag = shutil.copytree(FIXTURES / "deepspeed/2-ranks/zero2/global_step3", mount.path / "step-3")
    file = tag / "mp_rank_00_model_states.pt"
    torch.save(torch.load(file, weights_only=False) | {"teacher": {"w": torch.ones(9)}}, file)
    before = digests(tag)
    assert "teacher.w" in thin(mount, "--keep-state", "0")["step-3"]["unclassified"][0]["reason"]
    assert digests(tag) == before


def test_paddle(mount):
    shutil.copytree(FIXTURES / "paddle", mount.path, dirs_exist_ok=True)
    single, sharded = mount.path / "single/step-2", mount.path / "sharded/step-2"
    weights = {k: v.clone() for k, v in load_file(sharded / ".views/model.safetensors").items()}
    for run in ("single", "sharded"):
        thin(mount, "--keep-state", "1", folder=run)
    assert digests(single, [".weights-only"]) == digests(
        FIXTURES / "paddle/single/step-2", ["model.pdopt"]
    )
    assert names_in(sharded) == [".weights-only", "model.safetensors"]
    assert_same_bits(load_file(sharded / "model.safetensors"), weights)


def test_what_cannot_be_read_as_tensors_stays(mount):
    shutil.copytree(FIXTURES / "orbax", mount.path, dirs_exist_ok=True)
    assert not any(tag["thinned"] for tag in thin(mount, "--keep-state", "0").values())
    assert digests(mount.path) == digests(FIXTURES / "orbax")


def trained():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.BatchNorm1d(7))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 5)).sum().backward()
    optimizer.step()
    return model.state_dict(), optimizer.state_dict()


def under(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


WEIGHTS, MOMENTS = trained()
AVERAGE = {name: tensor * 2 for name, tensor in WEIGHTS.items()}
NARROW = {name: tensor.bfloat16() for name, tensor in WEIGHTS.items()}
RANDOM_STATE = {"torch": torch.get_rng_state(), "numpy": np.random.RandomState(0).get_state()}
LAYOUTS = {
    "plain": ({"model": WEIGHTS, "opt": MOMENTS, "rng_state": RANDOM_STATE}, WEIGHTS),
    "own keys": ({"net": WEIGHTS, "adam": MOMENTS}, under("net", WEIGHTS)),
    "ema": (
        {"model": WEIGHTS, "ema": AVERAGE, "optimizer": MOMENTS},
        WEIGHTS | under("ema", AVERAGE),
    ),
    "ema in the optimizer": (
        {"model": WEIGHTS, "optimizer": {"opt": MOMENTS, "ema": AVERAGE}},
        WEIGHTS | under("optimizer.ema", AVERAGE),
    ),
    "ema in a callback": (
        {"state_dict": WEIGHTS, "optimizer_states": [MOMENTS], "callbacks": {"EMA": AVERAGE}},
        WEIGHTS | under("callbacks.EMA", AVERAGE),
    ),
    "weight averaging": (
        {"state_dict": AVERAGE, "current_model_state": WEIGHTS, "optimizer_states": [MOMENTS]},
        AVERAGE | under("current_model_state", WEIGHTS),
    ),
    "masters": ({"model": NARROW, "master": WEIGHTS, "optimizer": MOMENTS}, NARROW),
    "masters in the optimizer": (
        {"model": NARROW, "optimizer": {"master": WEIGHTS, "optimizer": MOMENTS}},
        NARROW,
    ),
    "masters of another model": (
        {"model": NARROW, "master": AVERAGE, "optimizer": MOMENTS},
        NARROW | under("master", AVERAGE),
    ),
    "only masters": ({"master": WEIGHTS, "optimizer": MOMENTS}, under("master", WEIGHTS)),
}


def test_averages_and_buffers_are_kept_wherever_they_lie(mount):
    for number, (saved, _) in enumerate(LAYOUTS.values()):
        torch.save(saved, mount.path / f"step-{number}.pt")
    before = digests(mount.path)
    thin(mount, "--keep-state", "0")
    for number, (_, kept) in enumerate(LAYOUTS.values()):
        assert_same_bits(load_file(mount.path / f"step-{number}.safetensors"), kept)
    assert len(names_in(mount.path)) == len(LAYOUTS)
    assert "only its weights" in refusal("latest", mount.path)
    mount.run("restore", mount.path / "step-0.pt")
    mount.run("restore", mount.path)
    assert digests(mount.path) == before


def test_a_file_with_more_than_tensors_stays(mount):
    extras = [bytes(3 << 20), {"mean": np.arange(17.0)}, [0.5] * 1_100_000]
    for number, extra in enumerate(extras):
        saved = {"model": WEIGHTS, "optimizer": MOMENTS, "extra": extra}
        torch.save(saved, mount.path / f"step-{number}.pt")
    before = digests(mount.path)
    assert all(tag["unclassified"] for tag in thin(mount, "--keep-state", "0").values())
    assert digests(mount.path) == before != {}


def test_the_loose_files_of_one_save_go_together(mount):
    for step in (1, 2):
        for name, saved in (("G", WEIGHTS), ("D", AVERAGE), ("optimizer", MOMENTS)):
            torch.save(saved, mount.path / f"{name}_step_{step}.pt")
    before = digests(mount.path)
    thin(mount, "--keep-state", "1")
    assert before.keys() - digests(mount.path).keys() == {"optimizer_step_1.pt"}
    assert [path for path, only in sorted(logged(mount).items()) if only] == [
        "D_step_1.pt",
        "G_step_1.pt",
    ]
    mount.run("restore", mount.path / "G_step_1.pt")
    assert digests(mount.path) == before
    assert not any(logged(mount).values())


def mixed_precision_saves(folder, count):
    torch.manual_seed(0)
    master = 0.02 * torch.randn(600, 1024)
    for step in range(1, count + 1):
        master += 2e-5 * torch.randn_like(master)
        (folder / f"step-{step}").mkdir(parents=True)
        save_file({"w": master.bfloat16()}, folder / f"step-{step}/model.safetensors")
        moments = {"exp_avg": torch.randn_like(master), "exp_avg_sq": torch.rand_like(master)}
        state = {"master": {"w": master}, "state": {0: moments}}
        torch.save(state, folder / f"step-{step}/optimizer.pt")
        yield folder / f"step-{step}"


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("way", ["rotation", "thin"])
def test_every_node_sees_the_weights_and_the_remote_frees_the_rest(cluster, plain, way):
    tags = list(mixed_precision_saves(plain, 4))
    with cluster.mount("a", "--remote", cluster.url, "--push", "--keep-weights") as node:
        for tag in tags:
            shutil.copytree(tag, node.path / "run" / tag.name)
        node.upload()
        if way == "thin":
            node.run("thin", node.path / "run", "--keep-state", "0")
        else:
            for tag in tags:
                shutil.rmtree(node.path / "run" / tag.name)
    cluster.run("gc", "--remote", cluster.url, "--older-than", "0")
    assert size_of(Path(cluster.url)) < size_of(plain) / 14
    with cluster.reader() as reader:
        folder = reader.path / ("run" if way == "thin" else "run/.history")
        assert names_in(reader.path / "run") == (names_in(plain) if way == "thin" else [])
        assert digests(folder, [".weights-only"]) == digests(plain, ["optimizer.pt"])
        assert "step-4" not in cluster.run("latest", reader.path / "run", status=1).splitlines()
        reader.run("pull", cluster.url, folder / "step-1")
        assert names_in(reader.path / "run") == (names_in(plain) if way == "thin" else [])


def test_a_whole_tag_does_not_keep_older_moments_on_the_remote(cluster, plain):
    with cluster.writer("a") as node:
        for tag in mixed_precision_saves(plain, 4):
            shutil.copytree(tag, node.path / tag.name)
            node.upload()
        before = size_of(Path(cluster.url))
        node.run("thin", node.path, "--keep-state", "1")
    cluster.run("gc", "--remote", cluster.url, "--older-than", "0")
    assert size_of(Path(cluster.url)) < 0.65 * before


def test_a_node_keeps_the_weights_of_a_tag_that_another_saved(cluster, plain):
    with cluster.writer("a") as first:
        shutil.copytree(next(mixed_precision_saves(plain, 1)), first.path / "step-1")
    with cluster.mount("b", "--remote", cluster.url, "--push", "--keep-weights") as second:
        shutil.rmtree(second.path / "step-1")
    cluster.run("gc", "--remote", cluster.url, "--older-than", "0")
    assert size_of(Path(cluster.url)) < size_of(plain) / 8
    with cluster.writer("a") as first:
        kept = digests(first.path / ".history", [".weights-only"])
        assert kept == digests(plain, ["optimizer.pt"])
        shutil.rmtree(first.path / ".history/step-1")
    with cluster.reader() as reader:
        assert names_in(reader.path / ".history") == []
