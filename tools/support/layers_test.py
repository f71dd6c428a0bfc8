"""Checks that layers.py fails on each kind of violation, and passes what only looks like one."""

import subprocess
import sys
import tempfile
from pathlib import Path

# A file, its second line, and a part of the complaint or None.
CASES = [
    ("store/a.cc", '#include "vfs/tree.h"', "vfs is not below it"),
    ("daemon/a.h", "#include <cli/command.h>", "cli is not below it"),
    ("codec/a.cc", '#include "formats/layout.h"', "formats is not below it"),
    ("fuse/a.cc", '#include "checkpoint/tag.h"', "checkpoint is not below it"),
    ("base/a.cc", '#include "../cli/command.h"', "by its path from src"),
    ("extra/a.cc", "", "no layer"),
    ("ops/a.cc", '#include "store/contents/content.h"', "private to the store"),
    ("ops/a.cc", '#include "store/transaction.h"', "only vfs"),
    ("fuse/a.cc", '#include "store/open_file.h"', "only vfs"),
    ("store/a.cc", 'run("SELECT id FROM contents");', "SQL belongs"),
    ("remote/a.cc", 'run("DELETE "\n "FROM ledger");', "SQL belongs"),
    ("ops/a.cc", "run(1'000, '\"', R\"(UPDATE names SET a = 1)\");", "SQL belongs"),
    ("ops/a.cc", "dynamic_cast<const Content*>(view);", "a cast to Content"),
    ("vfs/a.cc", "static_cast<ckptfs::Content&>(view);", "a cast to Content"),
    ("vfs/a.cc", "std::dynamic_pointer_cast<Content>(view);", "a cast to Content"),
    ("base/a.h", "std::mutex mutex_;", "instead of std::mutex"),
    ("vfs/a.h", "std::shared_mutex mutex_;", "instead of std::shared_mutex"),
    ("cli/a.h", "std::condition_variable_any done_;", "instead of std::condition_variable"),
    ("ops/a.cc", "const std::scoped_lock lock(a, b);", "instead of std::scoped_lock"),
    ("ops/a.cc", '#include "store/store.h"\n#include "store/blocks/block.h"', None),
    ("vfs/a.cc", '#include "store/transaction.h"', None),
    ("store/a.cc", '#include "store/contents/content.h"\nstatic_cast<Content&>(view);', None),
    ("store/tables/a.cc", 'run("SELECT id FROM contents");', None),
    ("cli/a.cc", 'help("UPDATE is a file");  // SELECT with a std::mutex', None),
    ("ops/a.cc", "static_cast<const FileView&>(view);", None),
    ("base/mutex.h", "std::mutex native_;", None),
]


def passes(path: str, text: str, complaint: str | None) -> bool:
    private_header = "class FileView;\nclass Content final : public FileView {};"
    with tempfile.TemporaryDirectory() as root:
        for name, body in {"store/contents/content.h": private_header, path: text}.items():
            file = Path(root, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"// A first line.\n{body}\n", encoding="utf-8")
        command = [sys.executable, str(Path(__file__).with_name("layers.py")), root]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    if complaint is None:
        return run.returncode == 0 and not run.stdout
    place = f"{path}:{2 if text else 1}: "
    return run.returncode == 1 and place in run.stdout and complaint in run.stdout


def main() -> int:
    failed = [case for case in CASES if not passes(*case)]
    for case in failed:
        print(f"layers.py misjudges {case}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
