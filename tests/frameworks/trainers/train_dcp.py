"""FSDP with torch.distributed.checkpoint on CPU ranks. Writes FOLDER/step-{2,3}."""

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save, save_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

import launch
from torch_model import Model, join_group


class Run:
    def __init__(self, options, seed):
        torch.manual_seed(seed)
        mesh = init_device_mesh("cpu", (options.ranks,))
        self.model = fully_shard(Model(options.scale), mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameter_groups(), lr=1e-4)
        # FSDP cuts only along rows, and keeps to one type.
        self.columns = distribute_tensor(torch.randn(23, 25).bfloat16(), mesh, [Shard(1)])
        self.step = 0

    def train_step(self):
        self.optimizer.zero_grad()
        self.model(self.model.batch(self.step)).backward()
        self.optimizer.step()
        self.step += 1

    def state(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "columns": self.columns, "step": self.step}

    def restore(self, tag):
        state = self.state()
        dcp.load(state, checkpoint_id=tag)
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **parts)
        self.step = state["step"]


def flattened(state, prefix=""):
    tensors = {}
    for key, value in state.items():
        if isinstance(value, dict):
            tensors |= flattened(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            whole = value.full_tensor() if hasattr(value, "full_tensor") else value
            tensors[f"{prefix}{key}"] = whole.contiguous().clone()
    return tensors


def train(options):
    run = Run(options, seed=0)
    run.train_step()
    for _ in range(2):
        run.train_step()
        for folder in options.folders:
            dcp.save(run.state(), checkpoint_id=folder / f"step-{run.step}")


def resume(options):
    results = []
    for seed, folder in enumerate(options.folders, 1):
        run = Run(options, seed)
        run.restore(folder / "step-3")
        assert run.step == 3
        run.train_step()
        results.append(save(flattened(run.state())))
    assert len(set(results)) == 1, "the runs resumed differently"


def write_reference(options):
    joined = options.reference / "joined.pt"
    dcp_to_torch_save(options.folders[0] / "step-3", joined)
    save_file(flattened(torch.load(joined)), options.reference / "step-3.safetensors")
    joined.unlink()


def main():
    options = launch.parser(__doc__).parse_args()

    def work(rank, meeting_file):
        join_group(rank, options.ranks, meeting_file)
        (train if options.action == "save" else resume)(options)
        torch.distributed.destroy_process_group()

    launch.run_ranks(options.ranks, work)
    if options.reference:
        write_reference(options)


if __name__ == "__main__":
    main()
