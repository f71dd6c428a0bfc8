"""torch.save and torch.load on their own."""

import pytest
import torch

from evidence import assert_deltas, assert_follows, pack_and_compare, tensors_found
from tensors import assert_same_bits


def weights_at(step):
    generator = torch.Generator().manual_seed(0)
    table = torch.randn(3001, 129, generator=generator)
    table[: 100 * step] += 1e-3
    return {"table": table, "tied": table, "view": table[5:9].T, "half": table[:301].bfloat16()}


@pytest.mark.parametrize("as_zip", [True, False], ids=["zip", "legacy"])
def test_saves_load_back_and_follow_each_other(mount, plain, as_zip):
    for step in (1, 2):
        weights = weights_at(step)
        for folder in (plain, mount.path):
            torch.save(weights, folder / f"step-{step}.pt", _use_new_zipfile_serialization=as_zip)
    pack_and_compare(mount, plain)

    assert_same_bits(torch.load(mount.path / "step-2.pt", mmap=as_zip), weights)
    assert tensors_found(mount.path / "step-2.pt") == weights.keys()
    assert_follows(mount, "step-2.pt", "step-1.pt")
    assert_deltas(mount, at_least=0.1)


def test_mapped_tensors_are_private_and_outlive_rotation(mount):
    for step in (1, 2):
        torch.save(weights_at(step), mount.path / f"step-{step}.pt")
    mount.remount()
    assert_deltas(mount, at_least=0.1)

    changed = torch.load(mount.path / "step-2.pt", mmap=True)
    untouched = torch.load(mount.path / "step-2.pt", mmap=True)
    changed["half"].zero_()
    for step in (1, 2):
        (mount.path / f"step-{step}.pt").unlink()
    mount.sync()
    assert_same_bits(untouched, weights_at(2))
