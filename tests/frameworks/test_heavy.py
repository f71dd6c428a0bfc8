"""The frameworks that are too large to install in CI. Collected only with --heavy."""

import pytest

from evidence import digests, names_in, pack_and_compare
from sharded import check_deepspeed, check_paddle, run_trainer


@pytest.mark.parametrize("stage", ["1", "2", "3"])
def test_deepspeed_saves_and_resumes(mount, plain, stage):
    run_trainer("deepspeed", "save", plain, mount.path, "--stages", stage)
    pack_and_compare(mount, plain)
    check_deepspeed(mount, f"zero{stage}")
    run_trainer("deepspeed", "load", plain, mount.path, "--stages", stage)


@pytest.mark.parametrize("layout", ["single", "sharded"])
def test_paddle_saves_and_loads(mount, plain, layout):
    run_trainer("paddle", "save", plain, mount.path, "--layouts", layout)
    pack_and_compare(mount, plain)
    check_paddle(mount, layout)
    run_trainer("paddle", "load", mount.path, "--layouts", layout)


def test_orbax_saves_rotates_and_restores(mount):
    run_trainer("orbax", "save", mount.path)
    before = digests(mount.path)  # its file names are random, so no other save can equal this one
    mount.remount()
    assert digests(mount.path) == before != {}
    assert names_in(mount.path) == ["2", "3"]
    run_trainer("orbax", "load", mount.path)
