"""merge and sparsify, against the same sums in PyTorch and NumPy."""

import io
import json
import os
import pickle
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from evidence import digests, names_in
from mounting import BINARY
from tensors import assert_same_bits

FIXTURES = Path(__file__).parents[1] / "fixtures"


def run(mount, *arguments, status=0):
    done = subprocess.run(
        [BINARY, *arguments],
        cwd=mount.path,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done


def report(mount, *arguments, status=0):
    return json.loads(run(mount, *arguments, "--json", status=status).stdout)


def rounded_once(values, dtype):
    """torch goes from f64 through f32. Rounding to odd on the way makes that harmless."""
    if dtype in (torch.float64, torch.float32):
        return values.to(dtype)
    near = values.float()
    inward = near.view(torch.int32) - (near.double().abs() > values.abs()).int()
    return (inward | (near.double() != values).int()).view(torch.float32).to(dtype)


def mean_of(states, weights):
    def mean(name, first):
        if not first.is_floating_point():
            return first
        total = sum(w * state[name].double() for w, state in zip(weights, states, strict=True))
        return rounded_once(total / sum(weights), first.dtype)

    return {name: mean(name, first) for name, first in states[0].items()}


def state_with_views(seed):
    torch.manual_seed(seed)
    table, flat, fused = torch.randn(2100, 129), torch.randn(600).bfloat16(), torch.randn(40, 30)
    return {
        "view": table[5:9].T,
        "table": table,
        "tied": table,
        "flat": flat,
        "part": flat[100:400].view(10, 30),
        "query": fused[:, :10],
        "key": fused[:, 10:25],
        "columns": torch.randn(700, 400).half().T,
        "repeated": torch.randn(1, 7).expand(5, 7),
        "double": torch.randn(33, dtype=torch.float64),
        "empty": torch.zeros(0, 3),
        "count": torch.tensor(seed),
    }


def save_tags(mount, **states):
    for tag, state in states.items():
        (mount.path / tag).mkdir()
        save_file(state, mount.path / tag / "model.safetensors")
        (mount.path / tag / "config.json").write_text(tag)


def load_tag(mount, tag):
    return load_file(mount.path / tag / "model.safetensors")


@pytest.mark.parametrize("as_zip", [True, False], ids=["zip", "legacy"])
def test_mean_of_torch_files_keeps_views_and_checksums(mount, as_zip):
    states = [state_with_views(seed) for seed in range(3)]
    for i, state in enumerate(states):
        saved = {"model": state, "epoch": i}
        torch.save(saved, mount.path / f"{i}.pt", _use_new_zipfile_serialization=as_zip)
    before = digests(mount.path)
    assert "model.count" in run(mount, "merge", "0.pt", "1.pt", "2.pt", "--into", "m.pt").stderr
    mount.remount()

    merged = torch.load(mount.path / "m.pt")
    assert_same_bits(merged["model"], mean_of(states, [1, 1, 1]))
    assert merged["epoch"] == 0
    assert merged["model"]["tied"].data_ptr() == merged["model"]["table"].data_ptr()
    assert digests(mount.path, ["m.pt"]) == before
    if as_zip:
        with zipfile.ZipFile(mount.path / "m.pt") as archive:
            assert archive.testzip() is None


def test_weights_moving_average_and_filters(mount):
    torch.manual_seed(0)
    states = [{"w": torch.randn(5000).bfloat16(), "head": torch.randn(90)} for _ in range(3)]
    states[1]["w"] = torch.randn(5000)
    save_tags(mount, a=states[0], b=states[1], c=states[2])
    run(mount, "merge", "a", "b", "c", "--weights", "3,-1,0.5", "--into", "new/weighted")
    assert_same_bits(load_tag(mount, "new/weighted"), mean_of(states, [3, -1, 0.5]))
    assert (mount.path / "new/weighted/config.json").read_text() == "a"

    run(mount, "merge", "a", "b", "c", "--ema", "0.75", "--exclude", "h*", "--into", "ema")
    average = states[0]["w"].double()
    for state in states[1:]:
        average = 0.75 * average + 0.25 * state["w"].double()
    expected = {"w": rounded_once(average, torch.bfloat16), "head": states[0]["head"]}
    assert_same_bits(load_tag(mount, "ema"), expected)


def test_three_way(mount):
    torch.manual_seed(0)
    both = ["c.ours", "c.theirs", "c.base", "c.average", "c.add"]
    base = {name: torch.randn(200) for name in ["same", "left", "right", "alike", *both]}
    alike = {"alike": torch.randn(200)}
    ours = base | alike | {name: torch.randn(200) for name in ["left", "new", *both]}
    theirs = base | alike | {name: torch.randn(200) for name in ["right", *both]}
    save_tags(mount, base=base, ours=ours, theirs=theirs)
    command = ["merge", "ours", "theirs", "--base", "base", "--into", "new"]

    conflicts = report(mount, *command, status=1)["conflicts"]
    assert sorted(conflict["name"] for conflict in conflicts) == sorted(both)
    assert names_in(mount.path) == ["base", "ours", "theirs"]

    rules = [f"--strategy=*.{name}={name}" for name in ("ours", "theirs", "base", "average")]
    counts = report(mount, *command, "--strategy", "add", *rules)
    assert (counts["combined"], counts["taken"], counts["kept"]) == (2, 3, 5)
    added = theirs["c.add"].double() - base["c.add"].double() + ours["c.add"].double()
    expected = ours | {name: theirs[name] for name in ("right", "c.theirs")}
    expected |= {"c.base": base["c.base"], "c.add": added.float()}
    expected["c.average"] = ((ours["c.average"].double() + theirs["c.average"]) / 2).float()
    assert_same_bits(load_tag(mount, "new"), expected)
    assert "'new'" in run(mount, "merge", "theirs", "ours", *command[3:6], "x", status=1).stderr


def parameters_of(folder):
    files = (file for file in folder.iterdir() if (folder / ".params" / file.name).is_dir())
    return {
        (file.name, path.stem): load_file(path.with_suffix(".safetensors")).popitem()[1]
        for file in files
        for path in (folder / ".params" / file.name).iterdir()
    }


@pytest.mark.parametrize(
    "steps",
    ["dcp/step-", "deepspeed/2-ranks/zero2/global_step", "paddle/single/step-"],
    ids=["dcp", "deepspeed", "paddle"],
)
def test_trainers_files(mount, steps):
    for step in "23":
        shutil.copytree(FIXTURES / (steps + step), mount.path / step)
    assert report(mount, "merge", "2", "3", "--into", "new")["combined"] > 0
    inputs = [parameters_of(mount.path / step) for step in "23"]
    assert_same_bits(parameters_of(mount.path / "new"), mean_of(inputs, [1, 1]))

    new = mount.path / "new"
    archives = [file.read_bytes() for file in new.glob("*.pt")]
    if "dcp" in steps:
        for item in pickle.loads((new / ".metadata").read_bytes()).storage_data.values():
            archives.append((new / item.relative_path).read_bytes()[item.offset :][: item.length])
    for archive in archives:
        assert zipfile.ZipFile(io.BytesIO(archive)).testzip() is None
    assert archives or pickle.loads((new / "model.pdparams").read_bytes())


def test_flax_gguf_and_npz(mount):
    for tag in "ab":
        (mount.path / tag).mkdir()
        for name in ("flax/state.msgpack", "gguf/model.gguf"):
            shutil.copy(FIXTURES / name, mount.path / tag)
        columns = np.random.default_rng(ord(tag)).random((30, 20)).T
        np.savez(mount.path / tag / "arrays.npz", columns=columns)
    # Changes the first value of each float tensor of b.
    changed = set()
    for (file, _), tensor in parameters_of(mount.path / "b").items():
        data = (mount.path / "b" / file).read_bytes()
        values = tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
        if tensor.is_floating_point() and len(values) > 16 and data.count(values) == 1:
            (mount.path / "b" / file).write_bytes(data.replace(values, b"\x55\x35" + values[2:]))
            changed.add(file)
    assert changed == {"state.msgpack", "model.gguf"}

    run(mount, "merge", "a", "b", "--into", "new")
    inputs = [parameters_of(mount.path / tag) for tag in "ab"]
    assert_same_bits(parameters_of(mount.path / "new"), mean_of(inputs, [1, 1]))
    a, b, new = (np.load(mount.path / tag / "arrays.npz")["columns"] for tag in ("a", "b", "new"))
    assert np.array_equal(new, (a + b) / 2)


def test_bad_input_is_named_and_leaves_nothing(mount):
    one = torch.ones(4, 50)
    save_tags(
        mount,
        a={"w": one},
        b={"w": 2 * one},
        wide={"w": one.T.clone(memory_format=torch.contiguous_format)},
        other={"v": one},
    )
    torch.save({"in": one, "out": one}, mount.path / "tied.pt")
    torch.save({"in": one, "out": 2 * one}, mount.path / "untied.pt")
    for i in (1, 2):
        torch.save({"w": one, "z": i * one.cfloat()}, mount.path / f"complex-{i}.pt")
    shutil.copytree(mount.path / "a", mount.path / "zipped")
    np.savez_compressed(mount.path / "zipped/more.npz", x=np.ones(9))
    before = names_in(mount.path)
    for command, status, words in [
        ("merge a wide", 1, "'w' has the shape [4, 50] in a but [50, 4] in wide"),
        ("sparsify a other --density 0.5", 1, "'w' of model.safetensors in a is not in other"),
        ("merge a b --include x*", 1, "x*"),
        ("merge a b --base a --strategy x*=add", 1, "x*"),
        ("merge a missing", 1, "missing"),
        ("merge tied.pt untied.pt", 1, "'in' and 'out' are tied"),
        ("merge tied.pt tied.pt --exclude out", 1, "'out' shares its storage with 'in'"),
        ("merge complex-1.pt complex-2.pt", 1, "'z' differs"),
        ("merge zipped b", 1, "--exclude 'more.npz'"),
        ("merge a", 2, "two tags"),
        ("merge a b --weights 1", 2, "1 number for 2 tags"),
        ("merge a b --weights 1,-1", 2, "sum"),
        ("merge a b --ema nan", 2, "nan"),
        ("merge a b --base a --strategy mine", 2, "'mine'"),
        ("sparsify a b --density 5", 2, "between 0 and 1"),
    ]:
        assert words in run(mount, *command.split(), "--into", "new", status=status).stderr, command
    assert "b already exists" in run(mount, "merge", "a", "b", "--into", "b", status=1).stderr
    assert names_in(mount.path) == before
    run(mount, "merge", "zipped", "b", "--exclude", "more.npz", "--into", "new")


def flattened(state):
    return torch.cat([state[name].double().flatten() for name in ("a", "b")])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_sparsify_takes_exactly_the_largest_moves(mount, dtype):
    torch.manual_seed(0)
    base = {"a": torch.randn(270_000).to(dtype), "b": torch.randn(30, 700).to(dtype).T}
    target = {name: (w + 0.05 * torch.randn(w.shape)).to(dtype) for name, w in base.items()}
    for name, state in (("base.pt", base), ("target.pt", target)):
        torch.save(state | {"tied": state["a"]}, mount.path / name)
    found = report(mount, "sparsify", "base.pt", "target.pt", "--density=0.03", "--into=new.pt")

    start, goal = flattened(base), flattened(target)
    largest = (goal - start).abs().argsort(descending=True, stable=True)[:8730]
    expected = start.index_put((largest,), goal[largest])
    assert torch.equal(flattened(torch.load(mount.path / "new.pt")), expected)
    assert (found["values"], found["moved"]) == (291_000, 8730)
    assert found["differing"] == (goal != start).sum()
    assert found["error_l2"] == pytest.approx((goal - expected).norm().item(), rel=1e-9)
    assert found["error_max_abs"] == (goal - expected).abs().max()
    assert json.loads(os.getxattr(mount.path / "new.pt", "user.ckptfs.origin"))["lossy"]


def test_sparsify_at_its_limits(mount):
    base = {"w": torch.tensor([0.0, 1, 2, 3, torch.inf, 5, 6, 7])}
    target = {"w": torch.tensor([-0.0, torch.nan, 2, 9, torch.inf, 5, 6, 7.5])}
    save_tags(mount, base=base, target=target)
    for density, taken in [("0", []), ("0.25", [1, 3]), ("0.75", range(8)), ("1", range(8))]:
        run(mount, "sparsify", "base", "target", "--density", density, "--into", density)
        expected = base["w"].clone()
        expected[list(taken)] = target["w"][list(taken)]
        assert_same_bits(load_tag(mount, density), {"w": expected})


def test_error_stays_bounded_over_a_run(mount):
    """The weights drift without end. Dropping what each step leaves out would fall ever behind."""
    torch.manual_seed(0)
    weights, drift, density = torch.randn(2000), 0.01 * torch.randn(2000), 0.2
    save_file({"w": weights}, mount.path / "sparse-0")
    errors, largest_step = [], 0
    for step in range(1, 25):
        update = drift + 0.002 * torch.randn(2000)
        weights, largest_step = weights + update, max(largest_step, update.norm().item())
        save_file({"w": weights}, mount.path / f"dense-{step}")
        tags = [f"sparse-{step - 1}", f"dense-{step}", "--into", f"sparse-{step}"]
        errors.append(report(mount, "sparsify", *tags, "--density", str(density))["error_l2"])
    left = weights.double() - load_file(mount.path / "sparse-24")["w"]
    assert errors[-1] == pytest.approx(left.norm().item())
    shrink = (1 - density) ** 0.5
    assert max(errors) <= largest_step * shrink / (1 - shrink)
    assert max(errors[16:]) < 1.1 * max(errors[8:16])


def test_globs_mean_the_same_in_every_command(mount, plain):
    for step in (1, 2):
        values = torch.full((200,), float(step))
        save_tags(mount, **{f"s-{step}": {"model.w": values, "head": values + 1}})
        torch.save({"head": values + 2}, mount.path / f"s-{step}/optimizer.pt")
    model, head, moment = "model.safetensors:model.w", "model.safetensors:head", "optimizer.pt:head"

    def changed(tag, *globs):
        tensors = report(mount, "diff", "s-1", tag, *globs)["tensors"]
        return {f"{t['file']}:{t['name']}" for t in tensors if t["changed"]}

    run(mount, "diff", "s-1", "s-2", "--patch", plain / "all")
    for i, (globs, chosen) in enumerate(
        [
            (["--exclude", "model.*"], {head, moment}),
            (["--exclude", "*.pt"], {model, head}),
            (["--include", "optimizer.pt"], {moment}),
            (["--include", "model*:h*"], {head}),
        ]
    ):
        assert changed("s-2", *globs) == chosen
        files = report(mount, "show", "s-1", *globs)["files"]
        assert {f"{f['file']}:{t['name']}" for f in files for t in f["tensors"]} == chosen
        run(mount, "merge", "s-1", "s-2", *globs, "--into", f"m{i}")
        run(mount, "apply", "s-1", plain / "all", *globs, "--into", f"a{i}")
        assert changed(f"m{i}") == changed(f"a{i}") == chosen
    typo = run(mount, "merge", "s-1", "s-2", "--exclude", "hed", "--into", "x")
    assert "'hed' matches no" in typo.stderr


def test_latest_prefers_what_a_trainer_saved(mount):
    def latest(folder="."):
        return Path(report(mount, "latest", folder)["path"]).name

    for step in (1, 2):
        torch.save({"w": torch.full((200,), float(step))}, mount.path / f"s-{step}.pt")
    run(mount, "sparsify", "s-1.pt", "s-2.pt", "--density", "50%", "--into", "s-3.pt")
    run(mount, "merge", "s-2.pt", "s-3.pt", "--into", "last.pt")
    run(mount, "snapshot", "s-1.pt", "s-4.pt")
    run(mount, "snapshot", "s-1.pt", "keep/best.pt")
    assert (latest(), latest("keep")) == ("s-2.pt", "best.pt")
    lossy = {tag["name"] for tag in report(mount, "log")["tags"] if tag["lossy"]}
    assert lossy == {"s-3.pt", "last.pt"}
    torch.save({"w": torch.ones(200)}, mount.path / "last.pt")
    assert latest() == "last.pt"

    mount.sync()
    with mount.unmounted():
        for pack in (mount.store / "packs").iterdir():
            pack.unlink()
    run(mount, "verify", status=1)
    passed_over = report(mount, "latest", status=3)["passed_over"]
    assert any("damaged" in tag["reason"] for tag in passed_over)


def test_sparsify_leaves_optimizer_state_alone_unless_asked(mount):
    for name, value in (("base.pt", 0.0), ("target.pt", 1.0)):
        state = {"state": {0: {"sum": torch.full((4,), 9 * value)}}}
        torch.save({"model": {"w": torch.full((4,), value)}, "adagrad": state}, mount.path / name)
    for new, choice, moved in (("a", [], 0), ("b", ["--include=*"], 9)):
        run(mount, "sparsify", "base.pt", "target.pt", "--density=1", "--into", new, *choice)
        result = torch.load(mount.path / new)
        assert result["model"]["w"].tolist() == [1] * 4
        assert result["adagrad"]["state"][0]["sum"].tolist() == [moved] * 4
