"""`latest` on what torch and the copying tools really write, in a mount and in a plain folder."""

import json
import shutil
import subprocess

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from evidence import digests
from mounting import BINARY
from refusals import refusal


@pytest.fixture(params=["mount", "plain"])
def run(request):
    place = request.getfixturevalue(request.param)
    return getattr(place, "path", place)


def latest(folder, *options):
    command = [BINARY, "latest", folder, "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, report["doubt"]) == (0 if report["path"] else 1, None)
    return report["path"] and report["path"].removeprefix(f"{folder}/")


def test_only_the_model_of_a_whole_save_is_printed(run):
    net = torch.nn.Linear(8, 8)
    optimizer = torch.optim.AdamW(net.parameters())
    net(torch.ones(8)).sum().backward()
    optimizer.step()
    assert latest(run) is None
    for step in ("009000", "010000", "020000"):
        before = latest(run)
        for name, state in (("model", net), ("ema_0.9999_", net), ("opt", optimizer)):
            assert before is None or latest(run) == before
            torch.save(state.state_dict(), run / f"{name}{step}.pt")
        torch.save({"step": torch.tensor(int(step))}, run / "latest_train_state.pt")
        torch.save(torch.ones(4, 4), run / "features.pt")
        torch.save({"train_loss": torch.rand(9), "val_acc": torch.rand(9)}, run / "metrics.pt")
        assert latest(run) == f"model{step}.pt"
    (run / "opt020000.pt").write_bytes((run / "opt020000.pt").read_bytes()[:-100])
    assert latest(run) == "model010000.pt"


@pytest.mark.parametrize("name", ["ep{}-ba0-rank{}.pt", "step{}_world_size_3_rank_{}.pt"])
def test_loose_files_of_ranks_count_once_all_are_there(run, name):
    for step in (9, 10, 11):
        for rank in (1, 0, 2):
            assert step == 9 or latest(run) == name.format(step - 1, 0)
            torch.save({"w": torch.ones(3)}, run / name.format(step, rank))
    assert latest(run) == name.format(11, 0)


def test_an_old_index_beside_one_file_is_ignored(run):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    model = AutoModelForCausalLM.from_config(
        LlamaConfig(vocab_size=40, num_hidden_layers=2, **sizes)
    )
    for limit in ("8KB", "1GB"):
        model.save_pretrained(run / "final", max_shard_size=limit)
    assert latest(run) == "final"


@pytest.mark.parametrize(
    "copy", ['cp --sparse=always "$1" "$2"', 'tar -cS -C "${1%/*}" step-20.pt | tar -x -C "$2"']
)
def test_a_sparse_copy_is_whole(mount, plain, copy):
    torch.save({"a": torch.ones(9)}, mount.path / "step-10.pt")
    torch.save({"a": torch.zeros(256, 256), "b": torch.ones(9)}, plain / "dense")
    subprocess.run(["cp", "--sparse=always", plain / "dense", plain / "step-20.pt"], check=True)
    command = ["sh", "-c", copy, "sh", plain / "step-20.pt", mount.path]
    subprocess.run(command, check=True, timeout=60)
    assert latest(mount.path) == "step-20.pt"
    mount.remount()
    assert latest(mount.path) == "step-20.pt"


def test_a_plain_folder_is_only_read_and_can_be_waited_on(plain, tmp_path):
    for epoch in sorted(range(12), key=str):
        torch.save({"w": torch.ones(3)}, plain / f"model_{epoch}.ckpt")
    (plain / "last.ckpt").symlink_to("model_11.ckpt")
    (plain / "loop").symlink_to(plain)
    before = digests(plain)
    assert latest(plain) == "model_11.ckpt"
    assert digests(plain) == before
    assert "does not exist" in refusal("latest", plain / "nowhere")

    command = [BINARY, "latest", plain, "--wait", "model_11.ckpt", "--timeout", "60s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as waiting:
        shutil.copy(plain / "model_11.ckpt", tmp_path / "elsewhere")
        (plain / "model_12.ckpt").symlink_to(tmp_path / "elsewhere")
        assert waiting.communicate(timeout=90)[0] == f"{plain}/model_12.ckpt\n"


def test_import_copies_what_links_into_a_cache_lead_to(mount, plain):
    snapshot = plain / "snapshots/abc"
    snapshot.mkdir(parents=True)
    torch.save({"w": torch.ones(3)}, plain / "blob")
    (snapshot / "model.pt").symlink_to("../../blob")
    (snapshot / "alias.pt").symlink_to("model.pt")
    mount.run("import", snapshot, mount.path / "base")
    assert not (mount.path / "base/model.pt").is_symlink()
    assert (mount.path / "base/alias.pt").is_symlink()
    assert (mount.path / "base/alias.pt").read_bytes() == (plain / "blob").read_bytes()
    (plain / "run").mkdir()
    (plain / "run/checkpoint-1").symlink_to(snapshot)
    mount.run("import", plain / "run", mount.path / "run")
    assert not (mount.path / "run/checkpoint-1").is_symlink()
    assert latest(mount.path / "run") == "checkpoint-1"
    (plain / "blob").unlink()
    assert "which is missing" in refusal("import", snapshot, mount.path / "other")
