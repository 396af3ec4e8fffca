"""The data directory: one writer at a time, and a little space held back for a full disk."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dra_store.errors import InvalidInputError, PreconditionError

BALLAST_FILE = "ballast"
BALLAST_BYTES = 2 << 20


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Creates the directory if need be. The kernel drops the lock when its holder dies."""
    if directory.exists() and not directory.is_dir():
        raise InvalidInputError(f"{directory} is a file. Writing needs a data directory.", file=directory)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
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
    if not ballast.exists() and shutil.disk_usage(directory).free > 2 * BALLAST_BYTES:
        with suppress(OSError), ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, BALLAST_BYTES)


def release_ballast_if_full(directory: Path) -> None:
    """SQLite needs room even to open a log, and to delete from it."""
    if shutil.disk_usage(directory).free < BALLAST_BYTES // 2:
        (directory / BALLAST_FILE).unlink(missing_ok=True)
