"""The bytes and requests that a remote costs, counted by a relay in front of SeaweedFS."""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import load_file

from measuring import LIMIT_SECONDS, MB, WrongBytesError
from mounting import Mount
from peer import read_files
from results import Figure
from s3_server import BUCKET, NoServerError, Relay, S3Server, environment_for
from sizes import raw_bytes
from speed import FILE, Setting, check

PUSH_TARGET = 1 / 50
READ_TARGET = 2
RESUME_TARGET = 1.4
FEW_TAGS, MANY_TAGS = 10, 10_000
REQUEST_GROWTH_TARGET = 1.2  # a minute may hold one listing more or less
IDLE_SECONDS = 60
LOG_LINES = 30
LAG_SECONDS = 10
PREFIX = "traffic"
REMOTE = f"s3://{BUCKET}/{PREFIX}"


def push_figure(writer: Mount, relay: Relay, tags: list[Path]) -> Figure:
    costs = []
    for tag in tags:
        shutil.copytree(tag, writer.path / "run" / tag.name)
        before = relay.sent
        writer.run("push", writer.path, REMOTE)
        costs.append(((relay.sent - before) / MB, raw_bytes([tag]) / MB))
    sent, raw_size = max(costs[1:])
    title = "the dearest push of one more save, sent / raw"
    return Figure(title, sent, raw_size, "MB", PUSH_TARGET)


def base_sizes(writer: Mount, tag: Path) -> dict[str, int]:
    """Every chain starts with a base, so this is less than the chain and makes a harder target."""
    shown = json.loads(writer.run("show", writer.path / "run" / tag.name, "--json"))
    file = next(one for one in shown["files"] if one["file"].endswith(FILE))
    return {tensor["name"]: tensor["stored_bytes"] for tensor in file["tensors"]}


