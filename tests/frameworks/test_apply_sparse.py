"""`apply` with sparse updates from PyTorch and SciPy, and with the patches that `diff` writes."""

import shutil
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from safetensors.torch import load_file, save_file

from refusals import refusal
from tensors import assert_same_bits, bits

T = torch.tensor


def weights():
    torch.manual_seed(0)
    return {
        "big": torch.randn(700, 800).bfloat16(),  # three blocks
        "conv": torch.randn(4, 3, 2),
        "odd": T([-0.0, torch.nan, 1, 2]),
        "count": T([2**60, 5]),
    }


def test_indices_and_values(mount, plain):
    base, update = mount.path / "base.safetensors", plain / "update.safetensors"
    tensors = weights()
    save_file(tensors, base)
    places = torch.randperm(700 * 800)[:40_000]
    entries = {
        "big": (places, torch.randn(len(places)).bfloat16()),
        "odd": (T([3, 2, 3], dtype=torch.int32), T([0.25, 7, 0.5], dtype=torch.float64)),
        "count": (T([0]), T([1], dtype=torch.int8)),
    }
    arrays = {f"{name}.indices": entry[0] for name, entry in entries.items()}
    arrays |= {f"{name}.values": entry[1] for name, entry in entries.items()}
    for mode in ("set", "add"):
        save_file(arrays, update, {"mode": mode})
        mount.run("apply", base, update, "--into", mount.path / mode)
        expected = weights()
        for name, (indices, values) in entries.items():
            flat = expected[name].view(-1)
            flat.index_put_((indices,), values.to(flat.dtype), accumulate=mode == "add")
        assert_same_bits(load_file(mount.path / mode), expected)

    new = mount.path / "new"
    for name, indices, values, words in [
        ("odd", T([4]), T([1.0]), "index 4 is out of range"),
        ("odd", T([-1]), T([1.0]), "index -1 is out of range"),
        ("odd", T([1, 2]), T([1.0]), "2 indices"),
        ("conv", T([[1, 1, 1]]), T([1.0]), "flatten"),
        ("typo", T([0]), T([1.0]), "no tensor"),
        ("count", T([0]), T([0.5]), "integers"),
        ("count", T([0]), T([2**63 - 1]), "cannot hold"),
    ]:
        save_file({f"{name}.indices": indices, f"{name}.values": values}, update)
        message = refusal("apply", base, update, "--mode", "add", "--into", new)
        assert words in message
        assert name in message
    assert "--mode" in refusal("apply", base, update, "--into", new)
    assert "no sparse update" in refusal("apply", base, base, "--into", new)
    assert "exists" in refusal("apply", base, update, "--mode", "set", "--into", base)
    assert {path.name for path in mount.path.iterdir()} == {base.name, "set", "add"}


def test_scipy_matrices(mount, plain):
    base = mount.path / "base.pt"
    tensors = weights() | {"big": torch.randn(800, 700).t()}
    torch.save(tensors, base)
    random = np.random.default_rng(0)
    delta = random.normal(size=(700, 800)).astype(np.float32) * (random.random((700, 800)) < 0.07)
    for form in ("csr", "csc", "coo"):
        file, new = plain / f"{form}.npz", mount.path / f"{form}.pt"
        scipy.sparse.save_npz(file, scipy.sparse.coo_array(delta).asformat(form))
        mount.run("apply", base, file, "--tensor", "big", "--mode", "add", "--into", new)
        assert_same_bits(torch.load(new), tensors | {"big": tensors["big"] + T(delta)})

    folder, new = mount.path / "update", mount.path / "new.pt"
    folder.mkdir()
    scipy.sparse.save_npz(folder / "conv.npz", scipy.sparse.csr_matrix(np.eye(4, 6)), False)
    scipy.sparse.save_npz(folder / "count.npz", scipy.sparse.csr_matrix([[0, 9]]))
    for file, words in [(folder / "conv.npz", "[4, 6]"), (base, "not an update")]:
        assert words in refusal("apply", base, file, "--tensor=big", "--mode=set", "--into", new)
    assert "--tensor" in refusal("apply", base, plain / "csr.npz", "--mode=set", "--into", new)
    mount.run("apply", base, folder, "--mode", "set", "--into", new)
    tensors["conv"].view(4, 6).fill_diagonal_(1)
    tensors["count"][1] = 9
    assert_same_bits(torch.load(new), tensors)


def test_a_patch_is_exact_and_knows_its_base(mount, plain):
    a, b = mount.path / "a.safetensors", mount.path / "b.safetensors"
    tensors = weights() | {"flags": T([True, False]), "scalar": T(1.0), "empty": torch.zeros(0, 3)}
    save_file(tensors, a)
    tensors["big"].view(-1)[::1001] *= 2
    tensors["odd"][0] = 0.0
    bits(tensors["odd"])[4] = 1  # a NaN's payload
    tensors["count"][0] += 1
    tensors["flags"][1] = True
    tensors["scalar"] += 1
    save_file(tensors, b)
    for number, patch in enumerate([plain / "a-b.patch", mount.path / "a-b.patch"]):
        assert not patch.exists()
        mount.run("diff", a, b, "--patch", patch)
        assert patch.stat().st_size < 6000
        assert len(load_file(patch)["big.indices"]) == 560
        mount.run("apply", a, patch, "--into", mount.path / str(number))
        assert (mount.path / str(number)).read_bytes() == b.read_bytes()
        assert "exists" in refusal("diff", a, b, "--patch", patch)

    other, new = mount.path / "other.safetensors", mount.path / "new"
    assert "another base" in refusal("apply", b, patch, "--into", new)
    for change, name in [({"conv": -tensors["conv"]}, "conv"), ({"extra": T([1])}, "extra")]:
        save_file(load_file(a) | change, other)
        assert name in refusal("apply", other, patch, "--into", new)
    assert "extra" in refusal("diff", b, other, "--patch", plain / "back")
    mount.run("diff", b, other, "--patch", plain / "back", "--exclude", "extra")
    mount.run("apply", b, plain / "back", "--into", new)
    assert new.read_bytes() == a.read_bytes()


def test_patches_keep_ties_or_refuse(mount, plain):
    a, b, new = (mount.path / name for name in ("a.pt", "b.pt", "new.pt"))
    tied = torch.randn(40, 8)
    torch.save({"in": tied, "out": tied, "row": tied[3]}, a)
    torch.save({"in": tied, "out": tied + 1, "row": tied[3]}, b)
    assert "sharing its storage" in refusal("diff", a, b, "--patch", plain / "patch")
    tied[3] += 1
    torch.save({"in": tied, "out": tied, "row": tied[3]}, b)
    mount.run("diff", a, b, "--patch", plain / "patch")
    mount.run("apply", a, plain / "patch", "--into", new)
    assert_same_bits(torch.load(new), torch.load(b))


def test_patches_tell_the_files_of_ranks_apart(mount, plain):
    run = mount.path / "run"
    shutil.copytree(Path(__file__).parents[1] / "fixtures/deepspeed/2-ranks/zero2", run)
    mount.run("diff", run / "global_step2", run / "global_step3", "--patch", plain / "patch")
    assert any("rank_1_mp_rank_00_optim_states.pt:" in key for key in load_file(plain / "patch"))
    mount.run("apply", run / "global_step2", plain / "patch", "--into", run / "new")
    compared = 0
    for file in (run / "global_step3").iterdir():
        for array in (file.parent / ".params" / file.name).iterdir():
            assert (run / "new/.params" / file.name / array.name).read_bytes() == array.read_bytes()
            compared += 1
    assert compared > 10
