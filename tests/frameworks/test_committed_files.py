"""What the frameworks of test_heavy.py wrote, copied through a mount."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from evidence import pack_and_compare
from sharded import check_deepspeed, check_paddle

FIXTURES = Path(__file__).parents[1] / "fixtures"


def copy_and_compare(source, mount, plain):
    for path in [source, *sorted(source.rglob("*"))]:  # older saves first
        for folder in (plain, mount.path):
            target = folder / path.relative_to(source.parent)
            if path.is_dir():
                target.mkdir()
            else:
                shutil.copy(path, target)
    pack_and_compare(mount, plain)


@pytest.mark.parametrize("run", ["zero1", "zero2", "zero3"])
def test_deepspeed(mount, plain, run):
    copy_and_compare(FIXTURES / "deepspeed/2-ranks" / run, mount, plain)
    check_deepspeed(mount, run)


@pytest.mark.parametrize("run", ["single", "sharded"])
def test_paddle(mount, plain, run):
    copy_and_compare(FIXTURES / "paddle" / run, mount, plain)
    check_paddle(mount, run)


def test_orbax(mount, plain):
    copy_and_compare(FIXTURES / "orbax", mount, plain)  # compressed, so it shows no tensors


def test_raw_zarr_chunks_follow_their_own_array(mount):
    """As Orbax saves without compression: far more files of one name and size than are compared."""
    layers = np.random.default_rng(0).normal(size=(150, 128, 128)).astype(np.float32)
    for step in (1, 2, 3):
        layers[:, ::9] *= 1.01
        for number, values in enumerate(layers):
            (mount.path / f"{step}/default/layer{number}").mkdir(parents=True)
            values.tofile(mount.path / f"{step}/default/layer{number}/0.0")
    mount.remount()
    status = mount.status()
    assert status["stored_bytes"] < 0.6 * status["logical_bytes"]
