"""The `ckptfs` command of the wheel, which becomes the program itself."""

import os
import signal
import sys
from pathlib import Path

from ckptfs._command import PROGRAM


def main() -> None:
    # Python ignores these, and so would the program and the jobs that it runs.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Under the name mount.ckptfs, it is mount(8)'s helper.
    name = Path(sys.argv[0]).name
    os.execv(PROGRAM, [name if name.endswith("ckptfs") else "ckptfs", *sys.argv[1:]])


if __name__ == "__main__":
    main()
