"""Usage: write_flax_and_gguf.py FLAX_FOLDER GGUF_FOLDER

Every array counts up from 0, so that a test knows the values it should find.
"""

import sys
from pathlib import Path

import gguf
import jax.numpy as jnp
import numpy as np
from flax import serialization


def counting(dtype, *shape):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def write_flax(folder):
    dense = {"kernel": counting("f4", 11, 27), "bias": counting(jnp.bfloat16, 27)}
    state = {
        "step": 7,
        "params": {"dense": dense},
        "opt_state": ({"count": counting("i4"), "rate": np.float64(0.5)}, None),
        "others": {"text": "x" * 40, "phase": 1j, "big": -(2**40), "loss": 0.25, "done": False},
        "empty": counting("f2", 0, 3),
        "waves": counting("c8", 2, 3),
    }
    (folder / "state.msgpack").write_bytes(serialization.to_bytes(state))
    layers = {"layers": [counting("u1", 3), {5: counting("i8", 2)}]}
    (folder / "lists.msgpack").write_bytes(serialization.msgpack_serialize(layers))
    serialization.MAX_CHUNK_SIZE = 800  # 1 GiB otherwise
    (folder / "chunked.msgpack").write_bytes(serialization.to_bytes({"params": dense}))


def write_gguf(path, tensors, alignment=None):
    writer = gguf.GGUFWriter(path, "llama")
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_token_list(["a", "bc", "def"])
    writer.add_token_scores([0.5, 0.25, 0.125])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_bool("flag", True)
    for name, (values, kind) in tensors.items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main():
    flax_folder, gguf_folder = map(Path, sys.argv[1:])
    write_flax(flax_folder)
    kinds = gguf.GGMLQuantizationType
    model = {
        "token_embd.weight": (counting("f4", 11, 27), None),
        "blk.0.attn_q.weight": (gguf.quantize(counting("f4", 3, 64), kinds.Q8_0), kinds.Q8_0),
        "blk.0.attn_k.weight": (gguf.quantize(counting("f4", 2, 5), kinds.BF16), kinds.BF16),
        "output_norm.weight": (counting("f2", 7), None),
    }
    write_gguf(gguf_folder / "model.gguf", model)
    # One block of each type that files hold. Q8_1 exists only in memory.
    sizes = {kind: size for kind, (_, size) in gguf.GGML_QUANT_SIZES.items() if kind != kinds.Q8_1}
    blocks = {kind.name: (counting("u1", size), kind) for kind, size in sizes.items()}
    write_gguf(gguf_folder / "every-type.gguf", blocks, alignment=1)


if __name__ == "__main__":
    main()
