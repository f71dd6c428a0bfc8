import subprocess

from mounting import BINARY


def refusal(*arguments):
    """The message of a ckptfs command, which must fail with status 1."""
    done = subprocess.run(
        [BINARY, *arguments], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr
