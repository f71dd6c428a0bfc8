"""log through a mount, with the figures checked against NumPy."""

import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from safetensors.numpy import save_file

from mounting import BINARY

BLOCK = 2**18
RANDOM = np.random.default_rng(0)


def save(mount, tag, tensors):
    (mount.path / tag).mkdir(parents=True)
    save_file(tensors, mount.path / tag / "model.safetensors")
    mount.sync()


def noise(count=20_000):
    return RANDOM.standard_normal(count, dtype=np.float32)


def moved(values, share):
    return np.where(RANDOM.random(values.size, dtype=np.float32) < share, values * 1.01, values)


def run_log(mount, *options, folder=""):
    command = [BINARY, "log", mount.path / folder, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def log(mount, *options, folder=""):
    tags = json.loads(run_log(mount, "--json", *options, folder=folder).stdout)["tags"]
    return {tag["name"]: tag for tag in tags}


def test_a_forked_run_with_a_cut_save(mount):
    values = {"step-8": noise()}
    bases = {"step-9": "step-8", "step-10": "step-9", "fork/step-10": "step-9"}
    bases |= {"step-11": "step-10", "fork/step-11": "fork/step-10"}
    for name, base in bases.items():
        values[name] = moved(values[base], 0.1)
    for name, tensor in values.items():
        save(mount, name, {"w": tensor})
    (mount.path / "step-12").mkdir()
    whole = (mount.path / "step-11/model.safetensors").read_bytes()
    (mount.path / "step-12/model.safetensors").write_bytes(whole[:1000])

    tags = log(mount)
    assert list(tags) == [*values, "step-12"]
    assert [tag["complete"] for tag in tags.values()] == [True] * 6 + [False]
    assert tags["step-8"]["base"] is None
    assert 0.7 * len(whole) < tags["step-8"]["added_bytes"] < len(whole)
    for name, base in bases.items():
        tag = tags[name]
        assert (tag["base"], tag["logical_bytes"]) == (str(mount.path / base), len(whole))
        assert tag["changed_share"] == pytest.approx(np.mean(values[name] != values[base]))
        assert 0 < tag["added_bytes"] < len(whole) / 5
    assert log(mount, folder="fork")["fork/step-10"] == tags["fork/step-10"]
    assert [line[:17].rstrip() for line in run_log(mount, "--graph").stdout.splitlines()[1:8]] == [
        "●    step-8",
        "●─╮  step-9",
        "● │  step-10",
        "│ ●  fork/step-10",
        "● │  step-11",
        "│ ●  fork/step-11",
        "●    step-12",
    ]

    shutil.rmtree(mount.path / "step-10")
    assert log(mount)["step-11"]["base"] == str(mount.path / "step-9")


def test_a_large_tag_is_sampled_unless_asked(mount):
    before = {f"layer.{i}": RANDOM.integers(1, 99, BLOCK, dtype=np.uint8) for i in range(96)}
    after = {name: values.copy() for name, values in before.items()}
    for i, values in enumerate(after.values()):
        values[: BLOCK * (i % 3) ** 2 // 10 + i] += 1
    share = np.mean([np.mean(before[name] != after[name]) for name in before])
    save(mount, "step-1", before)
    save(mount, "step-2", after)
    mount.remount()

    sampled = log(mount)["step-2"]
    assert mount.status()["blocks_decoded"] <= 64
    assert (sampled["estimated"], sampled["changed_share"]) == (True, pytest.approx(share, 0.1))
    exact = log(mount, "--exact")["step-2"]
    assert (exact["estimated"], exact["changed_share"]) == (False, pytest.approx(share))
    assert log(mount, "--include", "layer.0")["step-2"]["changed_share"] == 0
    assert run_log(mount, "--include", "layer").returncode == 1


def test_check_finite_names_the_first_tag_and_tensor(mount):
    tensors = {"a": noise(), "b": noise(BLOCK + 9), "callbacks.best": np.array([np.inf])}
    for step in range(1, 5):
        if step == 3:
            tensors["b"][-3:] = [np.nan, -np.inf, np.nan]
        if step == 4:
            assert run_log(mount, "--check-finite", "--exclude", "b").returncode == 0
            tensors["a"][0] = np.nan
        save(mount, f"step-{step}", tensors)

    result = run_log(mount, "--check-finite")
    assert result.returncode == 1
    assert result.stdout.endswith("step-3:\n  model.safetensors: b has 2 NaN, 1 Inf\n")
    assert json.loads(run_log(mount, "--check-finite", "--json").stdout)["non_finite"] == {
        "path": str(mount.path / "step-3"),
        "tensors": [{"file": "model.safetensors", "name": "b", "nan": 2, "inf": 1}],
    }


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.words, self.titles = set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.words |= {tag, *dict(attrs)}
        self.titles.append(dict(attrs).get("title"))


def test_the_page_has_the_figures_and_keeps_names_as_text(mount, plain):
    layer, tag = '"><script>alert(1)</script>&amp;.3', "<img src=x onerror='alert(2)'>-2"
    before = noise()
    after = moved(before, 0.25)
    save(mount, tag[:-1] + "1", {f"{layer}.weight": before, "head.weight": before * 2})
    save(mount, tag, {f"{layer}.weight": after, "head.weight": before * 2})
    for _ in range(2):  # it replaces its own page
        assert run_log(mount, "--html", plain / "run.html").returncode == 0

    page = Page(plain / "run.html")
    assert not page.words & {"script", "img", "link", "src", "href", "onerror"}
    size = np.linalg.norm(after - before) / np.linalg.norm(before)
    assert f"{layer} in {tag}: {size * 100:.2g}%" in page.titles
    assert f"{layer} in {tag}: {np.mean(after != before):.0%}" in page.titles
    assert f"head in {tag}: 0%" in page.titles

    (plain / "notes").write_text("mine")
    assert run_log(mount, "--html", plain / "notes").returncode == 1
    assert (plain / "notes").read_text() == "mine"


def test_merges_have_several_parents_and_sparsify_is_marked(mount):
    start = noise()
    for tag, values in {"base": start, "a": moved(start, 0.1), "b": moved(start, 0.2)}.items():
        save(mount, tag, {"w": values})
    a, b, both, thin = (mount.path / tag for tag in ["a", "b", "both", "thin"])
    mount.run("merge", a, b, "--into", both)
    mount.run("sparsify", both, b, "--density", "0.01", "--into", thin)

    tags = log(mount)
    assert (tags["both"]["made_by"], tags["both"]["inputs"]) == ("merge", [str(a), str(b)])
    assert [name for name, tag in tags.items() if tag["lossy"]] == ["thin"]
    assert tags["thin"]["changed_share"] == pytest.approx(0.01)
    lines = run_log(mount, "--graph").stdout.splitlines()[1:6]
    assert [line.split("  20")[0].rstrip() for line in lines] == [
        "●    base",
        "├─●  a",
        "● │  b",
        "├─●  both",
        "╰─●  thin",
    ]
    assert "LOSSY" in lines[4]