def traffic_figures(server: S3Server, scratch: Path, tags: list[Path]) -> Iterator[Figure]:
    with Relay(server.port) as relay:
        with node(relay, scratch / "writer") as writer:
            yield push_figure(writer, relay, tags)
            bases = base_sizes(writer, tags[0])
        saved = load_file(tags[-1] / FILE)
        matrices = sorted((name for name in saved if saved[name].ndim == 2), key=bases.__getitem__)
        chosen = {"largest": matrices[-1], "median": matrices[len(matrices) // 2]}
        manifests = sum(server.objects(f"{PREFIX}/log").values())
        manifests += max(server.objects(f"{PREFIX}/files").values())
        for label, name in chosen.items():
            before = relay.fetched
            with node(relay, scratch / label, "--remote", REMOTE) as reader:
                tensors = reader.path / "run" / tags[-1].name / ".params" / FILE
                # Opening it in place would hold the interpreter's lock, which the relay needs.
                copy = shutil.copyfile(tensors / f"{name}.safetensors", scratch / FILE)
            check(copy, {name: saved[name]})
            title = f"mounting and reading the {label} matrix, fetched less manifests / its base"
            fetched = relay.fetched - before - manifests
            yield Figure(title, fetched / MB, bases[name] / MB, "MB", READ_TARGET)


class Costs(NamedTuple):
    push_requests: int
    mount_seconds: float
    idle_requests_a_minute: float


def write_tag(run: Path, step: int) -> None:
    (run / f"step-{step}").mkdir(parents=True)
    (run / f"step-{step}/state.bin").write_bytes(step.to_bytes(8, "little") * 100)


def node(relay: Relay, folder: Path, *options: str) -> Mount:
    environment = environment_for(relay.url, folder)
    return Mount(folder, *options, limit_seconds=LIMIT_SECONDS, environment=environment)


def costs_with(relay: Relay, scratch: Path, tags: int, idle_seconds: float) -> Costs:
    remote = f"s3://{BUCKET}/tags-{tags}"
    with node(relay, scratch / f"writer-{tags}") as writer:
        for step in range(tags):
            write_tag(writer.path / "run", step)
        writer.run("push", writer.path, remote)
        write_tag(writer.path / "run", tags)
        before = relay.requests
        writer.run("push", writer.path, remote)
        push_requests = relay.requests - before
    start = time.perf_counter()
    with node(relay, scratch / f"follower-{tags}", "--remote", remote) as follower:
        mount_seconds = time.perf_counter() - start
        if len(list((follower.path / "run").iterdir())) != tags + 1:
            raise WrongBytesError(f"{follower.path} does not list every tag")
        before = relay.requests
        time.sleep(idle_seconds)
        return Costs(push_requests, mount_seconds, (relay.requests - before) * 60 / idle_seconds)


def growth_figures(relay: Relay, scratch: Path) -> Iterator[Figure]:
    few, many = (costs_with(relay, scratch, tags, IDLE_SECONDS) for tags in (FEW_TAGS, MANY_TAGS))
    sides = f"{MANY_TAGS:,} remote tags / {FEW_TAGS}"
    idle = (many.idle_requests_a_minute, few.idle_requests_a_minute)
    yield Figure(f"an idle follower's minute, {sides}", *idle, "requests", REQUEST_GROWTH_TARGET)
    push = (many.push_requests, few.push_requests)
    yield Figure(f"a push of one more tag, {sides}", *push, "requests", REQUEST_GROWTH_TARGET)
    yield Figure(f"mounting a new store, {sides}", many.mount_seconds, few.mount_seconds, "s")


def lag_figure(relay: Relay, scratch: Path) -> Figure:
    """Appends a line a second, and times each until a follower reads it."""
    remote = ("--remote", f"s3://{BUCKET}/lag")
    written: list[float] = []
    lags: list[float] = []
    with (
        node(relay, scratch / "logger", *remote, "--push") as writer,
        node(relay, scratch / "watcher", *remote) as follower,
        (writer.path / "train.log").open("wb", buffering=0) as log,
    ):
        copy = follower.path / "train.log"
        start = time.monotonic()
        while len(lags) < LOG_LINES:
            if len(written) < min(LOG_LINES, time.monotonic() - start):
                log.write(b"step %d\n" % len(written))
                written.append(time.monotonic())
            arrived = copy.read_bytes().count(b"\n") if copy.exists() else 0
            lags += [time.monotonic() - moment for moment in written[len(lags) : arrived]]
            if time.monotonic() - written[-1] > 10 * LAG_SECONDS:
                raise WrongBytesError(f"{copy} has only {arrived} of {LOG_LINES} lines")
            time.sleep(0.05)
    return Figure("the longest lag of an open log / the promise", max(lags), LAG_SECONDS, "s", 1)


@contextlib.contextmanager
def started_server(setting: Setting) -> Iterator[S3Server]:
    try:
        with S3Server(setting.scratch / "server") as server:
            yield server
    except NoServerError as error:
        raise SystemExit(str(error)) from error


def measure_remote(setting: Setting) -> Iterator[Figure]:
    with started_server(setting) as server:
        yield from traffic_figures(server, setting.scratch, setting.tags())
        with Relay(server.port) as relay:
            yield from growth_figures(relay, setting.scratch)
            yield lag_figure(relay, setting.scratch)


def resume_bytes(relay: Relay, folder: Path, tag: Path) -> int:
    """All that a node with an empty store fetches to mount the remote and read one tag whole."""
    before = relay.fetched
    with node(relay, folder, "--remote", REMOTE) as reader:
        if read_files(reader.path / "run" / tag.name) != read_files(tag):
            raise WrongBytesError(f"{tag} did not read back from the remote as it was written")
    shutil.rmtree(reader.store)
    return relay.fetched - before


def measure_resume(setting: Setting) -> Iterator[Figure]:
    tags, scratch = setting.tags(), setting.scratch
    with started_server(setting) as server, Relay(server.port) as relay:
        with node(relay, scratch / "writer") as writer:
            for tag in tags:
                shutil.copytree(tag, writer.path / "run" / tag.name)
                writer.run("push", writer.path, REMOTE)
        costs = [(resume_bytes(relay, scratch / tag.name, tag), raw_bytes([tag])) for tag in tags]
    print("  each tag, fetched / raw:", *(f"{one / raw:.2f}" for one, raw in costs), flush=True)
    fetched, raw = max(costs, key=lambda cost: cost[0] / cost[1])
    title = f"{tags[0].parent.name}: bytes fetched for the dearest tag / its raw size"
    yield Figure(title, fetched / MB, raw / MB, "MB", RESUME_TARGET)
