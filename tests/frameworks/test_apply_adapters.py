"""`apply` with adapters that PEFT saved, against PEFT's own merge."""

import copy
import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

from evidence import names_in
from refusals import refusal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
Lora, Ia3 = peft.LoraConfig, peft.IA3Config


def llama(**options):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=40, num_hidden_layers=2, attention_bias=True, **sizes, **options
    )
    return AutoModelForCausalLM.from_config(config)


def gpt2(tied=True):
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 8}
    tokens = {"vocab_size": 40, "bos_token_id": 0, "eos_token_id": 0}
    return AutoModelForCausalLM.from_config(GPT2Config(tie_word_embeddings=tied, **sizes, **tokens))


def convolutions():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 4, 1))


def shake(parameters):
    with torch.no_grad():
        for parameter in parameters:
            parameter.add_(torch.randn_like(parameter) / 4)


def adapt(model, config, folder, **options):
    """Saves a random adapter, and returns the tensors that PEFT's merge gives."""
    adapted = peft.get_peft_model(copy.deepcopy(model), config)
    shake(p for p in adapted.parameters() if p.requires_grad)
    adapted.save_pretrained(folder, **options)
    return adapted.merge_and_unload().state_dict()


def save(model, folder):
    if hasattr(model, "save_pretrained"):
        model.save_pretrained(folder, max_shard_size="8KB")
    else:
        folder.mkdir()
        save_file(model.state_dict(), folder / "model.safetensors")


def tensors_of(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"^model\.layers\.\d\.mlp\.up_proj": 3},
    "alpha_pattern": {"layers.1.self_attn.q_proj": 3, "v_proj": 0.5, "q_proj": 9},
}
EMBEDDINGS = ["embed_tokens", "lm_head", "q_proj"]
CASES = {
    "patterns": (llama, Lora(r=4, lora_alpha=6, target_modules="all-linear", **PATTERNS)),
    "rslora": (llama, Lora(r=4, use_rslora=True, bias="all", target_modules=["q_proj"])),
    "lora-bias": (llama, Lora(r=4, lora_bias=True, bias="lora_only", target_modules=["k_proj"])),
    "embeddings": (llama, Lora(r=4, target_modules=EMBEDDINGS)),
    "saved": (llama, Lora(r=4, target_modules=["o_proj"], modules_to_save=["lm_head", "norm"])),
    "dora": (llama, Lora(r=4, use_dora=True, target_modules=EMBEDDINGS)),
    "conv1d": (gpt2, Lora(r=4, target_modules=["c_attn", "c_proj"])),
    "conv1d-dora": (gpt2, Lora(r=4, use_dora=True, target_modules=["c_attn", "c_proj"])),
    "conv1d-mixed": (lambda: gpt2(False), Lora(r=4, target_modules=["attn.c_proj", "lm_head"])),
    "conv2d": (convolutions, Lora(r=2, target_modules=["0", "1"])),
    "conv2d-dora": (convolutions, Lora(r=2, use_dora=True, target_modules=["0", "1"])),
    "ia3": (
        llama,
        Ia3(target_modules=".*(k|o|up|down)_proj", feedforward_modules=".*(o|down)_proj"),
    ),
    "ia3-conv1d": (gpt2, Ia3(target_modules=["c_attn", "c_proj"], feedforward_modules=["c_proj"])),
    "ia3-conv2d": (convolutions, Ia3(target_modules=["0", "1"], feedforward_modules=["1"])),
}


def test_adapters_merge_as_in_peft(mount):
    torch.manual_seed(0)
    for case, (make_model, config) in CASES.items():
        base, adapter, new = (mount.path / case / name for name in ("base", "adapter", "new"))
        base.parent.mkdir()
        model = make_model()
        shake(model.parameters())
        save(model, base)
        expected = adapt(model, config, adapter)
        mount.run("apply", base, adapter, "--into", new)
        before, after = tensors_of(base), tensors_of(new)
        assert after.keys() == before.keys()
        assert any(not after[name].equal(before[name]) for name in before), case
        for name, tensor in after.items():
            assert torch.allclose(tensor, expected[name], rtol=1e-5, atol=2e-6), (case, name)
    assert len(list((mount.path / "patterns/new").glob("*.safetensors"))) > 1
    AutoModelForCausalLM.from_pretrained(mount.path / "patterns/new")


def test_other_names_types_and_places(mount, plain):
    """A tied bf16 model inside a torch.save file, and a pickled adapter outside the mount."""
    torch.manual_seed(0)
    model = gpt2().to(torch.bfloat16)
    config = Lora(r=4, target_modules=["c_fc"])
    expected = adapt(model, config, plain, safe_serialization=False, save_embedding_layers=True)
    torch.save({"state_dict": {"net": model.state_dict()}, "step": 7}, mount.path / "wrapped.pt")
    save_file(model.transformer.state_dict(), mount.path / "bare.safetensors")
    for name in ("wrapped.pt", "bare.safetensors"):
        mount.run("apply", mount.path / name, plain, "--into", mount.path / f"new-{name}")
    wrapped = torch.load(mount.path / "new-wrapped.pt")
    assert wrapped["step"] == 7
    torch.testing.assert_close(wrapped["state_dict"]["net"], expected)
    for name, tensor in load_file(mount.path / "new-bare.safetensors").items():
        torch.testing.assert_close(tensor, expected[f"transformer.{name}"])

    adapt(model, Lora(r=4, target_modules=["c_fc"], modules_to_save=["lm_head"]), plain / "head")
    for name, words in [("wrapped.pt", "unties"), ("bare.safetensors", "lm_head.weight")]:
        new = mount.path / "new"
        assert words in refusal("apply", mount.path / name, plain / "head", "--into", new)


