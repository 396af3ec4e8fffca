"""Writing a file so that a crash leaves either the old one or the new one."""

import os
from pathlib import Path


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_into_place(temporary: Path, path: Path) -> None:
    sync_path(temporary)
    temporary.replace(path)
    sync_path(path.parent)


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    temporary = path.with_name(f".{path.name}.new")
    try:
        with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, mode)) as file:
            file.write(content)
        move_into_place(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
