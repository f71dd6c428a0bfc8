"""The rarer layouts of Paddle's distributed checkpoints, on two ranks, in FOLDER/LAYOUT.

Paddle 3.0 writes `older`. Paddle 3.3 writes `flattened`, `replicas` and `safetensors`.
Each holds model.rows, model.columns and model.copied, whose values count up from 0.
"""

import os
import socket
import sys

import numpy as np
import paddle
import paddle.distributed as dist

import launch

SHAPES = {"rows": (6, 4), "columns": (3, 10), "copied": (5,)}


def whole(name):
    return np.arange(np.prod(SHAPES[name]), dtype=np.float32).reshape(SHAPES[name])


def placed():
    mesh = dist.ProcessMesh([0, 1])
    placements = {"rows": dist.Shard(0), "columns": dist.Shard(1), "copied": dist.Replicate()}
    return {
        name: dist.shard_tensor(paddle.to_tensor(whole(name)), mesh, [placement])
        for name, placement in placements.items()
    }


def flattened(rank):
    """As a sharded optimizer holds them: `rows` is cut in the middle of a row."""
    from paddle.distributed.flex_checkpoint.dcp.sharded_weight import ShardedWeight

    def part(name, box, offset, flat):
        values = paddle.to_tensor(box.flatten()[flat])
        return ShardedWeight(name, values, box.shape, SHAPES[name], offset, True, flat)

    half = np.hsplit(whole("columns"), 2)[rank]
    return {
        "rows": part("rows", whole("rows"), (0, 0), [slice(0, 9), slice(9, 24)][rank]),
        "columns": part("columns", half, (0, 5 * rank), slice(0, 15)),
        "copied": paddle.to_tensor(whole("copied")),
    }


def main():
    folder = sys.argv[1]
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
    master, *endpoints = (f"127.0.0.1:{held.getsockname()[1]}" for held in sockets)
    for held in sockets:
        held.close()

    def work(rank, _):
        os.environ.update(
            PADDLE_DISTRI_BACKEND="gloo",
            PADDLE_MASTER=master,
            PADDLE_TRAINER_ID=str(rank),
            PADDLE_TRAINERS_NUM="2",
            PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
            PADDLE_CURRENT_ENDPOINT=endpoints[rank],
        )
        dist.init_parallel_env()
        if paddle.__version__.startswith("3.0"):
            dist.save_state_dict({"model": placed()}, f"{folder}/older")
        else:
            dist.save_state_dict({"model": flattened(rank)}, f"{folder}/flattened")
            dist.save_state_dict({"model": placed()}, f"{folder}/replicas", save_replicas=True)
            dist.save_state_dict({"model": placed()}, f"{folder}/safetensors", safetensors=True)
        dist.barrier()

    launch.run_ranks(2, work)


if __name__ == "__main__":
    main()
