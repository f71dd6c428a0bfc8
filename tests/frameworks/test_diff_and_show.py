"""diff and show through a mount, with the figures checked against PyTorch."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from mounting import BINARY

FIXTURES = Path(__file__).parents[1] / "fixtures"
BLOCK = 2**18


def report(mount, *arguments):
    return json.loads(mount.run(*arguments, "--json"))


def waiting(*arguments):
    """Runs when called. A process started later would close its copy of each open file, and
    closing a file has it packed."""
    command = ["sh", "-c", 'read _ && exec "$@" --json', "sh", BINARY, *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    return lambda: json.loads(process.communicate(b"\n", timeout=60)[0])


def save(mount, tag, tensors):
    (mount.path / tag).mkdir()
    save_file(tensors, mount.path / tag / "model.safetensors")


def diff(mount, *options, a="a", b="b"):
    tensors = report(mount, "diff", mount.path / a, mount.path / b, *options)["tensors"]
    return {tensor["name"]: tensor for tensor in tensors}


def assert_figures(actual, before, after):
    a, b = before.double().flatten(), after.double().flatten()
    assert actual["elements"] == a.numel()
    assert actual["changed"] == (a != b).sum().item()
    assert actual["max_abs"] == (b - a).abs().max().item()
    assert actual["l2"] == pytest.approx((b - a).norm().item(), rel=1e-10)
    assert actual["cosine"] == pytest.approx((a @ b / a.norm() / b.norm()).item(), rel=1e-10)


def test_figures_match_torch_for_each_type_whether_staged_or_packed(mount):
    torch.manual_seed(0)
    types = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn]
    types += [torch.int64, torch.int8]
    start = torch.randn(BLOCK + 1001) * 10
    moved = start + torch.randn_like(start) * (torch.rand_like(start) < 0.3)
    before = {str(dtype): start.to(dtype, copy=True) for dtype in types}
    after = {str(dtype): moved.to(dtype, copy=True) for dtype in types}
    before["transposed"], after["transposed"] = start[:600].view(20, 30).T, moved[:600].view(30, 20)
    before["retyped"], after["retyped"] = start, start.bfloat16()
    torch.save(before, mount.path / "a.pt")
    compare = waiting("diff", mount.path / "a.pt", mount.path / "b.pt")
    show = waiting("show", mount.path / "b.pt")
    with (mount.path / "b.pt").open("wb") as still_open:
        torch.save(after, still_open)
        still_open.flush()
        staged = {tensor["name"]: tensor for tensor in compare()["tensors"]}
        assert show()["stored_bytes"] is None
    mount.sync()

    assert diff(mount, a="a.pt", b="b.pt") == staged
    for name, tensor in before.items():
        assert_figures(staged[name], tensor, after[name])
    norms = [tensor["l2"] for tensor in staged.values()]
    assert norms == sorted(norms, reverse=True)


def test_statuses_and_values_at_the_edges(mount):
    nan, inf = float("nan"), float("inf")
    before = {"gone": torch.ones(2), "grown": torch.ones(2, 3), "cast": torch.ones(3)}
    after = {"new": torch.tensor([nan]), "grown": torch.ones(3, 3), "cast": torch.ones(3).half()}
    for name, (a, b, dtype) in {
        "same": ([nan, 1], [nan, 1], torch.float32),
        "empty": ([], [], torch.float32),
        "zero": ([0.0], [-0.0], torch.float32),
        "blown": ([1, 1, nan, inf, 3, 1], [nan, -inf, nan, inf, 7, nan], torch.bfloat16),
        "huge": ([1e200, 0], [-1e200, 0], torch.float64),
        "count": ([2**60], [2**60 + 1], torch.int64),
    }.items():
        before[name], after[name] = torch.tensor(a, dtype=dtype), torch.tensor(b, dtype=dtype)
    save(mount, "a", before)
    save(mount, "b", after)
    (mount.path / "a/config.json").write_text("1")
    (mount.path / "b/config.json").write_text("2")

    found = diff(mount)
    keys = ["status", "changed", "l2", "new_nan", "new_inf"]
    assert [(name, *(one[key] for key in keys)) for name, one in found.items()][:8] == [
        ("blown", "changed", 4, 4, 2, 1),
        ("new", "added", None, None, 1, 0),
        ("huge", "changed", 1, 2e200, 0, 0),
        ("count", "changed", 1, 1, 0, 0),
        ("zero", "changed", 1, 0, 0, 0),
        ("cast", "retyped", 0, 0, 0, 0),
        ("grown", "reshaped", None, None, 0, 0),
        ("gone", "removed", None, None, 0, 0),
    ]
    assert found["same"]["status"] == found["empty"]["status"] == "unchanged"
    assert list(diff(mount, "--include", "g*", "--exclude", "gone")) == ["grown"]

    command = [BINARY, "diff", mount.path / "a", mount.path / "b"]
    text = mount.run(*command[1:])
    assert "blown  NEW: 2 NaN, 1 Inf" in text
    assert "File changed: config.json" in text
    assert "█" not in text
    reader, terminal = pty.openpty()
    with os.fdopen(reader, "rb", buffering=0) as screen:
        subprocess.run(command, stdout=terminal, check=True, timeout=60)
        os.close(terminal)
        assert "█".encode() in screen.read(4096)
    typo = subprocess.run([*command, "--include", "gro"], capture_output=True, timeout=60)
    assert (typo.returncode, b"'gro'" in typo.stderr) == (1, True)


def test_shared_blocks_are_not_decoded(mount):
    before = torch.randn(8 * BLOCK)
    after = before.clone()
    after[3 * BLOCK + 5] += 100
    save(mount, "a", {"w": before})
    save(mount, "b", {"w": after})
    mount.remount()

    found = diff(mount)["w"]
    assert mount.status()["blocks_decoded"] <= 2
    part = slice(3 * BLOCK, 4 * BLOCK)
    assert (found["elements"], found["cosine_elements"]) == (8 * BLOCK, BLOCK)
    assert_figures(found | {"elements": BLOCK}, before[part], after[part])
    assert_figures(diff(mount, "--whole-cosine")["w"], before, after)


def test_show_gives_the_saved_tree_and_accounts_for_every_byte(mount):
    master = torch.randn(300, 100)
    weight = master.bfloat16()
    state = {"model": {"embed.weight": weight, "head.weight": weight}, "master_weights": [master]}
    state["optimizer"] = {"state": {0: {"exp_avg": torch.zeros(300, 100)}}}
    path = mount.path / "last.ckpt"
    torch.save(state, path)
    mount.sync()

    shown = report(mount, "show", path)
    tensors = shown["files"][0]["tensors"]
    assert [(one["keys"], one["dtype"], one["role"]) for one in tensors] == [
        (["model", "embed.weight"], "bf16", "weights"),
        (["model", "head.weight"], "bf16", "weights"),
        (["master_weights", 0], "f32", "master_weights"),
        (["optimizer", "state", 0, "exp_avg"], "f32", "optimizer_state"),
    ]
    assert (tensors[0]["shape"], tensors[0]["codings"]) == ([300, 100], ["cast"])
    roles = shown["roles"]
    assert roles["weights"]["logical_bytes"] == weight.nbytes  # tied, so counted once
    assert 0.7 * master.nbytes < roles["master_weights"]["stored_bytes"] < master.nbytes
    assert sum(role["logical_bytes"] for role in roles.values()) == path.stat().st_size
    assert shown["stored_bytes"] == shown["files"][0]["stored_bytes"]
    lines = mount.run("show", path, "--exclude", "model.*").splitlines()
    assert [line[:15].rstrip() for line in lines[2:8]] == [
        "  master_weight",
        "    [0]",
        "  optimizer",
        "    state",
        "      0",
        "        exp_avg",
    ]


@pytest.mark.parametrize(
    ("run", "old", "new", "has_masters"),
    [
        ("deepspeed/2-ranks/zero2", "global_step2", "global_step3", True),
        ("deepspeed/2-ranks/zero3", "global_step2", "global_step3", True),
        ("paddle/single", "step-2", "step-3", True),
        ("paddle/sharded", "step-2", "step-3", True),
        ("dcp", "step-2", "step-3", False),
    ],
)
def test_what_trainers_wrote(mount, run, old, new, has_masters):
    shutil.copytree(FIXTURES / run / old, mount.path / "a")
    shutil.copytree(FIXTURES / run / new, mount.path / "b")

    roles = report(mount, "show", mount.path / "b")["roles"]
    assert roles["optimizer_state"]["tensors"] > 0
    assert (roles["master_weights"]["tensors"] > 0) == has_masters
    most = next(iter(report(mount, "diff", mount.path / "a", mount.path / "b")["tensors"]))
    files = [mount.path / tag / ".params" / most["file"] / f"{most['name']}.npy" for tag in "ab"]
    assert_figures(most, *(torch.from_numpy(np.load(file)) for file in files))
