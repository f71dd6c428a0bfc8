"""Usage: pack_wheel.py TOOLCHAIN PROGRAM FOLDER

Packs the program, the libraries that it loads from the toolchain, their licences and the Python
package into a wheel in FOLDER. Checks that with auditwheel, and prints its path.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
GLIBC = (2, 28)
TAG = f"py3-none-manylinux_{GLIBC[0]}_{GLIBC[1]}_x86_64"
LOADED_ON_USE = "libcurl.so.4"
# Packages whose code is compiled into the program.
BUILT_IN = ("cli11", "eigen", "libhwy", "nlohmann_json", "spdlog", "libstdcxx", "libgcc")
GLIBC_LIBRARIES = {"libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libutil"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def libraries_of(program: Path, toolchain: Path) -> dict[str, Path]:
    """All but glibc's, by the names that they are asked for under."""
    found = {LOADED_ON_USE: toolchain / "lib" / LOADED_ON_USE}
    waiting = [program, *found.values()]
    while waiting:
        for name in output_of("patchelf", "--print-needed", waiting.pop()).split():
            is_glibc = name.partition(".")[0] in GLIBC_LIBRARIES or name.startswith("ld-linux")
            if not is_glibc and name not in found:
                found[name] = toolchain / "lib" / name
                waiting.append(found[name])
    return found


def copy_binary(source: Path, target: Path, search_path: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    output_of("x86_64-conda-linux-gnu-strip", "--strip-unneeded", "-o", target, source)
    target.chmod(0o755)
    output_of("patchelf", "--force-rpath", "--set-rpath", search_path, target)


def packages_behind(libraries: list[Path], toolchain: Path) -> list[dict[str, Any]]:
    records = [json.loads(path.read_bytes()) for path in toolchain.glob("conda-meta/*.json")]
    owners = {file: record["name"] for record in records for file in record["files"]}
    files = (library.resolve().relative_to(toolchain.resolve()) for library in libraries)
    names = {*BUILT_IN, *(owners[str(file)] for file in files)}
    return sorted((one for one in records if one["name"] in names), key=lambda one: one["name"])


def copy_licences(libraries: list[Path], toolchain: Path, folder: Path) -> None:
    lines = [
        "This wheel holds these packages of conda-forge. Their licences are beside this file.",
        "",
    ]
    for package in packages_behind(libraries, toolchain):
        info = Path(package["link"]["source"]) / "info"
        if not info.is_dir():
            sys.exit(f"conda's cache no longer has {info}; remove {toolchain}, and run this again")
        # GCC's libraries install their licences. SQLite is in the public domain, and has none.
        installed = [toolchain / file for file in package["files"] if "share/licenses/" in file]
        if (info / "licenses").is_dir():
            shutil.copytree(info / "licenses", folder / package["name"])
        elif not installed and package["name"] != "libsqlite":
            sys.exit(f"{package['name']} comes with no licence")
        for file in installed:
            (folder / package["name"]).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / package["name"])
        home = json.loads((info / "about.json").read_bytes()).get("home", "")
        lines.append(
            f"{package['name']} {package['version']}: {package['license']}; source: {home}"
        )
    (folder / "THIRD-PARTY.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_metadata(folder: Path, version: str) -> None:
    licences = sorted(path for path in (folder / "licenses").rglob("*") if path.is_file())
    fields = [
        "Metadata-Version: 2.4",
        "Name: ckptfs",
        f"Version: {version}",
        "Summary: A filesystem that stores ML checkpoints as exact deltas of each other",
        "Requires-Python: >=3.9",
        "Classifier: Operating System :: POSIX :: Linux",
        "Classifier: Typing :: Typed",
        *(f"License-File: {path.relative_to(folder / 'licenses')}" for path in licences),
        "Description-Content-Type: text/markdown",
    ]
    texts = {
        "METADATA": "\n".join([*fields, "", (ROOT / "README.md").read_text(encoding="utf-8")]),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: ckptfs\nRoot-Is-Purelib: false\nTag: {TAG}\n",
        "entry_points.txt": "[console_scripts]\nckptfs = ckptfs.__main__:main\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def audit(wheel: Path) -> None:
    report = " ".join(output_of("auditwheel", "show", wheel).split())
    tag = report.partition('is consistent with the following platform tag: "')[2].partition('"')[0]
    if not tag.startswith("manylinux_") or tuple(map(int, tag.split("_")[1:3])) > GLIBC:
        wheel.unlink()
        sys.exit(f"the wheel is not {TAG}: {report}")
    print(f"auditwheel finds it to be {tag}", file=sys.stderr)


def main() -> None:
    toolchain, program, out = map(Path, sys.argv[1:])
    version = output_of(program, "--version").split()[-1]
    libraries = libraries_of(program, toolchain)
    with tempfile.TemporaryDirectory() as scratch:
        package, info = Path(scratch, "ckptfs"), Path(scratch, f"ckptfs-{version}.dist-info")
        shutil.copytree(
            ROOT / "src/python/ckptfs", package, ignore=shutil.ignore_patterns("__pycache__")
        )
        copy_binary(program, package / "bin/ckptfs", "$ORIGIN/../lib")
        for name, path in libraries.items():
            copy_binary(path, package / "lib" / name, "$ORIGIN")
        copy_licences(list(libraries.values()), toolchain, info / "licenses")
        write_metadata(info, version)
        out.mkdir(parents=True, exist_ok=True)
        output_of("wheel", "pack", "--dest-dir", out, scratch)
    wheel = out / f"ckptfs-{version}-{TAG}.whl"
    audit(wheel)
    print(wheel)


if __name__ == "__main__":
    main()
