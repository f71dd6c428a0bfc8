"""Usage: layers.py SRC

Checks the rules that keep the layers of SRC apart, and prints each line that breaks one.
"""

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Lowest first. A layer may include itself and those on earlier lines.
LAYERS = [
    ["base"],
    ["codec", "formats"],
    ["store"],
    ["vfs"],
    ["checkpoint", "fuse"],
    ["views"],
    ["ops"],
    ["remote"],
    ["daemon", "library"],
    ["cli"],
    ["install"],
]
LEVEL = {layer: level for level, line in enumerate(LAYERS) for layer in line}

PUBLIC_STORE_FOLDERS = ("store", "store/blocks")
HEADERS_FOR_VFS_ONLY = ("store/transaction.h", "store/open_file.h")
SQL_FOLDERS = ("store/tables/", "store/index/")
LOCK_HEADER = "base/mutex.h"

TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
      | (?P<string>R"(?P<mark>\w*)\(.*?\)(?P=mark)"|(?:"(?:\\.|[^"\\\n])*"\s*)+)
      | \b\d[\w.']*
      | '(?:\\.|[^'\\\n])+'""",
    re.S | re.X,
)
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)', re.M)
SQL = re.compile(
    r"\b(SELECT\s|(INSERT|REPLACE)( OR \w+)? INTO\b|UPDATE( OR \w+)? \S+ SET\b|DELETE FROM\b"
    r"|(CREATE|DROP|ALTER)( \w+)? (TABLE|INDEX|TRIGGER|VIEW)\b|PRAGMA\s|WHERE\s|(ORDER|GROUP) BY\b"
    r"|BEGIN (IMMEDIATE|EXCLUSIVE|DEFERRED)\b|SAVEPOINT\s)"
)
# Only at the start of a line, since a nested type is named through the one around it.
TYPE_DEFINITION = re.compile(
    r"^(?:class|struct|enum class|enum)\s+(\w+)\s*(?:final\s*)?(?::(?!:)|\{)", re.M
)
CAST = re.compile(r"\b(?:dynamic|static)_(?:pointer_)?cast\s*<\s*(?:const\s+)?([\w:]+)")
STANDARD_LOCK = re.compile(
    r"\bstd::(\w*mutex|condition_variable\w*|lock_guard|(?:unique|shared|scoped)_lock)\b"
)

Finding = tuple[int, str]  # an offset in the file, and what is wrong there


class Source(NamedTuple):
    path: str  # from SRC
    text: str
    code: str  # as long as the text, with blanks for comments and literals

    @property
    def layer(self) -> str:
        return self.path.split("/")[0]


def read_source(root: Path, file: Path) -> Source:
    text = file.read_text(encoding="utf-8")
    code = TOKEN.sub(lambda token: re.sub(r"[^\n]", " ", token[0]), text)
    return Source(file.relative_to(root).as_posix(), text, code)


def is_private_to_store(path: str) -> bool:
    return path.startswith("store/") and posixpath.dirname(path) not in PUBLIC_STORE_FOLDERS


def check_includes(source: Source) -> Iterator[Finding]:
    if source.layer not in LEVEL:
        yield 0, "this folder is no layer; add it to LAYERS in tools/support/layers.py"
        return
    for include in INCLUDE.finditer(source.text):
        at, header = include.start(), include[2]
        layer = header.split("/")[0]
        if "#" not in source.code[at : include.end()]:
            continue
        if header != posixpath.normpath(header) or layer == "..":
            yield at, f"name {header} by its path from src"
        elif layer == source.layer or layer not in LEVEL:
            continue
        elif LEVEL[layer] >= LEVEL[source.layer]:
            yield at, f"{source.layer} may not include {header}: {layer} is not below it"
        elif is_private_to_store(header):
            yield at, f"{header} is private to the store"
        elif header in HEADERS_FOR_VFS_ONLY and source.layer != "vfs":
            yield at, f"only vfs may include {header}"


def check_sql(source: Source) -> Iterator[Finding]:
    if source.path.startswith(SQL_FOLDERS):
        return
    for token in TOKEN.finditer(source.text):
        if token["string"] and SQL.search(re.sub(r'"\s*"', "", token[0])):
            yield token.start(), f"SQL belongs in {' or '.join(SQL_FOLDERS)}"


def check_casts(source: Source, private_types: set[str]) -> Iterator[Finding]:
    if source.layer == "store":
        return
    for cast in CAST.finditer(source.code):
        name = cast[1].removeprefix("::").removeprefix("ckptfs::").removeprefix("store::")
        if name.split("::")[0] in private_types:
            yield cast.start(), f"a cast to {name}, which is private to the store"


def check_locks(source: Source) -> Iterator[Finding]:
    if source.path != LOCK_HEADER:
        for lock in STANDARD_LOCK.finditer(source.code):
            yield lock.start(), f"use {LOCK_HEADER} instead of {lock[0]}"


def violations(root: Path) -> list[str]:
    files = sorted(file for file in root.rglob("*") if file.suffix in (".cc", ".h"))
    sources = [read_source(root, file) for file in files]
    private_types = {
        name
        for source in sources
        if is_private_to_store(source.path) and source.path.endswith(".h")
        for name in TYPE_DEFINITION.findall(source.code)
    }
    lines = []
    for source in sources:
        findings = [*check_includes(source), *check_sql(source), *check_locks(source)]
        for offset, complaint in sorted([*findings, *check_casts(source, private_types)]):
            line = source.text.count("\n", 0, offset) + 1
            lines.append(f"{root / source.path}:{line}: {complaint}")
    return lines


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        print(__doc__, file=sys.stderr)
        return 2
    lines = violations(Path(sys.argv[1]))
    for line in lines:
        print(line)
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
