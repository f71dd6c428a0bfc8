"""The JSON reports of the commands. docs/commands.md explains their keys."""

from __future__ import annotations

from typing import Any, TypedDict


class Tag(TypedDict):
    name: str
    path: str
    time: float
    base: str | None
    logical_bytes: int
    added_bytes: int
    pending_bytes: int
    changed_share: float | None
    estimated: bool
    complete: bool
    reason: str | None
    weights_only: bool
    made_by: str | None
    inputs: list[str]
    note: str | None
    lossy: bool
    frozen: bool
    problem: str | None


class Status(TypedDict):
    files: int
    logical_bytes: int
    stored_bytes: int
    pending_files: int
    pending_bytes: int
    remote_only_bytes: int
    live_bytes: int
    kept_files: int
    kept_bytes: int
    trash_files: int
    trash_bytes: int
    version_files: int
    version_bytes: int
    passthrough: bool
    throttling: bool
    ratio: float
    blocks_decoded: int
    uncoded: list[dict[str, Any]]
    remote: dict[str, Any] | None
    repairs: list[dict[str, Any]]
    errors: list[str]
