"""Usage: write_keras_and_onnx.py KERAS_FOLDER ONNX_FOLDER. Tiny models in every format."""

import os
import sys
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import h5py
import keras
import numpy as np
import onnx
from onnx import helper, numpy_helper


def write_keras(folder):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((4,)), keras.layers.Dense(3, name="a"), keras.layers.Dense(2, name="b")]
    )
    model.save_weights(folder / "model.weights.h5")
    (folder / "sharded").mkdir(exist_ok=True)
    model.save_weights(folder / "sharded/model.weights.json", max_shard_size=64 / 2**30)
    model.compile("adam", "mse")
    model.fit(np.ones((2, 4)), np.ones((2, 2)), verbose=0)
    model.save(folder / "model.keras")
    model.save(folder / "legacy.h5")
    narrow = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, dtype="bfloat16")])
    narrow.save_weights(folder / "bf16.weights.h5")
    for version in ("earliest", "latest"):
        with h5py.File(folder / f"{version}.h5", "w", libver=version) as file:
            for number in range(12):  # over 8, so that the newer format keeps them in a heap
                file[f"layers/{number}"] = np.arange(number + 1, dtype=np.float32)


def write_onnx(folder):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    weights = [
        numpy_helper.from_array(values, "raw"),
        numpy_helper.from_array(values.astype(np.float16), "half"),
        helper.make_tensor("listed", onnx.TensorProto.FLOAT, (2, 3), values.flatten()),
    ]
    node = helper.make_node("Add", ["raw", "listed"], ["sum"])
    result = helper.make_tensor_value_info("sum", onnx.TensorProto.FLOAT, (2, 3))
    graph = helper.make_graph([node], "net", [], [result], weights)
    onnx.save(helper.make_model(graph, producer_name="tests"), folder / "model.onnx")


if __name__ == "__main__":
    write_keras(Path(sys.argv[1]))
    write_onnx(Path(sys.argv[2]))
