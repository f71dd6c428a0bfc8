"""What old tags cost once they have only their weights left."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file

from measuring import MB
from mounting import Mount
from results import Figure
from speed import FILE, Setting, check

WHOLE_TAGS = 2  # as save_total_limit
OLD_TAG_TARGET = 17  # its raw size over what it costs
SETTLED_SECONDS = 6


def as_one_file(tags: list[Path], folder: Path) -> list[Path]:
    folder.mkdir()
    files = [folder / f"{tag.name}.pt" for tag in tags]
    for tag, file in zip(tags, files, strict=True):
        state = torch.load(tag / "optimizer.pt")
        torch.save({"model": load_file(tag / FILE), "optimizer": state}, file)
    return files


def raw_size(tag: Path) -> int:
    return sum(file.stat().st_size for file in (tag.iterdir() if tag.is_dir() else [tag]))


def settled_size(mount: Mount) -> int:
    """What the store takes once the mount has done all that it does by itself."""
    mount.sync()
    size, since = 0, time.monotonic()
    while time.monotonic() - since < SETTLED_SECONDS:
        time.sleep(0.5)
        if (now := int(mount.status()["stored_bytes"])) != size:
            size, since = now, time.monotonic()
    return size


def save_all(mount: Mount, tags: list[Path], limit: int) -> None:
    """Each save is packed before the next, as between the saves of a real run."""
    for number, tag in enumerate(tags):
        (shutil.copytree if tag.is_dir() else shutil.copy)(tag, mount.path / tag.name)
        if number >= limit:
            oldest = mount.path / tags[number - limit].name
            shutil.rmtree(oldest) if oldest.is_dir() else oldest.unlink()
        mount.sync()


def check_weights(folder: Path, tags: list[Path], originals: list[Path]) -> None:
    for tag, original in zip(tags[:-WHOLE_TAGS], originals, strict=False):
        kept = folder / tag.name / FILE if tag.is_dir() else folder / f"{tag.stem}.safetensors"
        check(kept, load_file(original / FILE))


def measure_layout(setting: Setting, label: str, tags: list[Path]) -> Iterator[Figure]:
    with setting.mount("--trash", "0", name=f"{label}, rotated") as mount:
        save_all(mount, tags, WHOLE_TAGS)
        without = settled_size(mount)
    with setting.mount("--trash", "0", "--keep-weights", name=f"{label}, kept") as mount:
        save_all(mount, tags, WHOLE_TAGS)
        kept = settled_size(mount)
        check_weights(mount.path / ".history", tags, setting.tags())
    with setting.mount("--trash", "0", name=f"{label}, thinned") as mount:
        save_all(mount, tags, len(tags))
        mount.run("thin", mount.path, "--keep-state", str(WHOLE_TAGS))
        thinned = settled_size(mount)
        check_weights(mount.path, tags, setting.tags())
    raw, old_tags = raw_size(tags[0]) / MB, len(tags) - WHOLE_TAGS
    for way, size in (("--keep-weights", kept), ("thin", thinned)):
        title = f"{label}, {way}: an old tag, raw / stored"
        yield Figure(title, raw, (size - without) / old_tags / MB, "MB", at_least=OLD_TAG_TARGET)
    title = f"{label}, --keep-weights: {len(tags)} saves / {WHOLE_TAGS} plain ones"
    yield Figure(title, kept / MB, WHOLE_TAGS * raw, "MB", at_most=1)


def measure_kept_weights(setting: Setting) -> Iterator[Figure]:
    yield from measure_layout(setting, "two files", setting.tags())
    files = as_one_file(setting.tags(), setting.scratch / "one file")
    yield from measure_layout(setting, "one file", files)
