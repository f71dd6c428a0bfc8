"""Trainer, from_pretrained and PEFT."""

import os

import peft
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, GPT2Config, Trainer, TrainingArguments

from evidence import assert_deltas, assert_tag_follows, names_in, pack_and_compare, tensors_found
from tensors import assert_same_bits

HOLDS_THE_PATH = ["training_args.bin"]


def new_model(seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 211, "n_positions": 16, "n_embd": 64, "n_layer": 2, "n_head": 2}
    return AutoModelForCausalLM.from_config(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def with_adapter(model):
    config = peft.LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(model, config)


def train(model, folder, steps, resume=None, limit=2):
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=steps,
        save_steps=2,
        save_total_limit=limit,
        per_device_train_batch_size=2,
        lr_scheduler_type="constant",
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    texts = torch.randint(211, (32, 16), generator=torch.Generator().manual_seed(0))
    examples = [{"input_ids": text, "labels": text} for text in texts]
    Trainer(model, arguments, train_dataset=examples).train(resume_from_checkpoint=resume)
    return model.state_dict()


def test_trainer_rotates_and_resumes_as_in_a_plain_folder(mount, plain):
    for folder in (plain, mount.path):
        train(new_model(), folder, steps=8)
    pack_and_compare(mount, plain, HOLDS_THE_PATH)
    assert names_in(mount.path) == ["checkpoint-6", "checkpoint-8"]

    # Another seed, so that all that matters must come from the checkpoint.
    expected = train(new_model(seed=1), plain, steps=12, resume=True)
    assert_same_bits(train(new_model(seed=2), mount.path, steps=12, resume=True), expected)
    pack_and_compare(mount, plain, HOLDS_THE_PATH)
    assert names_in(mount.path) == ["checkpoint-10", "checkpoint-12"]

    tag = mount.path / "checkpoint-12"
    weights = load_file(plain / "checkpoint-12/model.safetensors")
    assert tensors_found(tag / "model.safetensors") == weights.keys()
    assert len(tensors_found(tag / "optimizer.pt")) == 3 * len(weights)
    assert_tag_follows(mount, tag.name, "checkpoint-10", "model.safetensors", "optimizer.pt")
    assert_deltas(mount, at_least=0.25)


def test_rotation_goes_by_folder_times_that_survive_packing(mount, plain):
    # Trainer goes by the step instead when all times lie within a second, as in the test above.
    for folder in (plain, mount.path):
        train(new_model(), folder, steps=4)
        os.utime(folder / "checkpoint-4", (1e9, 1e9))
    mount.remount()
    for folder in (plain, mount.path):
        train(new_model(), folder, steps=6, resume=True)
    assert names_in(mount.path) == names_in(plain) == ["checkpoint-2", "checkpoint-6"]


def test_from_pretrained_loads_shards_that_were_cut_anew(mount, plain, tmp_path):
    model = new_model()
    for tag, shard_size in (("base", "200KB"), ("tuned", "120KB")):
        train(model, tmp_path / "scratch", steps=1)
        for folder in (plain, mount.path):
            model.save_pretrained(folder / tag, max_shard_size=shard_size)
    pack_and_compare(mount, plain)

    shards = list((mount.path / "tuned").glob("*.safetensors"))
    assert len(shards) > len(list((mount.path / "base").glob("*.safetensors"))) > 1
    for shard in shards:
        assert tensors_found(shard) == load_file(plain / "tuned" / shard.name).keys()
    assert_deltas(mount, at_least=0.45)
    loaded = AutoModelForCausalLM.from_pretrained(mount.path / "tuned")
    assert_same_bits(loaded.state_dict(), model.state_dict())


def test_peft_adapters_rotate_resume_and_load(mount, plain):
    for folder in (plain, mount.path):
        train(with_adapter(new_model()), folder, steps=6)
    mount.remount()
    expected = train(with_adapter(new_model()), plain, steps=8, resume=True)
    assert_same_bits(train(with_adapter(new_model()), mount.path, steps=8, resume=True), expected)
    pack_and_compare(mount, plain, HOLDS_THE_PATH)

    assert names_in(mount.path) == ["checkpoint-6", "checkpoint-8"]
    assert len(tensors_found(mount.path / "checkpoint-8/adapter_model.safetensors")) == 4
    assert_tag_follows(mount, "checkpoint-8", "checkpoint-6", "*.safetensors", "optimizer.pt")
    assert_deltas(mount, at_least=0.15)
    loaded = peft.PeftModel.from_pretrained(new_model(), mount.path / "checkpoint-8")
    assert_same_bits(loaded.state_dict(), expected)
