"""Parameter files, read by NumPy and safetensors and checked against PyTorch."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tensors import assert_same_bits

WIDENED = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
KEPT = [torch.float64, torch.float32, torch.float16, torch.int64, torch.int32, torch.int16]
KEPT += [torch.int8, torch.uint64, torch.uint32, torch.uint16, torch.uint8]

in_both_modes = pytest.mark.parametrize("mmap_mode", [None, "r"])


def random_bits(dtype, *shape):
    generator = torch.Generator().manual_seed(0)
    size = torch.Size(shape).numel() * dtype.itemsize
    return (
        torch.randint(256, (size,), dtype=torch.uint8, generator=generator).view(dtype).view(shape)
    )


def every_value(dtype):
    count = 256**dtype.itemsize
    return torch.arange(count).to(torch.uint8 if count == 256 else torch.int16).view(dtype)


def saved_and_packed(mount, tensors):
    """The folder of parameter files, with nothing left in any cache."""
    (mount.path / "tag").mkdir()
    save_file(tensors, mount.path / "tag/model.safetensors")
    mount.remount()
    return mount.path / "tag/.params/model.safetensors"


def load_npy(path, mmap_mode):
    return torch.from_numpy(np.array(np.load(path, mmap_mode=mmap_mode)))


@in_both_modes
def test_types_that_numpy_has_keep_their_bits_and_shapes(mount, mmap_mode):
    tensors = {str(dtype): random_bits(dtype, 301, 7, 53) for dtype in KEPT}
    tensors["mask"] = torch.arange(1001) % 3 == 0
    tensors["scalar"] = torch.tensor(-0.0)
    tensors["empty"] = torch.empty(0, 4)
    params = saved_and_packed(mount, tensors)

    assert_same_bits(
        {name: load_npy(params / f"{name}.npy", mmap_mode) for name in tensors}, tensors
    )


@in_both_modes
@pytest.mark.parametrize("dtype", WIDENED, ids=str)
def test_every_value_of_a_narrow_type_widens_exactly(mount, dtype, mmap_mode):
    tensor = every_value(dtype)
    actual = load_npy(saved_and_packed(mount, {"w": tensor}) / "w.npy", mmap_mode)

    # PyTorch picks a payload of its own for some NaNs, so only their places are compared.
    expected = tensor.float()
    nans = expected.isnan()
    assert torch.equal(actual.isnan(), nans)
    assert_same_bits({"w": actual[~nans]}, {"w": expected[~nans]})


def test_the_safetensors_name_keeps_the_stored_type(mount):
    tensors = {str(dtype): every_value(dtype) for dtype in WIDENED}
    params = saved_and_packed(mount, tensors)

    for name, tensor in tensors.items():
        assert_same_bits(load_file(params / f"{name}.safetensors"), {name: tensor})


def test_reading_one_parameter_leaves_the_others_undecoded(mount):
    large = random_bits(torch.float32, 4096, 4096)
    tensors = {"a": large, "b": torch.arange(1000.0), "c": large.flip(0)}
    params = saved_and_packed(mount, tensors)

    assert_same_bits({"b": load_npy(params / "b.npy", "r")}, {"b": tensors["b"]})
    for_small = mount.status()["blocks_decoded"]
    assert_same_bits({"a": load_npy(params / "a.npy", "r")}, {"a": large})
    assert 0 < for_small < mount.status()["blocks_decoded"] / 10
