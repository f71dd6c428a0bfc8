"""Two ranks on two stores are rotated, killed in mid-save, and resumed on two fresh stores."""

import multiprocessing
import os
import shutil
import signal
import subprocess
from multiprocessing.connection import wait
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from transformers import Trainer, TrainerCallback, TrainingArguments

from evidence import names_in
from mounting import BINARY
from sites import wait_until
from tensors import assert_same_bits
from test_hugging_face import new_model
from torch_model import join_group
from train_dcp import Run, flattened

# Saves are at every second step, and the last two are kept.
UPLOADED_STEP, FATAL_STEP, LAST_STEP = 4, 8, 12
JOB_SECONDS = 240


def after_save(folder, step):
    """These jobs outrun any upload. This makes sure that rotation also meets uploaded tags."""
    if step == UPLOADED_STEP and os.path.ismount(folder.parent):
        subprocess.run([BINARY, "sync", folder, "--uploads"], check=True)


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def dcp_job(folder, resume, is_doomed):
    """Rank 0 renames each finished save, and rotates."""
    run = Run(SimpleNamespace(ranks=2, scale=3), seed=1 if resume else 0)
    if resume:
        run.restore(resume)
    while run.step < LAST_STEP:
        run.train_step()
        run.train_step()
        draft = folder / f"checkpoint-{run.step}.tmp"
        writer = dcp.FileSystemWriter(draft)
        if is_doomed and run.step == FATAL_STEP:
            writer.finish = die  # with both shards written, and no .metadata
        dcp.save(run.state(), storage_writer=writer)
        if dist.get_rank() == 0:
            draft.rename(draft.with_suffix(""))
            if run.step > 4:
                shutil.rmtree(folder / f"checkpoint-{run.step - 4}")
        after_save(folder, run.step)
        dist.barrier()


def dcp_state(tag, scratch):
    dcp_to_torch_save(tag, scratch / "joined.pt")
    return flattened(torch.load(scratch / "joined.pt"))


def trainer_job(folder, resume, is_doomed):
    """Rank 1 saves only its random state, which dropout makes matter."""
    save = torch.save

    def save_half_and_die(state, path, **options):
        save(state, path, **options)
        if str(path).endswith(f"checkpoint-{FATAL_STEP}/optimizer.pt"):
            os.truncate(path, Path(path).stat().st_size // 2)
            die()

    class AfterSave(TrainerCallback):
        def on_save(self, _arguments, state, _control, **_):
            after_save(folder, state.global_step)

    if is_doomed:
        torch.save = save_half_and_die
    # Trainer loads the optimizer of several ranks to "cpu:0", which PyTorch does not know.
    torch.serialization.register_package(
        0, lambda _: None, lambda storage, place: storage if place == "cpu:0" else None
    )
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=LAST_STEP,
        save_steps=2,
        save_total_limit=2,
        per_device_train_batch_size=2,
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
        report_to=[],
    )
    assert arguments.world_size == 2
    texts = torch.randint(211, (64, 16), generator=torch.Generator().manual_seed(0))
    examples = [{"input_ids": text, "labels": text} for text in texts]
    model = new_model(seed=1 if resume else 0)
    trainer = Trainer(model, arguments, train_dataset=examples, callbacks=[AfterSave()])
    trainer.train(resume_from_checkpoint=resume)


def trainer_state(tag, _scratch):
    state = load_file(tag / "model.safetensors") | flattened(torch.load(tag / "optimizer.pt"))
    for rank in (0, 1):
        state[f"rng.{rank}"] = torch.load(tag / f"rng_state_{rank}.pth", weights_only=False)["cpu"]
    return state


def enter_rank(rank, meeting_file, job, *arguments):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    join_group(rank, 2, meeting_file)
    job(*arguments)
    dist.barrier()
    dist.destroy_process_group()


def run_job(job, meeting_file, folders, resumes=(None, None), is_doomed=False):
    context = multiprocessing.get_context("forkserver")  # the jobs share the slow imports
    context.set_forkserver_preload(["transformers.trainer", "torch.distributed.fsdp"])
    ranks = [
        context.Process(target=enter_rank, args=(rank, meeting_file, job, *own, is_doomed))
        for rank, own in enumerate(zip(folders, resumes, strict=True))
    ]
    try:
        for process in ranks:
            process.start()
        wait([process.sentinel for process in ranks], JOB_SECONDS)
        for process in ranks:
            process.join(30)
        assert ranks[0].exitcode == (-signal.SIGKILL if is_doomed else 0)
        assert is_doomed or ranks[1].exitcode == 0
    finally:
        for process in ranks:
            process.kill()


@pytest.mark.parametrize(
    ("job", "state_in"),
    [(dcp_job, dcp_state), (trainer_job, trainer_state)],
    ids=["dcp", "trainer"],
)
def test_a_job_outlives_both_its_nodes(cluster, plain, tmp_path, job, state_in):
    run_job(job, tmp_path / "unbroken", [plain / "run"] * 2)

    with cluster.writer("a") as a, cluster.writer("b") as b, cluster.reader() as watcher:
        run_job(job, tmp_path / "killed", [a.path / "run", b.path / "run"], is_doomed=True)
        wait_until(
            lambda: not (a.status()["remote"]["unpushed"] or b.status()["remote"]["unpushed"])
        )
        a.kill()
        b.kill()
        wait_until(lambda: any(watcher.path.glob(f"run/checkpoint-{FATAL_STEP}*")))
        wait_until(lambda: not (watcher.path / "run/checkpoint-2").exists())

    with cluster.writer("c") as c, cluster.writer("d") as d:
        folders = [c.path / "run", d.path / "run"]
        resumes = [c.run("latest", folder).strip() for folder in folders]
        assert resumes == [f"{folder}/checkpoint-{FATAL_STEP - 2}" for folder in folders]
        run_job(job, tmp_path / "resumed", folders, resumes)

    with cluster.reader() as reader:
        assert names_in(reader.path / "run") == names_in(plain / "run")
        tag, expected = (top / f"run/checkpoint-{LAST_STEP}" for top in (reader.path, plain))
        assert reader.run("latest", tag.parent) == f"{tag}\n"
        assert names_in(tag) == names_in(expected)
        assert_same_bits(state_in(tag, tmp_path), state_in(expected, tmp_path))
