"""What the frameworks of test_heavy.py wrote, copied through a mount."""

import shutil
from pathlib import Path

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
