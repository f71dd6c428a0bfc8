"""Usage: tidy.py CLANG_TIDY BUILD_FOLDER SOURCE...

Runs clang-tidy on every unit of a build, and fails if some SOURCE was read by none of them.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

INCLUDED_FILE = re.compile(r"^\.+ (.+)\n", re.M)  # as -H prints them


class Review(NamedTuple):
    clean: bool
    files_read: set[Path]


def review(clang_tidy: str, build: Path, unit: Path) -> Review:
    options = ["--quiet", "--config-file=.clang-tidy", "--extra-arg=-H", f"-p={build}"]
    # Skips the templates that nothing uses, which is a quarter of the time.
    options.append("--extra-arg=-fdelayed-template-parsing")
    options.append("--extra-arg=-Wno-delayed-template-parsing-in-cxx20")
    run = subprocess.run([clang_tidy, *options, unit], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        print(run.stdout + INCLUDED_FILE.sub("", run.stderr), flush=True)
    included = {(build / name).resolve() for name in INCLUDED_FILE.findall(run.stderr)}
    return Review(run.returncode == 0, included | {unit})


def main() -> int:
    clang_tidy, build, sources = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    commands = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    units = sorted({(build / command["file"]).resolve() for command in commands})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        reviews = list(pool.map(lambda unit: review(clang_tidy, build, unit), units))
    read = {file for result in reviews for file in result.files_read}
    unread = [source for source in sources if Path(source).resolve() not in read]
    for source in unread:
        print(f"{source}: not checked, because no Meson target builds or includes it")
    return 1 if unread or not all(result.clean for result in reviews) else 0


if __name__ == "__main__":
    sys.exit(main())
