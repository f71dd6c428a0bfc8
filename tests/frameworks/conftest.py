import gc
import os
import signal

import pytest

from mounting import Mount, why_no_fuse
from s3_server import NoServerError, Relay, S3Server

pytest.register_assert_rewrite("sites")
from sites import Site  # noqa: E402


def give_up(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def _fuse():
    if reason := why_no_fuse():
        give_up(f"cannot mount: {reason}")


@pytest.fixture
def mount(_fuse, tmp_path, request):
    """A new store, mounted. A hang ends in errors, and the mount never outlives the test."""
    with Mount(tmp_path, *getattr(request, "param", [])) as mounted:
        yield mounted
        gc.collect()  # a tensor that still maps its file keeps the mount busy


@pytest.fixture
def plain(tmp_path):
    """A folder on the ordinary disk, to compare the mount with."""
    (tmp_path / "plain").mkdir()
    return tmp_path / "plain"


@pytest.fixture(scope="module")
def server(_fuse, tmp_path_factory):
    try:
        unstarted = S3Server(tmp_path_factory.mktemp("s3"))
    except NoServerError as error:
        give_up(f"no S3 server: {error}")
    with unstarted as started:
        yield started


@pytest.fixture
def site(server, tmp_path):
    with Relay(server.port) as relay:
        yield Site(tmp_path, relay)


@pytest.fixture
def cluster(_fuse, tmp_path):
    """A site whose remote is a folder."""
    return Site(tmp_path)


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run DeepSpeed, Paddle and Orbax")


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path, config):
    if collection_path.name.startswith("test_heavy") and not config.getoption("--heavy"):
        return True
    return None


def pytest_report_header(config):
    if config.getoption("--heavy"):
        return None
    return "DeepSpeed, Paddle and Orbax: committed files only; tools/test --heavy runs them"
