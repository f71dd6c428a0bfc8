"""The frameworks that are too large to install in CI. Collected only with --heavy."""

import shutil

import numpy as np
import pytest
from flax import serialization
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from evidence import (
    assert_deltas,
    assert_follows,
    digests,
    names_in,
    pack_and_compare,
    tensors_found,
)
from sharded import (
    check_deepspeed,
    check_deepspeed_views,
    check_paddle,
    run_trainer,
    trained_deepspeed_model,
)
from tensors import assert_same_bits


@pytest.mark.parametrize("stage", ["1", "2", "3"])
def test_deepspeed_saves_and_resumes(mount, plain, stage):
    run_trainer("deepspeed", "save", plain, mount.path, "--stages", stage)
    pack_and_compare(mount, plain)
    check_deepspeed(mount, f"zero{stage}")
    run_trainer("deepspeed", "load", plain, mount.path, "--stages", stage)


@pytest.mark.parametrize("ranks", ["1", "2", "3"])
def test_deepspeed_views_equal_zero_to_fp32(mount, plain, ranks):
    stages = ["1", "1-bf16-optimizer", "2", "2-aligned", "3", "3-subgroups"]
    options = ["--ranks", ranks, "--reference", plain, "--stages", *stages]
    run_trainer("deepspeed", "save", mount.path, *options)
    mount.sync()
    for stage in stages:
        check_deepspeed_views(mount.path / f"zero{stage}/global_step3", plain)


@pytest.mark.parametrize("stage", ["2", "3"])
def test_trainer_with_deepspeed_consolidates_into_a_loadable_folder(mount, plain, stage):
    run_trainer("trainer_deepspeed", "save", mount.path, "--stage", stage, "--reference", plain)
    mount.run("consolidate", mount.path / "checkpoint-2", plain / "release", "--dtype", "f32")
    loaded = AutoModelForCausalLM.from_pretrained(plain / "release")
    assert_same_bits(loaded.state_dict(), load_file(plain / "model.safetensors"))


@pytest.mark.parametrize("mount", [["--keep-weights", "--trash", "0"]], indirect=True)
@pytest.mark.parametrize("stage", ["2", "3"])
def test_deepspeed_keeps_its_weights_and_still_resumes(mount, plain, stage):
    reference, run = plain / "reference", f"zero{stage}"
    reference.mkdir()
    run_trainer(
        "deepspeed", "save", reference, "--stages", stage, "--steps", "2", "--reference", reference
    )
    run_trainer("deepspeed", "save", plain, mount.path, "--stages", stage)
    shutil.rmtree(mount.path / run / "global_step2")
    mount.remount()
    kept = load_file(mount.path / run / ".history/global_step2/model.safetensors")
    assert_same_bits(kept, trained_deepspeed_model(reference, run))
    run_trainer("deepspeed", "load", plain, mount.path, "--stages", stage)


@pytest.mark.parametrize("stage", ["2", "3"])
def test_trainer_with_deepspeed_is_thinned_to_a_loadable_folder(mount, plain, stage):
    run_trainer("trainer_deepspeed", "save", mount.path, "--stage", stage, "--reference", plain)
    mount.run("thin", mount.path, "--keep-state", "0")
    tag = mount.path / "checkpoint-2"
    assert [file.name for file in tag.rglob("*.safetensors")] == ["model.safetensors"]
    assert not list(tag.rglob("*.pt"))
    loaded = AutoModelForCausalLM.from_pretrained(tag, dtype="bfloat16").state_dict()
    assert_same_bits(
        loaded, {k: v.bfloat16() for k, v in load_file(plain / "model.safetensors").items()}
    )


@pytest.mark.parametrize("layout", ["single", "sharded"])
def test_paddle_saves_and_loads(mount, plain, layout):
    run_trainer("paddle", "save", plain, mount.path, "--layouts", layout)
    pack_and_compare(mount, plain)
    check_paddle(mount, layout)
    run_trainer("paddle", "load", mount.path, "--layouts", layout)


def test_orbax_saves_rotates_and_restores(mount):
    run_trainer("orbax", "save", mount.path)
    before = digests(mount.path)  # its file names are random, so no other save can equal this one
    mount.remount()
    assert digests(mount.path) == before != {}
    assert names_in(mount.path) == ["2", "3"]
    run_trainer("orbax", "load", mount.path)


def test_orbax_gets_deltas_without_compression(mount):
    run_trainer("orbax", "save", mount.path, "--raw")
    mount.remount()
    status = mount.status()
    assert status["stored_bytes"] < 0.6 * status["logical_bytes"]


def test_flax_files_follow_each_other(mount, plain, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 200_000)
    kernel = np.random.default_rng(0).normal(size=(301, 256)).astype(np.float32)
    for name in ("checkpoint_1", "checkpoint_2"):
        kernel[::7] *= 1.01
        for folder in (plain, mount.path):
            (folder / name).write_bytes(serialization.to_bytes({"kernel": kernel}))
    pack_and_compare(mount, plain)

    assert tensors_found(mount.path / "checkpoint_2") == {"kernel.chunks.0", "kernel.chunks.1"}
    assert_follows(mount, "checkpoint_2", "checkpoint_1")
    assert_deltas(mount, at_least=0.5)
