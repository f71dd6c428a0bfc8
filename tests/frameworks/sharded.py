"""Runs the scripts in trainers/, and says what the store must make of their checkpoints."""

import subprocess
import sys
from pathlib import Path

from safetensors.torch import load, load_file

from evidence import assert_deltas, assert_tag_follows, tensors_found
from tensors import assert_same_bits


def run_trainer(name, action, *arguments):
    script = Path(__file__).parent / f"trainers/train_{name}.py"
    command = ["timeout", "280", sys.executable, script, action, *arguments, "--scale", "9"]
    subprocess.run(command, check=True)  # timeout ends the ranks too


def check_dcp(mount):
    assert_tag_follows(mount, "step-3", "step-2", "__0_0.distcp", "__1_0.distcp")
    assert_deltas(mount, at_least=0.1)


def check_deepspeed(mount, run):
    tag = mount.path / run / "global_step3"
    flat = "fp32_flat_groups" if run == "zero3" else "single_partition_of_fp32_groups"
    found = tensors_found(tag / "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt")
    assert {f"optimizer_state_dict.{flat}.{group}" for group in (0, 1)} < found
    assert "module.shift" in tensors_found(next(tag.glob("*model_states.pt")))
    assert_tag_follows(mount, f"{run}/global_step3", f"{run}/global_step2", "*optim_states.pt")
    assert_deltas(mount, at_least=0.15)


def deepspeed_model(reference, run):
    """What zero_to_fp32.py writes, except that the integer buffer keeps its type."""
    model = load_file(reference / f"{run}-model.safetensors")
    return {name: v.long() if name == "calls" else v.float() for name, v in model.items()}


def trained_deepspeed_model(reference, run):
    """The same in the type that the module had. DeepSpeed leaves its buffers as they are."""
    model = deepspeed_model(reference, run)
    return {
        k: v if k in ("calls", "shift") or "fp32" in run else v.bfloat16() for k, v in model.items()
    }


def check_deepspeed_views(tag, reference):
    model, master, optimizer = (
        load((tag / f".views/{part}.safetensors").read_bytes())
        for part in ("model", "master", "optimizer")
    )
    run = tag.parent.name
    expected = deepspeed_model(reference, run)
    assert model.keys() == expected.keys() | {"frozen.weight", "frozen.bias"}
    assert_same_bits({name: model[name] for name in expected}, expected)
    assert [optimizer.pop(f"{name}.step").item() for name in master] == [3] * len(master)
    state = optimizer | {f"{name}.master": weight for name, weight in master.items()}
    assert_same_bits(state, load_file(reference / f"{run}-optimizer.safetensors"))


def check_paddle(mount, run):
    files = ["model.pdparams", "model.pdopt"] if run == "single" else ["0_0.distcp", "1_0.distcp"]
    found = tensors_found(mount.path / run / "step-3" / files[1])
    assert any(name.endswith("master_weights.linear_0.w_0") for name in found)
    assert_tag_follows(mount, f"{run}/step-3", f"{run}/step-2", *files)
    assert_deltas(mount, at_least=0.15)
