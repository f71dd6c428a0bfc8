"""Runs the program. Thread-safe."""

from __future__ import annotations

import logging
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Union

PROGRAM = Path(__file__).resolve().parent / "bin/ckptfs"

StrPath = Union[str, "os.PathLike[str]"]
Options = Mapping[str, Union[StrPath, int, bool, None]]


class Error(Exception):
    """A command failed. The message is the command's own, and `status` is its exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def attempt(
    command: str, arguments: Sequence[StrPath], options: Options
) -> subprocess.CompletedProcess[str]:
    """`keep_weights=True` is `--keep-weights`. None and False leave an option out."""
    words = [os.fspath(PROGRAM), command]
    for name, value in options.items():
        option = "--" + name.replace("_", "-")
        if value is True:
            words.append(option)
        elif value is not None and value is not False:
            words += [option, str(value) if isinstance(value, int) else os.fspath(value)]
    with subprocess.Popen(
        [*words, "--", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        try:
            out, err = process.communicate()
        except BaseException:
            process.terminate()  # Unlike a kill, this lets it remove its temporary files.
            raise
    if process.returncode == 0:
        for remark in err.splitlines():
            logging.getLogger("ckptfs").warning("%s", remark)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def error_of(result: subprocess.CompletedProcess[str]) -> Error:
    message = result.stderr.strip() or f"ckptfs ended with status {result.returncode}"
    return Error(message, result.returncode)


def run(command: str, arguments: Sequence[StrPath], options: Options) -> str:
    result = attempt(command, arguments, options)
    if result.returncode != 0:
        raise error_of(result)
    return result.stdout
