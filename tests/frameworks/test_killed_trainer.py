"""A real Trainer, killed in mid-save and resumed through `ckptfs latest`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tensors import assert_same_bits
from test_hugging_face import new_model, train


def train_until_killed(folder):
    """Dies with half of checkpoint-4's optimizer written."""
    save = torch.save

    def save_half_and_die(state, path, **options):
        save(state, path, **options)
        if str(path).endswith("checkpoint-4/optimizer.pt"):
            whole = Path(path).read_bytes()
            with Path(path).open("wb", buffering=0) as file:
                file.write(whole[: len(whole) // 2])
                os.kill(os.getpid(), signal.SIGKILL)

    torch.save = save_half_and_die
    train(new_model(), folder, steps=6)


@pytest.mark.parametrize(
    "mount", [[], ["--no-passthrough"]], indirect=True, ids=["default", "daemon"]
)
def test_a_killed_trainer_resumes_from_the_last_whole_save(mount, plain, monkeypatch):
    run = mount.path / "run"
    run.mkdir()
    with pytest.raises(subprocess.CalledProcessError) as nothing_yet:
        mount.run("latest", run)
    assert (nothing_yet.value.returncode, nothing_yet.value.output) == (1, "")

    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    child = [sys.executable, __file__, run]
    assert subprocess.run(child, env=environment, timeout=240, check=False).returncode == -9
    report = json.loads(mount.run("latest", run, "--json"))
    assert report["path"] == str(run / "checkpoint-2")
    [passed_over] = report["passed_over"]
    assert passed_over["path"] == str(run / "checkpoint-4")
    assert "optimizer.pt" in passed_over["reason"]

    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(mount.path)
        start = mount.run("latest", "run").removesuffix("\n")
    resumed = train(new_model(seed=1), run, steps=6, resume=start)
    assert_same_bits(resumed, train(new_model(), plain, steps=6))
    assert mount.run("latest", run) == f"{run}/checkpoint-6\n"

    # As if there were two ranks, and the second had not caught up.
    tag = run / "checkpoint-6"
    arguments = torch.load(tag / "training_args.bin", weights_only=False)
    monkeypatch.setattr(arguments.distributed_state, "num_processes", 2)
    torch.save(arguments, tag / "training_args.bin")
    (tag / "rng_state.pth").rename(tag / "rng_state_0.pth")
    assert mount.run("latest", run) == f"{run}/checkpoint-4\n"
    shutil.copy(tag / "rng_state_0.pth", tag / "rng_state_1.pth")
    assert mount.run("latest", run) == f"{tag}\n"


if __name__ == "__main__":
    train_until_killed(sys.argv[1])
