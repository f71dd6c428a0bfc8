"""Usage: write_rank_files.py FOLDER. Four ranks save their own parts, in a folder for each layout.

Beside each folder, NAME.pt holds the whole tensors as torch itself gathers them.
"""

import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import init_from_local_shards
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import launch

RANKS = 4


def network():
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(6, 12), torch.nn.Linear(12, 5), torch.nn.Linear(5, 1))
    net.register_buffer("seen", torch.arange(3))
    return net


def gathered(state):
    return {k: v.full_tensor() if hasattr(v, "full_tensor") else v for k, v in state.items()}


def write(folder, rank, meeting_file):
    dist.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=RANKS)

    def save(state, layout, name, whole=None):
        (folder / layout / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(state, folder / layout / name)
        whole = gathered(state) if whole is None else whole
        if rank == 0:
            torch.save(whole, folder / f"{layout}.pt")

    line = init_device_mesh("cpu", (RANKS,))
    net = fully_shard(network(), mesh=line)
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(2, 6)).sum().backward()
    optimizer.step()
    save(net.state_dict(), "folders", f"rank_{rank}/model.pt")
    ending = f"world_size_{RANKS}_rank_{rank}.pt"
    save(net.state_dict(), "global_step_1", f"actor/model_{ending}")
    torch.save(optimizer.state_dict(), folder / f"global_step_1/actor/optim_{ending}")
    moments = gathered(
        {f"{n}.exp_avg": s["exp_avg"] for n, s in enumerate(optimizer.state.values())}
    )
    if rank == 0:
        torch.save(moments, folder / "moments.pt")

    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    save(fully_shard(network(), mesh=grid).state_dict(), "hybrid", f"rank{rank}.pt")
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    sliced = fully_shard(parallelize_module(network(), grid["tp"], plan), mesh=grid["dp"])
    save(sliced.state_dict(), "tensor-parallel", f"model-{rank:02}.pt")

    values = torch.arange(40.0).view(8, 5)
    part = LocalShard.from_tensor_and_offsets(
        values.chunk(RANKS)[rank].clone(), [2 * rank, 0], rank
    )
    save({"w": init_from_local_shards([part], 8, 5)}, "fsdp1", f"model_{ending}", {"w": values})
    unreduced = dist.tensor.DTensor.from_local(values, line, [Partial()])
    save({"w": unreduced}, "partial", f"model_{ending}")

    state = {
        "rows": distribute_tensor(values, line, [Shard(0)]),
        "columns": distribute_tensor(values.T.contiguous(), line, [Shard(1)]),
        "copied": torch.ones(3),
    }
    writer = dcp.HuggingFaceStorageWriter(str(folder / "safetensors"), save_distributed=True)
    dcp.save(state, storage_writer=writer)
    whole = gathered(state)
    if rank == 0:
        torch.save(whole, folder / "safetensors.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    launch.run_ranks(RANKS, partial(write, Path(sys.argv[1])))
