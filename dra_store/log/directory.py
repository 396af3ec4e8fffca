"""The data directory: one writer at a time, and a little space held back for a full disk."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dra_store.errors import InvalidInputError, PreconditionError
from dra_store.files import sync_path

BALLAST_FILE = "ballast"
BALLAST_BYTES = 2 << 20
_ROOM_TO_OPEN_BYTES = 128 << 10


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Creates the directory if need be. The kernel drops the lock when its holder dies."""
    if directory.exists() and not directory.is_dir():
        raise InvalidInputError(f"{directory} is a file. Writing needs a data directory.", file=directory)
    missing = [each for each in (directory, *directory.absolute().parents) if not each.exists()]
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for each in missing:
        sync_path(each.parent)  # Or a power cut could take the directory, with every write in it.
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PreconditionError(
                f"another dra-store is writing to {directory}. Stop it, or use another directory."
            ) from None
        yield
    finally:
        os.close(descriptor)


def keep_ballast(directory: Path) -> None:
    """Sets the space aside, unless that would take the last of it."""
    ballast = directory / BALLAST_FILE
    with suppress(OSError):
        if _size(ballast) < BALLAST_BYTES and shutil.disk_usage(directory).free > 2 * BALLAST_BYTES:
            with ballast.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, BALLAST_BYTES)


def is_nearly_full(directory: Path) -> bool:
    return shutil.disk_usage(directory).free < BALLAST_BYTES // 2


def release_ballast_if_full(directory: Path, size_bytes: int = _ROOM_TO_OPEN_BYTES) -> None:
    """SQLite needs room even to open a log. Only that much is given up, since the next writes will take it."""
    ballast = directory / BALLAST_FILE
    with suppress(OSError):
        if shutil.disk_usage(directory).free < size_bytes:
            os.truncate(ballast, max(0, _size(ballast) - size_bytes))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
