"""The main job: fine-tune a pretrained model, save it with safetensors and get it back."""

import numpy as np
import torch
from safetensors.torch import load_file, save, save_file
from transformers import AutoModel

from evidence import names_in
from tensors import assert_same_bits
from training import LanguageTask


def fine_tune(mount, rate, dtype):
    """Returns the weights saved under each tag, and what each tag added to the store."""
    task = LanguageTask()
    optimizer = task.adamw(rate)
    saved, added = {}, []
    for step in (1, 2, 3):
        task.train(optimizer, 1)
        tag = mount.path / f"step-{step}"
        tag.mkdir()
        saved[tag.name] = task.weights(dtype)
        save_file(saved[tag.name], tag / "model.safetensors")
        assert_same_bits(load_file(tag / "model.safetensors"), saved[tag.name])
        mount.remount()  # empties the index's log, so that sizes compare
        added.append(mount.status()["stored_bytes"] - sum(added))
    return saved, added


def test_tags_are_listed_counted_and_read_back_exactly(mount):
    saved, added = fine_tune(mount, 5e-5, torch.float32)

    assert names_in(mount.path) == ["step-1", "step-2", "step-3"]
    assert names_in(mount.path / "step-2") == ["model.safetensors"]
    for tag, weights in saved.items():
        assert_same_bits(load_file(mount.path / tag / "model.safetensors"), weights)
        same_file = (mount.path / tag / "model.safetensors").read_bytes() == save(weights)
        assert same_file, tag

    status = mount.status()
    file_bytes = len(save(saved["step-1"]))
    on_disk = sum(path.stat().st_blocks * 512 for path in mount.store.rglob("*"))
    assert status["logical_bytes"] == 3 * file_bytes
    assert status["pending_bytes"] == 0
    assert 0.99 * on_disk < status["stored_bytes"] < 1.01 * on_disk
    assert added[0] < file_bytes
    assert max(added[1:]) < 0.9 * added[0]


def test_small_bf16_steps_are_stored_as_sparse_deltas(mount):
    saved, added = fine_tune(mount, 1e-6, torch.bfloat16)

    assert max(added[1:]) < added[0] / 10
    weights = saved["step-3"]
    assert_same_bits(load_file(mount.path / "step-3/model.safetensors"), weights)
    params = mount.path / "step-3/.params/model.safetensors"
    assert names_in(params) == sorted(f"{name}.npy" for name in weights)
    assert_same_bits(
        {name: torch.from_numpy(np.load(params / f"{name}.npy")) for name in weights},
        {name: weight.float() for name, weight in weights.items()},
    )


def test_from_pretrained_loads_what_save_pretrained_wrote(mount):
    task = LanguageTask()
    task.train(task.adamw(5e-5), 1)
    task.model.save_pretrained(mount.path / "final", max_shard_size="50MB")
    mount.remount()

    assert len(list((mount.path / "final").glob("*.safetensors"))) > 1
    loaded = AutoModel.from_pretrained(mount.path / "final")
    assert_same_bits(loaded.state_dict(), task.model.state_dict())
