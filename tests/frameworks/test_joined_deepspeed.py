"""The views of checkpoints that DeepSpeed wrote, against its own way of joining them."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, load_file, save_file

from refusals import refusal
from sharded import check_deepspeed_views, deepspeed_model
from tensors import assert_same_bits

FIXTURES = Path(__file__).parents[1] / "fixtures/deepspeed"
OPTIMIZER = "bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt"
MODEL = "zero_pp_rank_{}_mp_rank_00_model_states.pt"
WHOLE_MODEL = "mp_rank_00_model_states.pt"


def model_in(folder):
    return load((folder / ".views/model.safetensors").read_bytes())


def test_every_stage_equals_deepspeed(mount):
    shutil.copytree(FIXTURES, mount.path, dirs_exist_ok=True)
    mount.sync()
    runs = sorted(mount.path.glob("*/zero[123]*"))
    assert len(runs) == 11
    for run in runs:
        check_deepspeed_views(run / "global_step3", FIXTURES / run.parent.name / "reference")


def test_stage_1_keeps_the_frozen_parameters_that_zero_to_fp32_drops(mount):
    shutil.copytree(FIXTURES / "2-ranks/zero1", mount.path / "run")
    assert "frozen.weight" not in load_file(FIXTURES / "2-ranks/reference/zero1-model.safetensors")
    expected = deepspeed_model(FIXTURES / "2-ranks/reference", "zero2")
    assert torch.equal(model_in(mount.path / "run")["frozen.weight"], expected["frozen.weight"])


def test_stage_0_gives_the_module_as_it_was_saved(mount):
    shutil.copytree(FIXTURES / "variants/zero0", mount.path / "run")
    expected = load_file(FIXTURES / "variants/reference/zero0-model.safetensors")
    assert_same_bits(model_in(mount.path / "run"), expected)


def test_latest_is_followed_past_the_trainers_own_weights(mount, plain):
    tag, own = mount.path / "checkpoint-3", {"embed.weight": torch.ones(3).bfloat16()}
    shutil.copytree(FIXTURES / "2-ranks/zero3", tag)
    save_file(own, tag / "model.safetensors")
    (tag / "config.json").write_text("{}")
    expected = deepspeed_model(FIXTURES / "2-ranks/reference", "zero3")
    assert_same_bits(model_in(tag), expected)
    mount.run("consolidate", tag, plain / "out.safetensors")
    assert_same_bits(load_file(plain / "out.safetensors"), expected)

    (tag / "latest").write_text("global_step2\n")
    assert not torch.equal(model_in(tag)["up.weight"], expected["up.weight"])
    shutil.rmtree(tag / "global_step2")
    assert_same_bits(model_in(tag), own)


@pytest.fixture
def refused(mount, plain):
    """Gives the error for a tag whose files are replaced by those of others, or by None."""

    def attempt(run, changes):
        tag = mount.path / "tag"
        shutil.rmtree(tag, ignore_errors=True)
        shutil.copytree(FIXTURES / run / "global_step3", tag)
        for name, source in changes.items():
            (tag / name).unlink(missing_ok=True)
            (tag / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, str):
                shutil.copy(FIXTURES / source / name, tag / name)
            elif source is not None:
                (tag / name).write_bytes(source)
        with pytest.raises(OSError, match="Errno"):
            model_in(tag)
        message = refusal("consolidate", tag, plain / "out.safetensors")
        assert not list(plain.iterdir())
        return message

    return attempt


def test_missing_ranks_are_named(refused):
    for rank in range(3):
        message = refused("3-ranks/zero2", {OPTIMIZER.format(rank): None})
        assert f"rank {rank} of 3 is missing: there is no {OPTIMIZER.format(rank)}" in message
    assert MODEL.format(2) in refused("3-ranks/zero3", {MODEL.format(2): None})
    assert WHOLE_MODEL in refused("3-ranks/zero2", {WHOLE_MODEL: None})
    for run in ("2-ranks/zero1", "2-ranks/zero3"):
        assert "every rank" in refused(run, dict.fromkeys(map(OPTIMIZER.format, (0, 1))))
    name = OPTIMIZER.format(1)
    whole = (FIXTURES / "2-ranks/zero3/global_step3" / name).read_bytes()
    assert name in refused("2-ranks/zero3", {name: whole[:-500]})
    assert name in refused("2-ranks/zero3", {name: b"not a checkpoint"})


def test_files_of_other_saves_are_named(refused):
    for run, name, source, subject in [
        ("2-ranks/zero2", OPTIMIZER.format(1), "2-ranks/zero2/global_step2", "optimizer's step"),
        ("2-ranks/zero3", OPTIMIZER.format(0), "2-ranks/zero3/global_step2", "optimizer's step"),
        ("2-ranks/zero3", MODEL.format(1), "2-ranks/zero3/global_step2", "step"),
        ("2-ranks/zero3", OPTIMIZER.format(2), "3-ranks/zero3/global_step3", "world size"),
        ("2-ranks/zero3", MODEL.format(1), "3-ranks/zero3/global_step3", "world size"),
        ("3-ranks/zero2", WHOLE_MODEL, "2-ranks/zero2/global_step3", "world size"),
        ("2-ranks/zero2", OPTIMIZER.format(1), "2-ranks/zero1/global_step3", "ZeRO stage"),
    ]:
        message = refused(run, {name: source})
        assert f"disagree on the {subject}" in message
        assert name in message
    other_groups = {MODEL.format(0): "variants/zero3-subgroups/global_step3"}
    assert "parameter groups" in refused("3-ranks/zero3", other_groups)


def test_unsupported_layouts_are_named(refused):
    for name, layout in {
        "mp_rank_01_model_states.pt": "tensor parallelism",
        "layer_01-model_states.pt": "pipeline parallelism",
        "layer_0_expert_1_mp_rank_00_model_states.pt": "MoE",
        "expp_rank_0_mp_rank_00_optim_states.pt": "MoE",
        "offloaded_tensors/rank0/0.tensor.swp": "NVMe offload",
    }.items():
        assert layout in refused("2-ranks/zero2", {name: b"x"})
