"""ckptfs for scripts and notebooks. Each function runs the command of its name.

A `dir` is a path in a mount. With `store` or `remote`, it is a name there instead. A failure raises
Error, and a command's remarks go to the logger "ckptfs".
"""

from __future__ import annotations

import contextlib
import gc
import json
import logging
from collections.abc import Iterator
from pathlib import Path

from ckptfs._command import Error, Options, StrPath, attempt, error_of, run
from ckptfs.reports import Status, Tag

__all__ = [
    "Error",
    "Status",
    "Tag",
    "UndecidedError",
    "latest",
    "log",
    "mount",
    "new_tags",
    "status",
    "sync",
]


class UndecidedError(Error):
    """It cannot be told which checkpoint is the latest, as in an outage. Do not start anew."""


@contextlib.contextmanager
def mount(
    store: StrPath,
    dir: StrPath,
    *,
    remote: StrPath | None = None,
    push: bool = False,
    keep_weights: bool = False,
    **options: StrPath | int | bool | None,
) -> Iterator[Path]:
    """Mounts the store for the length of a `with` block, and gives the mount point.

    Other options of `ckptfs mount` go by their names, as in `trash="1h"` or `read_only=True`.
    Leaving the block finishes packing and uploads. If that fails, or if the mount is still in use,
    the store stays mounted and Error is raised, or logged if the block itself has raised.
    """
    folder = Path(dir).absolute()  # The block may change the working directory.
    run(
        "mount",
        [store, folder],
        {"remote": remote, "push": push, "keep_weights": keep_weights, **options},
    )
    try:
        yield folder
    except BaseException:
        try:
            _unmount(folder)
        except Error as error:
            logging.getLogger("ckptfs").error("%s", error)
        raise
    _unmount(folder)


def _unmount(folder: Path) -> None:
    gc.collect()  # A tensor that nothing uses any more may still map its file.
    run("unmount", [folder], {})


def _latest(arguments: list[StrPath], options: Options) -> Path | None:
    result = attempt("latest", arguments, {**options, "json": True})
    if not result.stdout:
        raise error_of(result)
    report = json.loads(result.stdout)
    if report["doubt"] is not None:
        raise UndecidedError(report["doubt"], result.returncode)
    if "\ufffd" in (report["path"] or ""):
        raise Error(f"the name {report['path']} is not UTF-8; rename it")
    return None if report["path"] is None else Path(report["path"])


def latest(
    dir: StrPath,
    *,
    store: StrPath | None = None,
    remote: StrPath | None = None,
    by_time: bool = False,
) -> Path | None:
    """The newest checkpoint that training can resume from, or None if there is none yet.

    `dir` may also be a plain folder. Raises UndecidedError if it cannot tell.
    """
    return _latest([dir], {"store": store, "remote": remote, "by_time": by_time})


def new_tags(
    dir: StrPath,
    *,
    after: StrPath | None = None,
    timeout: float | None = None,
    store: StrPath | None = None,
    remote: StrPath | None = None,
    by_time: bool = False,
) -> Iterator[Path]:
    """Gives the latest checkpoint once it is newer than `after`, and then each newer one.

    A caller that falls behind gets the newest, and skips those between. It ends when none has come
    for `timeout` seconds, or raises UndecidedError if it cannot tell by then.
    """
    options: Options = {
        "store": store,
        "remote": remote,
        "by_time": by_time,
        "wait": True,
        "timeout": None if timeout is None else f"{timeout:.3f}s",
    }
    while tag := _latest([dir] if after is None else [dir, after], options):
        yield tag
        after = tag


def log(dir: StrPath, *, store: StrPath | None = None, remote: StrPath | None = None) -> list[Tag]:
    """The tags below `dir`, oldest first."""
    tags: list[Tag] = json.loads(
        run("log", [dir], {"store": store, "remote": remote, "json": True})
    )["tags"]
    return tags


def status(dir: StrPath = ".", *, store: StrPath | None = None) -> Status:
    """The sizes and background errors of the whole store."""
    report: Status = json.loads(run("status", [dir], {"store": store, "json": True}))
    return report


def sync(dir: StrPath = ".", *, store: StrPath | None = None, uploads: bool = False) -> None:
    """Returns once every closed file is packed and durable, and with `uploads` on the remote."""
    run("sync", [dir], {"store": store, "uploads": uploads})
