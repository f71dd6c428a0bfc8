"""The command line that the trainers share, and their ranks."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path


def parser(description):
    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "action",
        choices=["save", "load"],
        help="save: train, and write each checkpoint to every folder; "
        "load: fail unless every folder restores the same state as the first",
    )
    result.add_argument("folders", type=Path, nargs="+")
    result.add_argument("--scale", type=int, default=1, help="multiplies the model's widths")
    result.add_argument("--ranks", type=int, default=2)
    result.add_argument("--reference", type=Path, help="a folder for the last save, joined")
    return result


def _enter_rank(rank, count, meeting_file, work):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    work(rank, meeting_file)


def run_ranks(count, work):
    """Calls work(rank, meeting_file) in forked processes, which share the slow imports."""
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as scratch:
        running = [
            context.Process(target=_enter_rank, args=(rank, count, f"{scratch}/meet", work))
            for rank in range(count)
        ]
        for process in running:
            process.start()
        try:
            while running:
                ended = wait([process.sentinel for process in running])
                for process in [process for process in running if process.sentinel in ended]:
                    process.join()
                    running.remove(process)
                    if process.exitcode:
                        sys.exit(f"a rank ended with status {process.exitcode}")
        finally:
            for process in running:  # they would wait for the failed rank for ever
                process.kill()
