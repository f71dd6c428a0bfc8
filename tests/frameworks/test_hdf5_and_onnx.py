"""HDF5, Keras and ONNX files, judged by h5py and onnx."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from evidence import assert_deltas, assert_follows, pack_and_compare, tensors_found
from refusals import refusal

FIXTURES = Path(__file__).parents[1] / "fixtures"


def datasets_of(file):
    found = {}

    def add(name, item):
        if isinstance(item, h5py.Dataset):
            found[name.replace("/", ".")] = item[()]

    with h5py.File(file) as opened:
        opened.visititems(add)
    return found


def assert_params(file, expected):
    assert tensors_found(file) == expected.keys()
    for name, values in expected.items():
        found = np.load(file.parent / ".params" / file.name / f"{name}.npy")
        np.testing.assert_array_equal(found, values, strict=True)


def write_hdf5(path, weights):
    with h5py.File(path, "w") as file:
        for layer, values in enumerate(weights):
            file[f"layers/{layer}/kernel"] = values
            file.flush()  # sets the length, with room that is never written


def write_onnx(path, weights):
    tensors = [numpy_helper.from_array(w, f"layers.{n}.kernel") for n, w in enumerate(weights)]
    onnx.save(helper.make_model(helper.make_graph([], "net", [], [], tensors)), path)


@pytest.mark.parametrize(("ending", "write"), [("hdf5", write_hdf5), ("onnx", write_onnx)])
def test_saves_follow_each_other(mount, plain, ending, write):
    weights = np.random.default_rng(0).normal(size=(3, 301, 128)).astype(np.float32)
    first, second = (f"net-0{epoch}-0.9{epoch}.{ending}" for epoch in (1, 2))
    for name in (first, second):
        weights[:, ::7] *= 1.01
        for folder in (plain, mount.path):
            write(folder / name, weights)
    pack_and_compare(mount, plain)

    assert_follows(mount, second, first)
    assert_deltas(mount, at_least=0.45)
    assert_params(mount.path / second, {f"layers.{n}.kernel": w for n, w in enumerate(weights)})
    assert "layers.2" in mount.run("diff", mount.path / first, mount.path / second)
    if ending == "hdf5":
        assert mount.run("latest", mount.path) == f"{mount.path / second}\n"


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_large_groups_and_other_kinds_of_member(mount, plain, version):
    path = plain / "many.h5"
    # So many need several levels in the trees and the heap of a group.
    expected = {f"group.{'n' * 200}{n}": np.full(2, n, np.int16) for n in range(3000)}
    expected |= {"flags": np.array([True, False]), "scalar": np.float64(1.5)}
    with h5py.File(path, "w", libver=version) as file:
        for name, values in expected.items():
            file[name.replace(".", "/")] = values
        file["text"] = "no tensor"
        file["soft"] = h5py.SoftLink("/flags")
        file["group/up"] = file
        file.create_dataset("packed", data=np.ones(500), compression="gzip")
    file = Path(shutil.copy(path, mount.path))
    assert tensors_found(file) == expected.keys()
    for name in [*list(expected)[::97], "flags", "scalar"]:
        assert np.array_equal(np.load(mount.path / f".params/many.h5/{name}.npy"), expected[name])
    assert "is not contiguous" in refusal("merge", file, file, "--into", mount.path / "mean.h5")


def test_what_keras_wrote(mount):
    folder = shutil.copytree(FIXTURES / "keras", mount.path / "keras")
    for name in ("model.weights.h5", "legacy.h5"):
        assert_params(folder / name, datasets_of(folder / name))
    report = json.loads(mount.run("show", folder / "bf16.weights.h5", "--json"))
    assert "bf16" in json.dumps(report).lower()

    def weights_in(archive):
        with zipfile.ZipFile(archive) as opened:  # which checks the CRC
            return datasets_of(io.BytesIO(opened.read("model.weights.h5")))

    before = weights_in(folder / "model.keras")
    assert_params(folder / "model.keras", before)
    name, new = "layers.dense.vars.1", folder / "new.keras"
    update = {f"{name}.indices": np.array([1]), f"{name}.values": np.float32([7])}
    save_file(update, mount.path / "update", metadata={"mode": "set"})
    mount.run("apply", folder / "model.keras", mount.path / "update", "--into", new)
    assert weights_in(new)[name][1] == 7


def test_onnx_weights_that_are_lists_of_numbers_are_not_passed_over(mount):
    for value in (1, 3):
        half = helper.make_tensor("half", onnx.TensorProto.FLOAT16, [2], [value, value])
        raw = numpy_helper.from_array(np.full(2, value, np.float32), "raw")
        graph = helper.make_graph([], "graph", [], [], [half, raw])
        onnx.save(helper.make_model(graph), mount.path / f"{value}.onnx")
    inputs = mount.path / "1.onnx", mount.path / "3.onnx"
    assert "list of numbers" in refusal("merge", *inputs, "--into", mount.path / "mean.onnx")
