import gc
import os

import pytest

from mounting import Mount, why_no_fuse


@pytest.fixture
def mount(tmp_path):
    """A new store, mounted. A hang ends in errors, and the mount never outlives the test."""
    if reason := why_no_fuse():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"cannot mount: {reason}")
    with Mount(tmp_path) as mounted:
        yield mounted
        gc.collect()  # a tensor that still maps its file keeps the mount busy
