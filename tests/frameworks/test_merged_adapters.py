"""Adapters that PEFT has merged into a model cost a small part of what they changed."""

import copy

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, LlamaConfig

from evidence import delta_bits_per_value, pack_and_compare

ADAPTERS = {
    "lora": lambda: peft.LoraConfig(r=4, target_modules="all-linear"),
    "ia3": lambda: peft.IA3Config(
        target_modules=["k_proj", "v_proj", "down_proj"], feedforward_modules=["down_proj"]
    ),
}


def base_and_merges(adapter, dtype):
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes)
    model = AutoModelForCausalLM.from_config(config).to(dtype).float()
    yield copy.deepcopy(model).to(dtype)
    model = peft.get_peft_model(model, ADAPTERS[adapter]())
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-3)
    for _ in range(2):
        for text in torch.randint(64, (3, 2, 16)):
            model(input_ids=text, labels=text).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        yield copy.deepcopy(model).to(dtype).merge_and_unload()


@pytest.mark.parametrize(
    ("adapter", "dtype", "most_bits"),
    [
        ("lora", torch.float32, 2.5),
        ("lora", torch.bfloat16, 1.5),
        ("ia3", torch.float32, 0.2),
        ("ia3", torch.float16, 0.2),
    ],
)
def test_merged_adapters_are_predicted(mount, plain, adapter, dtype, most_bits):
    for step, model in enumerate(base_and_merges(adapter, dtype)):
        for folder in (plain, mount.path):
            model.save_pretrained(folder / f"step-{step}")
    pack_and_compare(mount, plain)

    first, *merges = (load_file(file) for file in sorted(plain.glob("*/model.safetensors")))
    changed = sum(w.numel() for m in merges for name, w in m.items() if not w.equal(first[name]))
    assert delta_bits_per_value(mount, changed) < most_bits
