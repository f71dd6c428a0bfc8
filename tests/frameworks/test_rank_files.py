"""Views of what ranks saved by themselves, judged by torch's own gathering."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from refusals import refusal
from tensors import assert_same_bits


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    script = Path(__file__).parent / "trainers/write_rank_files.py"
    subprocess.run([sys.executable, script, folder], check=True, timeout=240)
    return folder


@pytest.mark.parametrize(
    "layout", ["global_step_1", "folders", "hybrid", "tensor-parallel", "fsdp1", "safetensors"]
)
def test_parts_join_and_none_passes_as_the_model(mount, plain, saves, layout):
    tag = shutil.copytree(saves / layout, mount.path / layout)
    whole = torch.load(saves / f"{layout}.pt")
    assert_same_bits(load_file(tag / ".views/model.safetensors"), whole)
    first, *others = sorted(f for f in tag.rglob("*.*") if not f.name.startswith("optim"))
    assert "rank" in refusal("consolidate", first, plain / "one.safetensors")
    first.rename(mount.path / "aside")
    if layout != "hybrid":  # where another rank holds the same parts
        refusal("consolidate", tag, plain / "rest.safetensors")
    (mount.path / "aside").rename(first)
    for other in others:
        other.unlink()
    refusal("consolidate", tag, plain / "first.safetensors")


@pytest.mark.parametrize(
    "layout", ["global_step_1", "folders", "hybrid", "tensor-parallel", "fsdp1", "safetensors"]
)
def test_thinning_joins_the_parts(mount, saves, layout):
    tag = shutil.copytree(saves / layout, mount.path / "step-1")
    mount.run("thin", mount.path, "--keep-state", "0")
    assert {file.name for file in tag.iterdir()} - {"data.pt"} == {
        ".weights-only",
        "model.safetensors",
    }
    assert_same_bits(load_file(tag / "model.safetensors"), torch.load(saves / f"{layout}.pt"))


def test_verl_gives_its_optimizer_and_configuration_too(mount, plain, saves):
    tag = shutil.copytree(saves / "global_step_1", mount.path / "global_step_1")
    (tag / "actor/huggingface").mkdir()
    (tag / "actor/huggingface/config.json").write_text("{}")
    state = load_file(tag / ".views/optimizer.safetensors")
    moments = {name: value for name, value in state.items() if name.endswith("exp_avg")}
    assert_same_bits(moments, torch.load(saves / "moments.pt"))
    for name in (tag, tag / "actor"):
        mount.run("consolidate", name, plain / name.name)
        assert (plain / name.name / "config.json").exists()


def test_sums_that_were_not_reduced_are_refused(mount, plain, saves):
    tag = shutil.copytree(saves / "partial", mount.path / "partial")
    assert "Partial" in refusal("consolidate", tag, plain / "out.safetensors")


@pytest.mark.parametrize("layout", ["folders", "tensor-parallel"])
def test_a_first_save_is_whole_once_it_covers_its_mesh(mount, saves, layout):
    tag = mount.path / "step-1"
    for file in sorted((saves / layout).rglob("*.pt")):
        refusal("latest", mount.path)
        copy = tag / file.relative_to(saves / layout)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    assert mount.run("latest", mount.path).strip() == str(tag)
