"""Hugging Face's Trainer with DeepSpeed in bf16 on CPU ranks. Writes FOLDER/checkpoint-2."""

import os

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GPT2Config, Trainer, TrainingArguments

import launch
from torch_model import join_group


def train(options):
    zero = {"stage": options.stage, "reduce_bucket_size": 10**6}
    arguments = TrainingArguments(
        output_dir=str(options.folders[0]),
        max_steps=2,
        per_device_train_batch_size=2,
        optim="adamw_torch",
        weight_decay=0.1,
        bf16=True,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
        deepspeed={
            "train_micro_batch_size_per_gpu": "auto",
            "bf16": {"enabled": True},
            "zero_optimization": zero,
        },
    )
    torch.manual_seed(0)
    sizes = {"vocab_size": 211, "n_positions": 16, "n_embd": 8 * options.scale, "n_head": 2}
    config = GPT2Config(**sizes, n_layer=2, bos_token_id=0, eos_token_id=0)
    examples = [{"input_ids": text, "labels": text} for text in torch.randint(211, (32, 16))]
    Trainer(AutoModelForCausalLM.from_config(config), arguments, train_dataset=examples).train()


def main():
    parser = launch.parser(__doc__)
    parser.add_argument("--stage", type=int, default=2)
    options = parser.parse_args()
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled first

    def work(rank, meeting_file):
        join_group(rank, options.ranks, meeting_file)
        deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
        train(options)

    launch.run_ranks(options.ranks, work)
    if options.reference:
        model = get_fp32_state_dict_from_zero_checkpoint(options.folders[0] / "checkpoint-2")
        model = {name: weight.clone() for name, weight in model.items()}
        save_file(model, options.reference / "model.safetensors")


if __name__ == "__main__":
    main()
