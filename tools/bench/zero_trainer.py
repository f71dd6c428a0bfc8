"""Usage: zero_trainer.py FOLDER. Real DeepSpeed saves a ZeRO-3 checkpoint there from CPU ranks."""

import os
import sys
import tempfile

import deepspeed
import torch
from torch import nn

RANKS = 2
WORDS, WIDTH, BLOCKS = 32_000, 1024, 18  # 260 million parameters: 1.04 GB in fp32
CONFIG = {
    "train_micro_batch_size_per_gpu": 1,
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-4, "torch_adam": True}},
    "zero_optimization": {"stage": 3, "reduce_bucket_size": 10**7},
}


def new_model() -> nn.Module:
    """It has the tensors of a transformer, in number and size, but no attention."""
    layers: list[nn.Module] = [nn.Embedding(WORDS, WIDTH)]
    for _ in range(BLOCKS):
        layers += [nn.LayerNorm(WIDTH), *(nn.Linear(WIDTH, WIDTH) for _ in range(4))]
        layers += [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH)]
        layers += [nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)]
    return nn.Sequential(*layers)


def train(rank: int, folder: str, meeting_file: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.distributed.init_process_group(
        "gloo", f"file://{meeting_file}", rank=rank, world_size=RANKS
    )
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled first
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    model = new_model()
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=CONFIG)[
        0
    ]
    torch.manual_seed(1 + rank)
    # One step is enough to fill the low bits of the master weights, which start as bf16.
    outputs = engine(torch.randint(WORDS, (4,))).float()
    engine.backward(nn.functional.mse_loss(outputs, torch.randn_like(outputs)))
    engine.step()
    engine.save_checkpoint(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(  # type: ignore[attr-defined,no-untyped-call]
            train, (sys.argv[1], f"{scratch}/meet"), RANKS, start_method="fork"
        )