def test_what_is_not_computed_is_refused_by_name(mount, plain):
    model, base, new = llama(), mount.path / "base", mount.path / "new"
    save(model, base)
    adapt(model, Lora(r=4, target_modules=["q_proj", "up_proj"]), plain)
    file = plain / "adapter_config.json"
    config = json.loads(file.read_text())
    for change, words in [
        ({"peft_type": "LOHA"}, "LOHA"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"target_parameters": ["experts"]}, "target_parameters"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"use_next_years_variant": True, "peft_version": "9.0.0"}, "use_next_years_variant"),
        ({"alpha_pattern": {"(?P<a>q)": 1}}, "(?P<a>q)"),
        ({"use_dora": True}, "layers.0.mlp.up_proj"),
        ({"r": 8}, "rank 4"),
        ({"lora_alpha": "8"}, "not a PEFT configuration"),
    ]:
        file.write_text(json.dumps(config | change))
        assert words in refusal("apply", base, plain, "--into", new)
    file.write_text(json.dumps(config | {"unsloth_fixed": True, "use_cache": True}))

    up = "model.layers.0.mlp.up_proj.weight"
    odd = mount.path / "odd.safetensors"
    for tensor, words in [
        ({up: torch.zeros(25, 16)}, "[25, 16]"),
        ({up: torch.zeros(24, 16).to(torch.float8_e4m3fn)}, "quantized"),
        ({}, "has no tensor"),
    ]:
        save_file({k: v for k, v in model.state_dict().items() if k != up} | tensor, odd)
        message = refusal("apply", odd, plain, "--into", new)
        assert words in message
        assert up in message
    assert not new.exists()
    report = mount.run("apply", odd, plain, "--into", new, "--exclude", "*.0.*", "--json")
    assert len(json.loads(report)["tensors"]) == 2


def assert_loads_as_pefts_merge(mount, case, model, config, shard_size="1GB", save=None):
    base, adapter, new = (mount.path / case / name for name in ("base", "adapter", "new"))
    if save:
        save(base)
    else:
        model.save_pretrained(base, max_shard_size=shard_size)
    expected = adapt(model, config, adapter)
    mount.run("apply", base, adapter, "--into", new)
    loaded = type(model).from_pretrained(new).state_dict()
    torch.testing.assert_close(loaded, expected, rtol=1e-5, atol=2e-6, msg=lambda m: f"{case}: {m}")
    assert names_in(new.parent) == ["adapter", "base", "new"]
    return json.loads((new / "config.json").read_text())


def test_an_adapter_that_retrains_a_tied_weight_unties_it(mount):
    torch.manual_seed(0)
    tied, q = llama(tie_word_embeddings=True), {"target_modules": ["q_proj"]}
    for case, (model, config, stays_tied) in {
        "embedding": (tied, Lora(modules_to_save=["embed_tokens"], **q), False),
        "head": (tied, Lora(modules_to_save=["lm_head"], **q), False),
        "both": (tied, Lora(modules_to_save=["embed_tokens", "lm_head"], **q), False),
        "mixed": (tied, Lora(modules_to_save=["lm_head"], target_modules=["embed_tokens"]), False),
        "gpt2": (gpt2(), Lora(modules_to_save=["wte"], target_modules=["c_fc"]), False),
        "kept": (tied, Lora(modules_to_save=["embed_tokens"], ensure_weight_tying=True, **q), True),
        "lora": (tied, Lora(target_modules=["embed_tokens"]), True),
    }.items():
        size = "8KB" if case == "both" else "1GB"
        saved = assert_loads_as_pefts_merge(mount, case, model, config, size)
        assert saved.get("tie_word_embeddings", True) == stays_tied, case


def test_a_tied_base_that_stores_both_copies_or_no_head(mount):
    torch.manual_seed(0)
    model = gpt2()

    def both(base):
        model.save_pretrained(base)
        copies = {name: value.clone() for name, value in model.state_dict().items()}
        save_file(copies, base / "model.safetensors", {"format": "pt"})

    retrained = {"modules_to_save": ["wte"], "target_modules": ["c_fc"]}
    for case, (save, config) in {
        "embedding": (both, Lora(target_modules=["wte"])),
        "head": (both, Lora(target_modules=["lm_head"])),
        "retrained": (both, Lora(**retrained)),
        "bare": (model.transformer.save_pretrained, Lora(**retrained)),
    }.items():
        assert_loads_as_pefts_merge(mount, case, model, config, save=save)


def test_models_that_are_saved_under_other_names(mount):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 40, "num_hidden_layers": 2, "num_key_value_heads": 2}
    image = sizes | {"num_hidden_layers": 2, "image_size": 16, "patch_size": 8}
    qwen = {"depth": 1, "embed_dim": 16, "hidden_size": 16, "num_heads": 2}
    for name, config in {
        "LlavaForConditionalGeneration": {
            "text_config": text | {"model_type": "llama"},
            "vision_config": image | {"model_type": "clip_vision_model"},
        },
        "Gemma3ForConditionalGeneration": {
            "text_config": text | {"head_dim": 8},
            "vision_config": image,
            "mm_tokens_per_image": 4,
        },
        "Qwen2VLForConditionalGeneration": {"text_config": text, "vision_config": qwen},
        "ViTForImageClassification": image,
    }.items():
        kind = getattr(transformers, name)
        model = kind(kind.config_class(**config))
        assert_loads_as_pefts_merge(mount, name, model, Lora(r=2, target_modules="all-linear"))
