"""The bytes that a push and a read put on the wire, counted by a relay in front of SeaweedFS."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from safetensors.torch import load_file

from measuring import LIMIT_SECONDS, MB
from mounting import Mount
from results import Figure
from s3_server import BUCKET, NoServerError, Relay, S3Server, environment_for
from speed import FILE, Setting, check

PUSH_TARGET = 1 / 50
READ_TARGET = 2
PREFIX = "traffic"
REMOTE = f"s3://{BUCKET}/{PREFIX}"


def push_figure(writer: Mount, relay: Relay, tags: list[Path]) -> Figure:
    costs = []
    for tag in tags:
        shutil.copytree(tag, writer.path / "run" / tag.name)
        before = relay.sent
        writer.run("push", writer.path, REMOTE)
        raw = sum(file.stat().st_size for file in tag.iterdir())
        costs.append(((relay.sent - before) / MB, raw / MB))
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
        environment = environment_for(relay.url, scratch)

        def mount(name: str, *options: str) -> Mount:
            return Mount(
                scratch / name, *options, limit_seconds=LIMIT_SECONDS, environment=environment
            )

        with mount("writer") as writer:
            yield push_figure(writer, relay, tags)
            bases = base_sizes(writer, tags[0])
        saved = load_file(tags[-1] / FILE)
        matrices = sorted((name for name in saved if saved[name].ndim == 2), key=bases.__getitem__)
        chosen = {"largest": matrices[-1], "median": matrices[len(matrices) // 2]}
        manifests = sum(server.objects(f"{PREFIX}/tags").values())
        manifests += max(server.objects(f"{PREFIX}/files").values())
        for label, name in chosen.items():
            before = relay.fetched
            with mount(label, "--remote", REMOTE) as reader:
                tensors = reader.path / "run" / tags[-1].name / ".params" / FILE
                # Opening it in place would hold the interpreter's lock, which the relay needs.
                copy = shutil.copyfile(tensors / f"{name}.safetensors", scratch / FILE)
            check(copy, {name: saved[name]})
            title = f"mounting and reading the {label} matrix, fetched less manifests / its base"
            fetched = relay.fetched - before - manifests
            yield Figure(title, fetched / MB, bases[name] / MB, "MB", READ_TARGET)


def measure_remote(setting: Setting) -> Iterator[Figure]:
    try:
        with S3Server(setting.scratch / "server") as server:
            yield from traffic_figures(server, setting.scratch, setting.tags())
    except NoServerError as error:
        raise SystemExit(str(error)) from error
