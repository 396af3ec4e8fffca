"""Builds a `dra-store` that runs on any Linux of this architecture with nothing but /bin/sh.

    python ops/standalone/build.py DIRECTORY

It is made of the Python that runs this script and the dra-store installed there, with every shared
library they load. That includes the C library and its loader, so the host's can be older, or musl.

    DIRECTORY/dra-store    the command
    DIRECTORY/install      copies the command and its runtime to another directory
    DIRECTORY/runtime-ID/  the rest; ID is a digest of its contents
"""

import argparse
import compileall
import hashlib
import importlib.util
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

STDLIB = Path(sysconfig.get_path("stdlib"))
UNUSED_STDLIB = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "dist-packages", "sitecustomize.py", "config-*", "test", "_test*", "xx*"),
    *("ensurepip", "idlelib", "lib2to3", "pydoc_data", "tkinter", "_tkinter*", "turtledemo", "venv"),
    *("_curses*", "_dbm*", "_gdbm*", "nis.*", "readline.*"),
)
# With -I, Python ignores the host's PYTHON* variables and its users' packages.
LAUNCHER = """\
#!/bin/sh
self=$0
[ -L "$self" ] && self=$(readlink -f "$self")
case $self in */*) ;; *) self=./$self ;; esac
runtime=${{self%/*}}/{runtime}
unset LD_PRELOAD
exec "$runtime/lib/{loader}" --inhibit-cache --library-path "$runtime/lib" \\
    "$runtime/bin/python3" -I -S -B -X utf8 "$runtime/bin/{script}" "$@"
"""
MAIN = """\
from dra_store.cli.main import main

main()
"""


def dependencies(name: str) -> list[metadata.Distribution]:
    """Everything that the distribution needs, directly or not, without its own extras."""
    seen: set[tuple[str, str]] = set()
    waiting = [(name, "")]
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        for requirement in map(Requirement, metadata.requires(wanted[0]) or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": wanted[1]}):
                waiting += [(requirement.name, extra) for extra in ("", *requirement.extras)]
    return [metadata.distribution(each) for each in sorted({each for each, _ in seen})]


def copy_packages(library: Path) -> None:
    for distribution in dependencies("dra-store"):
        for file in distribution.files or ():
            if ".." not in file.parts and file.suffix not in (".pyc", ".pth", ".c", ".pyx"):
                (library / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), library / file)
    # An editable install does not list the package's own files.
    spec = importlib.util.find_spec("dra_store")
    assert spec is not None
    assert spec.origin is not None
    shutil.copytree(
        Path(spec.origin).parent,
        library / "dra_store",
        ignore=shutil.ignore_patterns("__pycache__"),
        dirs_exist_ok=True,
    )


def copy_shared_libraries(runtime: Path, library: Path) -> str:
    """Returns the loader's name."""
    # Python's own binaries are asked where they came from, since they may find libraries by relative paths.
    originals = {copy: STDLIB / copy.relative_to(library) for copy in library.glob("lib-dynload/*.so")}
    binaries = [Path(sys.executable).resolve(), *(originals.get(copy, copy) for copy in library.rglob("*.so"))]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    if missing := sorted(set(re.findall(r"(\S+) => not found", listing))):
        sys.exit(f"cannot build: {', '.join(missing)} not found")
    [loader] = set(re.findall(r"^\t(/\S+) \(0x", listing, re.MULTILINE))
    for library in map(Path, {loader, *re.findall(r"=> (/.+) \(0x", listing)}):
        if not library.resolve().is_relative_to(runtime):
            shutil.copyfile(library, runtime / "lib" / library.name)
    (runtime / "lib" / Path(loader).name).chmod(0o755)
    return Path(loader).name


def digest(directory: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(path for path in directory.rglob("*") if path.is_file()):
        total.update(bytes(path.relative_to(directory)) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()[:16]


def build(directory: Path, *, precompile: bool) -> None:
    runtime = directory / "runtime"
    (runtime / "bin").mkdir(parents=True)
    shutil.copyfile(sys.executable, runtime / "bin/python3")
    shutil.copyfile(Path(__file__).with_name("install.py"), runtime / "bin/install.py")
    (runtime / "bin/dra-store").write_text(MAIN)
    library = runtime / "lib" / STDLIB.name
    shutil.copytree(STDLIB, library, ignore=UNUSED_STDLIB)
    copy_packages(library)  # Beside the standard library: distributions disagree on where else Python looks.
    loader = copy_shared_libraries(runtime, library)
    name = f"runtime-{digest(runtime)}"
    if precompile:
        # Unchecked, since copying changes the sources' times.
        mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        compileall.compile_dir(library, quiet=2, workers=0, invalidation_mode=mode, stripdir=str(runtime))
    runtime.rename(directory / name)
    for command, script in (("dra-store", "dra-store"), ("install", "install.py")):
        (directory / command).write_text(LAUNCHER.format(runtime=name, loader=loader, script=script))
        (directory / command).chmod(0o755)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build a self-contained dra-store.")
    parser.add_argument("directory", type=Path, help="where to build; it must be empty or absent")
    parser.add_argument("--no-precompile", action="store_true", help="build sooner; the command then starts slowly")
    arguments = parser.parse_args()
    if arguments.directory.exists() and any(arguments.directory.iterdir()):
        parser.error(f"{arguments.directory} is not empty")
    build(arguments.directory.resolve(), precompile=not arguments.no_precompile)
