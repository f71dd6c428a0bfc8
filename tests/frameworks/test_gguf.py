import gguf
import numpy as np

from evidence import assert_deltas, assert_follows, pack_and_compare


def write_model(path, weights):
    writer = gguf.GGUFWriter(path, "llama")
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("plain", weights.astype(np.float16))
    writer.add_tensor("quantized", gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_a_tuned_model_follows_its_base(mount, plain):
    weights = np.random.default_rng(0).normal(size=(301, 256)).astype(np.float32)
    for name in ("base.gguf", "tuned.gguf"):
        weights[::7] *= 1.01
        for folder in (plain, mount.path):
            write_model(folder / name, weights)
    pack_and_compare(mount, plain)

    assert_follows(mount, "tuned.gguf", "base.gguf")
    assert_deltas(mount, at_least=0.5)
    for tensor in gguf.GGUFReader(mount.path / "tuned.gguf").tensors:
        found = np.load(mount.path / f".params/tuned.gguf/{tensor.name}.npy")
        np.testing.assert_array_equal(found, tensor.data, strict=True)
