"""DeepSpeed in bf16 on CPU ranks. Writes FOLDER/zero{STAGE}/global_step{STEP}."""

import os

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from safetensors.torch import save, save_file

import launch
from torch_model import Model, join_group

# A stage may carry a suffix, as in 2-aligned, which adds these settings.
ZERO_VARIANTS = {
    "aligned": {"parameter_alignment": True, "round_robin_gradients": True},
    "elastic": {"elastic_checkpoint": True},
    "subgroups": {"sub_group_size": 8},
}
OTHER_VARIANTS = {
    "bf16-optimizer": {
        "data_types": {"grad_accum_dtype": "fp32"},
        "checkpoint": {"checkpoint_serialization": False},  # torch's legacy format
    },
    "fp32": {"bf16": {"enabled": False}},
}


def new_engine(options, stage, seed):
    torch.manual_seed(seed)
    model = Model(options.scale)
    number, _, variant = stage.partition("-")
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "bf16": {"enabled": True},
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-4, "torch_adam": True}},
        "zero_optimization": {"stage": int(number), "reduce_bucket_size": 10**6},
    } | OTHER_VARIANTS.get(variant, {})
    config["zero_optimization"] |= ZERO_VARIANTS.get(variant, {})
    groups = model.parameter_groups()
    return deepspeed.initialize(model=model, model_parameters=groups, config=config)[0]


def train_step(engine):
    engine.backward(engine(engine.module.batch(engine.global_steps)))
    engine.step()


def whole_state(engine):
    """Master weights and moments by parameter name, gathered by DeepSpeed itself."""
    # With several groups, stages 1 and 2 link the moments of the first one only.
    getattr(engine.optimizer, "_relink_hp_params_optimizer_state", lambda: None)()
    state = {}
    for name, weight in engine.module.named_parameters():
        if weight.requires_grad:
            state[f"{name}.master"] = safe_get_full_fp32_param(weight).clone()
            for moment in ("exp_avg", "exp_avg_sq"):
                state[f"{name}.{moment}"] = safe_get_full_optimizer_state(weight, moment).clone()
    return state


def write_reference(options, stage, engine):
    state = whole_state(engine) if stage != "0" else {}
    if engine.global_rank != 0:
        return
    if stage in ("0", "1-bf16-optimizer"):  # zero_to_fp32 refuses both
        model = engine.module.state_dict()
        for name, weight in engine.module.named_parameters(remove_duplicate=False):
            model[name] = state.get(f"{engine.param_names[weight]}.master", weight.data)
    else:
        model = get_fp32_state_dict_from_zero_checkpoint(options.folders[0] / f"zero{stage}")
    model = {name: weight.clone() for name, weight in model.items()}
    save_file(model, options.reference / f"zero{stage}-model.safetensors")
    if state:
        save_file(state, options.reference / f"zero{stage}-optimizer.safetensors")


def train(options, stage):
    engine = new_engine(options, stage, seed=0)
    for step in range(1, max(options.steps) + 1):
        train_step(engine)
        if step in options.steps:
            for folder in options.folders:
                engine.save_checkpoint(str(folder / f"zero{stage}"))
    if options.reference:
        write_reference(options, stage, engine)


def resume(options, stage):
    results = []
    for seed, folder in enumerate(options.folders, 1):
        engine = new_engine(options, stage, seed)
        engine.load_checkpoint(str(folder / f"zero{stage}"))
        assert engine.global_steps == max(options.steps)
        train_step(engine)
        results.append(save(whole_state(engine)))
    assert len(set(results)) == 1, f"stage {stage} resumed differently"


def main():
    parser = launch.parser(__doc__)
    parser.add_argument("--stages", nargs="+", default=["1", "2", "3"])
    parser.add_argument("--steps", type=int, nargs="+", default=[2, 3], help="when to save")
    options = parser.parse_args()
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled first

    def work(rank, meeting_file):
        join_group(rank, options.ranks, meeting_file)
        deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
        for stage in options.stages:
            (train if options.action == "save" else resume)(options, stage)

    launch.run_ranks(options.ranks, work)


if __name__ == "__main__":
    main()
