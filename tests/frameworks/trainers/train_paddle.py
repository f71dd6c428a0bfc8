"""Paddle in bf16 with master weights. Writes FOLDER/{single,sharded}/step-{2,3}."""

import os
import pickle
import socket

import numpy as np
import paddle
import paddle.distributed as dist
from paddle import nn
from paddle.distributed.flex_checkpoint.dcp.sharded_weight import ShardedWeight
from safetensors.numpy import save_file

import launch

STEPS = (2, 3)


class CpuAdamW(paddle.optimizer.AdamW):
    """Paddle has no bf16 AdamW for CPUs. This one keeps the same state, with the fp32 kernel."""

    def _append_optimize_op(self, block, param_and_grad):
        weight, gradient = param_and_grad
        master = self._master_weights[weight.name]
        super()._append_optimize_op(block, (master, gradient.astype("float32")))
        weight.set_value(master.astype(weight.dtype))


class Run:
    def __init__(self, scale):
        paddle.seed(0)
        self.words, narrow, wide = 29 * scale, 11 * scale, 27 * scale
        self.model = nn.Sequential(nn.Embedding(self.words, narrow), nn.Linear(narrow, wide))
        self.model.to(dtype="bfloat16")
        self.optimizer = CpuAdamW(
            paddle.optimizer.lr.StepDecay(1e-4, 10),
            parameters=self.model.parameters(),
            multi_precision=True,
        )

    def train_step(self):
        # On a CPU, Paddle multiplies no bf16 matrices.
        table, weight, bias = (value.astype("float32") for value in self.model.parameters())
        (table @ weight + bias - 1).square().mean().backward()
        self.optimizer.step()
        self.optimizer.clear_grad()

    def files(self):
        return {"pdparams": self.model.state_dict(), "pdopt": self.optimizer.state_dict()}

    def tensors(self):
        optimizer = self.optimizer.state_dict()
        del optimizer["LR_Scheduler"]  # a distributed checkpoint holds only tensors
        return {"model": self.model.state_dict(), "optimizer": optimizer}


def leaves(state, prefix=""):
    for key, value in state.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        elif isinstance(value, paddle.Tensor):
            yield f"{prefix}{key}", value.numpy()


def assert_same(actual, expected):
    def described(state):
        return {key: (value.dtype, value.shape, value.tobytes()) for key, value in leaves(state)}

    assert described(actual) == described(expected)


def share_of(state, key=""):
    """This rank's part: matrices are cut across their longer side, the rest is copied."""
    if isinstance(state, dict):
        return {name: share_of(value, name) for name, value in state.items()}
    values = state.numpy()
    if values.ndim < 2:
        return paddle.to_tensor(values)
    axis = int(np.argmax(values.shape))
    parts = np.array_split(values, dist.get_world_size(), axis)
    offset = [0, 0]
    offset[axis] = sum(part.shape[axis] for part in parts[: dist.get_rank()])
    part = np.ascontiguousarray(parts[dist.get_rank()])
    return ShardedWeight(key, paddle.to_tensor(part), part.shape, values.shape, tuple(offset))


def save_step(run, options, step):
    share = share_of(run.tensors())
    for folder in options.folders:
        if "sharded" in options.layouts:
            dist.save_state_dict(share, str(folder / f"sharded/step-{step}"))
        if "single" in options.layouts and dist.get_rank() == 0:
            for name, state in run.files().items():
                paddle.save(state, str(folder / f"single/step-{step}/model.{name}"))


def check_step(run, options, step):
    for folder in options.folders:
        if "sharded" in options.layouts:
            # Paddle saves nested keys, but loads only flat ones.
            loaded = {key: paddle.to_tensor(value * 0) for key, value in leaves(run.tensors())}
            dist.load_state_dict(loaded, str(folder / f"sharded/step-{step}"))
            assert_same(loaded, run.tensors())
        if "single" in options.layouts:
            for name, state in run.files().items():
                assert_same(paddle.load(str(folder / f"single/step-{step}/model.{name}")), state)


def write_reference(run, folder):
    """The whole tensors, with bf16 as uint16, and the same state in the other protocols."""
    save_file(dict(leaves(run.tensors())), folder / "step-3.safetensors")
    for suffix, state in run.files().items():
        for protocol in (2, 3, 4):
            path = folder / f"protocol-{protocol}.{suffix}"
            paddle.save(state, str(path), protocol=protocol)
        # Paddle 3.3 refuses protocol 5, the default of later releases, so Python converts the file.
        arrays = pickle.loads(path.read_bytes())
        (folder / f"protocol-5.{suffix}").write_bytes(pickle.dumps(arrays, protocol=5))


def free_endpoints(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    endpoints = [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]
    for held in sockets:
        held.close()
    return endpoints


def train(options, at_saves):
    run = Run(options.scale)
    for step in range(1, max(STEPS) + 1):
        run.train_step()
        if step in STEPS:
            at_saves(run, options, step)
    return run


def main():
    parser = launch.parser(__doc__)
    parser.add_argument("--layouts", nargs="+", default=["single", "sharded"])
    options = parser.parse_args()
    if options.action == "load":  # in one process, so that Paddle must join the shards
        train(options, check_step)
        return
    master, *endpoints = free_endpoints(options.ranks + 1)

    def work(rank, _):
        os.environ.update(
            PADDLE_DISTRI_BACKEND="gloo",
            PADDLE_MASTER=master,
            PADDLE_TRAINER_ID=str(rank),
            PADDLE_TRAINERS_NUM=str(options.ranks),
            PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
            PADDLE_CURRENT_ENDPOINT=endpoints[rank],
        )
        dist.init_parallel_env()
        run = train(options, save_step)
        if options.reference and rank == 0:
            write_reference(run, options.reference)
        dist.barrier()

    launch.run_ranks(options.ranks, work)


if __name__ == "__main__":
    main()
