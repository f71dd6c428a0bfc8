"""Several machines that share a remote, and the files that they save."""

import contextlib
import os
import shutil
import subprocess
import threading
import time

from mounting import BINARY, Mount
from s3_server import BUCKET, environment_for

LIMIT_SECONDS = 60


class Site:
    """One test's remote, and the machines that use it. Each is a folder with a store.

    The remote is behind `relay`, or without one it is a folder.
    """

    def __init__(self, folder, relay=None):
        self.folder, self.relay = folder, relay
        if relay is None:
            self.url, self.environment = str(folder / "remote"), dict(os.environ)
            return
        self.prefix = f"{folder.name}/a b+c é%41"
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.environment = environment_for(relay.url, folder) | {"AWS_MAX_ATTEMPTS": "2"}

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [BINARY, *arguments],
            env=self.environment | variables,
            cwd=self.folder,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, *arguments, status=0, **variables):
        return finish(self.start(*arguments, **variables), status)

    def mount(self, machine, *options):
        return Mount(self.folder / machine, *options, environment=self.environment)

    def writer(self, machine):
        return self.mount(machine, "--remote", self.url, "--push")

    def reader(self, machine=None):
        return self.mount(machine or f"reader-{time.monotonic_ns()}", "--remote", self.url)

    def save(self, machine, tag, files):
        source = self.folder / "source"
        write(source, files)
        self.run("import", source, tag, "--store", machine)
        shutil.rmtree(source)

    def push(self, machine, **options):
        return self.run("push", ".", self.url, "--store", machine, **options)

    def read(self):
        """Every file of the remote, as a fresh machine sees it."""
        with self.reader() as reader:
            return contents(reader.path)

    @contextlib.contextmanager
    def holding(self, words, after=0):
        """Holds back requests with these words, once `after` have passed. Yields their signal."""
        reached, released, passes = threading.Event(), threading.Event(), iter(range(after))

        def hold(piece):
            if all(word in piece[:1000] for word in words) and next(passes, None) is None:
                reached.set()
                released.wait(LIMIT_SECONDS)

        self.relay.before_sending = hold
        try:
            yield reached
        finally:
            self.relay.before_sending = None
            released.set()


def finish(process, status=0):
    try:
        output = process.communicate(timeout=LIMIT_SECONDS)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_until(condition):
    deadline = time.monotonic() + LIMIT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def random_files(count=1, size=200_000, stem="rank"):
    return {f"{stem}{number}.bin": os.urandom(size) for number in range(count)}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def under(tag, files):
    return {f"{tag}/{name}": data for name, data in files.items()}
