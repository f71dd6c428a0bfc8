"""TAG/.views, consolidate and --joined, judged by the frameworks' own loaders."""

import errno
import itertools
import json
import math
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType
from transformers import AutoModelForCausalLM, GPT2Config

from evidence import names_in
from mounting import BINARY
from refusals import refusal
from tensors import assert_same_bits

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def view(tag, name="model"):
    return {
        key: value.clone() for key, value in load_file(tag / f".views/{name}.safetensors").items()
    }


def below(tensors, prefix):
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}


def assert_refused(tag, words):
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        (tag / ".views/model.safetensors").stat()
    assert "model.safetensors" not in names_in(tag / ".views")
    assert words in (tag / ".views/errors.txt").read_text()
    assert words in refusal("consolidate", tag, tag / "out.safetensors")
    assert words in refusal("show", tag, "--joined")
    assert not (tag / "out.safetensors").exists()


class GridPlanner(dcp.DefaultSavePlanner):
    """Cuts each tensor unevenly along every axis, as a mesh of ranks would."""

    def create_local_plan(self):
        items = []
        for name, tensor in self.state_dict.items():
            cuts = [[(0, size // 3), (size // 3, size - size // 3)] for size in tensor.shape]
            for box in itertools.product(*cuts):
                offsets, sizes = (torch.Size(side[i] for side in box) for i in (0, 1))
                if 0 not in sizes:
                    chunk = ChunkStorageMetadata(offsets, sizes)
                    data = TensorWriteData(chunk, TensorProperties(tensor.dtype), tensor.shape)
                    index = MetadataIndex(name, offsets)
                    items.append(WriteItem(index, WriteItemType.SHARD, tensor_data=data))
        return SavePlan(items, planner_data=self.mappings)

    def resolve_data(self, write_item):
        chunk = write_item.tensor_data.chunk
        box = tuple(
            slice(at, at + size) for at, size in zip(chunk.offsets, chunk.sizes, strict=True)
        )
        return self.state_dict[write_item.index.fqn][box].clone()


def tiny_gpt2():
    sizes = {"vocab_size": 211, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return AutoModelForCausalLM.from_config(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def test_fsdp_shards_join_and_compare_across_world_sizes(mount):
    tag = shutil.copytree(FIXTURES / "dcp/step-3", mount.path / "two-ranks")
    whole = load_file(FIXTURES / "dcp/reference/step-3.safetensors")
    assert ".views" not in names_in(tag)
    assert names_in(tag / ".views") == ["model.safetensors", "optimizer.safetensors"]
    model, state = below(whole, "model."), below(whole, "optimizer.state.")
    assert_same_bits(view(tag), model | {"columns": whole["columns"]})
    assert_same_bits(view(tag, "optimizer"), state)
    assert "no master weights" in refusal("consolidate", tag, tag / "out", "--view", "master")

    model["up.bias"][3] += 1
    other = mount.path / "one-rank"
    saved = {"model": model, "optimizer": {"state": state}, "columns": whole["columns"]}
    dcp.save(saved, checkpoint_id=other)
    diff = json.loads(mount.run("diff", tag, other, "--joined", "--json"))
    changes = [one for one in diff["tensors"] if one["status"] != "unchanged"]
    assert [(one["name"], one["changed"]) for one in changes] == [("up.bias", 1)]
    files = json.loads(mount.run("show", tag, "--joined", "--json"))["files"]
    assert {one["name"]: one["shape"] for one in files[0]["tensors"]}["columns"] == [23, 25]

    (mount.path / "latest").write_text("one-rank\n")
    assert_same_bits(view(mount.path), view(other))
    (mount.path / "latest").write_text("gone")
    assert_refused(mount.path, "gone")


def test_a_grid_of_shards_equals_dcp_to_torch_save(mount, plain):
    state = {
        "large": torch.randn(1100, 701),
        "cube": torch.randn(5, 7, 4).half(),
        "complex": torch.randn(4, 5, dtype=torch.complex64),
        "flags": torch.rand(7) > 0.5,
        "scalar": torch.tensor(7),
    }
    tag = mount.path / "grid"
    dcp.save(state, checkpoint_id=tag, planner=GridPlanner())
    dcp_to_torch_save(tag, plain / "whole.pt")
    mount.remount()
    assert_same_bits(view(tag), torch.load(plain / "whole.pt"))

    mount.run("consolidate", tag, plain / "same.safetensors")
    written = (plain / "same.safetensors").read_bytes()
    with (tag / ".views/model.safetensors").open("rb", buffering=0) as file:
        for offset in (0, 7, 100_001, len(written) - 3):
            assert os.pread(file.fileno(), 5001, offset) == written[offset : offset + 5001]
    for name, dtype in {"bf16": torch.bfloat16, "fp16": torch.half, "f32": torch.float}.items():
        mount.run("consolidate", tag, plain / f"{name}.safetensors", "--dtype", name)
        cast = {key: state[key].to(dtype) for key in ("large", "cube")}
        assert_same_bits(load_file(plain / f"{name}.safetensors"), state | cast)


def test_broken_shards_are_named_and_the_view_returns_with_them(mount):
    tag = mount.path / "tag"
    state = {"w": torch.randn(6, 6)}
    dcp.save(state, checkpoint_id=tag, planner=GridPlanner())
    originals = {path: path.read_bytes() for path in tag.iterdir()}

    def edit_chunks(edit):
        metadata = pickle.loads(originals[tag / ".metadata"])
        edit(metadata.state_dict_metadata["w"].chunks, metadata.storage_data)
        (tag / ".metadata").write_bytes(pickle.dumps(metadata))

    def move_onto_neighbour(chunks, places):
        place = places.pop(MetadataIndex("w", chunks[-1].offsets))
        chunks[-1].offsets = torch.Size([1, 2])
        places[MetadataIndex("w", chunks[-1].offsets)] = place

    shard = tag / "__0_0.distcp"
    for damage, words in [
        (shard.unlink, "__0_0.distcp is missing"),
        ((tag / ".metadata").unlink, "metadata for __0_0.distcp is missing"),
        (lambda: os.truncate(shard, 2000), "__0_0.distcp is cut short"),
        (lambda: torch.save(torch.ones(2), shard), "different saves"),
        (lambda: edit_chunks(lambda chunks, _: chunks.pop()), "20 of its 36 elements"),
        (lambda: edit_chunks(move_onto_neighbour), "overlap"),
    ]:
        damage()
        assert_refused(tag, words)
        for path, content in originals.items():
            path.write_bytes(content)
        assert_same_bits(view(tag), state)


def test_accelerates_subfolders(mount):
    tag = mount.path / "checkpoint-3"
    weights, moments = {"fc.weight": torch.randn(6, 6)}, {"exp_avg": torch.randn(6, 6)}
    for folder, state in {
        "pytorch_model_fsdp_0": {"model": weights},
        "optimizer_0": {"optimizer": {"state": {"fc.weight": moments}}},
    }.items():
        dcp.save(state, checkpoint_id=tag / folder, planner=GridPlanner())
    assert_same_bits(view(tag, "optimizer"), {"fc.weight.exp_avg": moments["exp_avg"]})
    (tag / "optimizer_0/__0_0.distcp").unlink()
    assert_same_bits(view(tag), weights)
    assert "optimizer_0/__0_0.distcp is missing" in (tag / ".views/errors.txt").read_text()
    assert "--exclude 'optimizer.*'" in refusal("check", tag, tag)
    mount.run("check", tag, tag, "--exclude", "optimizer.*")


@pytest.mark.filterwarnings("ignore:Detected an existing checkpoint")
def test_ranks_that_each_write_their_own_metadata(mount):
    tag, whole = mount.path / "tag", {"shared": torch.randn(3)}
    for rank in range(3):
        own = {f"stage{rank}": torch.randn(2, 2)}
        writer, planner = dcp.FileSystemWriter(tag), dcp.DefaultSavePlanner()
        writer.set_up_storage_writer(rank == 0, rank=rank, use_collectives=False)
        planner.set_up_planner(own | {"shared": whole["shared"]})
        plan = writer.prepare_local_plan(planner.create_local_plan())
        plans, metadata = planner.create_global_plan([plan])
        written = writer.write_data(planner.finish_plan(plans[0]), planner).wait()
        writer.finish(metadata, [written])
        whole |= own
    assert_same_bits(view(tag), whole)
    (tag / "__2.metadata").unlink()
    assert_refused(tag, "metadata for __2_0.distcp is missing")
    for name in ("__2_0.distcp", "__0.metadata", "__0_0.distcp"):
        (tag / name).unlink()
    assert_refused(tag, "__0.metadata is missing")


def test_latest_files_are_followed_to_the_end(mount, plain):
    run = mount.path / "run"
    tag = shutil.copytree(FIXTURES / "deepspeed/2-ranks/zero3", run / "checkpoint-3")
    save_file({"rounded": torch.ones(1)}, tag / "model.safetensors")
    (tag / "config.json").write_text("{}")
    (run / "config.json").write_text("outer")
    (run / "latest").write_text(tag.name)
    mount.run("consolidate", run, plain / "out")
    assert_same_bits(load_file(plain / "out/model.safetensors"), view(tag / "global_step3"))
    assert (plain / "out/config.json").read_text() == "{}"
    assert mount.run("show", run, "--joined").count("frozen.weight") == 1
    mount.run("diff", run, tag, "--joined")
    shutil.rmtree(tag / "global_step3")
    mount.run("transfer", run, run, "--into", mount.path / "new")
    assert view(mount.path / "new").keys() == {"rounded"}
    (run / "latest").write_text(".")
    assert_refused(run, "circle")


def test_paddle_shards_equal_what_paddle_loads(mount):
    whole = load_file(FIXTURES / "paddle/reference/step-3.safetensors")
    whole = {k: v.view(torch.bfloat16) if v.dtype == torch.uint16 else v for k, v in whole.items()}
    state = {k: v for k, v in below(whole, "optimizer.").items() if "master_weights" not in k}
    for layout in ("sharded", "single"):
        tag = shutil.copytree(FIXTURES / f"paddle/{layout}/step-3", mount.path / layout)
        assert_same_bits(view(tag), below(whole, "model."))
        assert_same_bits(view(tag, "master"), below(whole, "optimizer.master_weights."))
        assert_same_bits(view(tag, "optimizer"), state)
    shutil.copy(FIXTURES / "paddle/reference/protocol-2.pdparams", tag / "model.pdparams")
    assert_refused(tag, "protocol 4")


def test_paddle_older_metadata_flattened_ranges_and_replicas(mount):
    shapes = {"rows": (6, 4), "columns": (3, 10), "copied": (5,)}
    whole = {key: torch.arange(math.prod(size)).float().view(size) for key, size in shapes.items()}
    for layout in ("older", "flattened", "replicas", "safetensors"):
        tag = shutil.copytree(FIXTURES / "paddle-layouts" / layout, mount.path / layout)
        assert_same_bits(view(tag), whole)
    shutil.copy(mount.path / "flattened/1_0.distcp", mount.path / "older")
    assert_refused(mount.path / "older", "different saves")


@pytest.mark.parametrize("out", ["plain", "mount"])
def test_hugging_face_shards_consolidate_into_a_loadable_folder(mount, plain, out):
    model, tag = tiny_gpt2(), mount.path / "tag"
    model.save_pretrained(tag, max_shard_size="40KB")
    shards = sorted(tag.glob("model-*"))
    assert len(shards) > 2
    assert_same_bits(view(tag), {k: v for shard in shards for k, v in load_file(shard).items()})

    parent = plain if out == "plain" else mount.path
    options = ["--dtype", "bf16", "--max-shard-size", "30K", "--json"]
    report = json.loads(mount.run("consolidate", tag, parent / "release", *options))
    assert sorted(report["files"]) == sorted(map(str, (parent / "release").iterdir()))
    assert report["files"][-1].endswith("model.safetensors.index.json")
    loaded = AutoModelForCausalLM.from_pretrained(parent / "release")
    assert_same_bits(loaded.state_dict(), model.bfloat16().state_dict())
    assert "already exists" in refusal("consolidate", tag, parent / "release")

    # A clash that is met halfway must leave nothing behind.
    (parent / "clash").mkdir()
    taken = parent / "clash" / Path(report["files"][-2]).name
    taken.touch()
    assert "already exists" in refusal("consolidate", tag, parent / "clash", *options)
    assert list((parent / "clash").iterdir()) == [taken]

    for name in (shards[0].name, "model.safetensors.index.json"):
        mount.run("consolidate", tag / name, parent / f"{name}.safetensors")
        assert_same_bits(load_file(parent / f"{name}.safetensors"), view(tag))
    part = parent / "part.safetensors"
    mount.run("consolidate", tag, part, "--include", shards[0].name)
    assert load_file(part).keys() == load_file(shards[0]).keys()

    shards[1].unlink()
    assert_refused(tag, f"{shards[1].name} is missing")
    (tag / "model.safetensors.index.json").unlink()
    assert_refused(tag, f"{shards[1].name} is missing")


def test_bin_shards_and_the_optimizer_beside_them(mount):
    tag = mount.path / "tag"
    tag.mkdir()
    model = torch.nn.Linear(5, 3)
    model(torch.randn(5)).sum().backward()
    weights = {"weight": model.weight.detach().t(), "bias": model.bias.detach()}
    files = {name: f"pytorch_model-0000{i}-of-00002.bin" for i, name in enumerate(weights, 1)}
    for name, file in files.items():
        torch.save({name: weights[name]}, tag / file)
    (tag / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    torch.save({"cpu": torch.get_rng_state()}, tag / "rng_state.pth")
    assert_same_bits(view(tag), weights)

    for parameters, name in [(model.named_parameters(), "bias"), (model.parameters(), "1")]:
        optimizer = torch.optim.Adam(parameters)
        optimizer.step()
        torch.save(optimizer.state_dict(), tag / "optimizer.pt")
        assert_same_bits(below(view(tag, "optimizer"), f"{name}."), optimizer.state[model.bias])

    torch.save(weights, tag / files["bias"])
    assert_refused(tag, "two tensors are named")
    torch.save({"other": torch.ones(1)}, tag / files["bias"])
    assert_refused(tag, "lacks")


def test_a_view_is_as_private_as_what_its_links_lead_to(mount):
    secret, tag = mount.path / "secret", mount.path / "tag"
    for folder in (secret, tag):
        folder.mkdir()
        folder.chmod(0o755)
    torch.save({"w": torch.ones(2)}, secret / "w.pt")
    (tag / "w.pt").symlink_to("../secret/w.pt")
    for private, mode in [(None, 0o444), (secret, 0o400), (secret / "w.pt", 0o400)]:
        mount.path.chmod(0o755)
        secret.chmod(0o755)
        (secret / "w.pt").chmod(0o644)
        if private:
            private.chmod(0o700)
        assert (tag / ".views/model.safetensors").stat().st_mode & 0o777 == mode


@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
def test_single_files(mount, plain):
    weights = {"model.w": torch.randn(3, 4), "step": torch.ones(2), "empty": torch.ones(0, 3)}
    saved = {
        "state_dict": weights,
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3, 4)}}}],
        "callbacks": {"best": torch.tensor(1.0)},
    }
    torch.save(saved, mount.path / "last.ckpt")
    assert_same_bits(view(mount.path), weights)
    assert view(mount.path, "optimizer").keys() == {"0.exp_avg"}

    save_file(weights, mount.path / "flat.safetensors")
    assert_refused(mount.path, "name one of the files")
    for name in ("last.ckpt", "flat.safetensors"):
        mount.run("consolidate", mount.path / name, plain / name.replace(".", "-"))
        assert_same_bits(load_file(plain / name.replace(".", "-") / "model.safetensors"), weights)

    quantized = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    for words, odd in {"quantized": quantized, "meta device": torch.ones(2, device="meta")}.items():
        torch.save(weights | {"odd": odd}, mount.path / "odd.pt")
        assert words in refusal("consolidate", mount.path / "odd.pt", plain / "out")

    chunked = shutil.copy(FIXTURES / "flax/chunked.msgpack", mount.path)
    assert "in chunks" in refusal("consolidate", chunked, plain / "out")

    for wrong in (["--dtype", "int8"], ["--view", "ema"], ["--max-shard-size", "0"]):
        command = [BINARY, "consolidate", mount.path / "last.ckpt", plain / "out", *wrong]
        assert subprocess.run(command, capture_output=True, timeout=60, check=False).returncode == 2


def test_every_optimizer_stays_out_of_the_model(mount):
    net = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adagrad(net.parameters())
    state = {"state": {"weight": {"exp_avg": torch.ones(4, 4)}}}
    tag = mount.path / "step=1.ckpt"
    saved = {"state_dict": net.state_dict(), "optimizer_0": state, "optimizer_1": state}
    dcp.save(saved, checkpoint_id=tag)
    assert_same_bits(view(tag), net.state_dict())
    assert len(view(tag, "optimizer")) == 2
    (mount.path / "gan").mkdir()
    saved = {"model": net.state_dict(), "opt_g": optimizer.state_dict()}
    saved |= {"torch_rng": torch.get_rng_state(), "current_model_state": net.state_dict()}
    torch.save(saved, mount.path / "gan/last.pt")
    assert_same_bits(view(mount.path / "gan"), net.state_dict())


def test_a_pickled_module_has_the_names_of_its_state_dict(mount):
    net = torch.nn.ModuleDict({"model": torch.nn.Linear(2, 3), "norm": torch.nn.BatchNorm1d(3)})
    net.register_buffer("kept", torch.ones(2))
    net["norm"].register_buffer("scratch", torch.ones(2), persistent=False)
    net.cache = net["model"].cache = torch.zeros(5)
    for name, saved in {"alone": net, "inside": {"model": net, "epoch": 3}}.items():
        (mount.path / name).mkdir()
        torch.save(saved, mount.path / name / "model.pt")
        assert_same_bits(view(mount.path / name), net.state_dict())
