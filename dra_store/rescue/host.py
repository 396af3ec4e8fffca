"""Kubelet's directory: what is in it, whether a kubelet runs on it, and replacing one of its files."""

import os
import socket
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from dra_store.errors import InvalidInputError, PreconditionError
from dra_store.files import write_atomically
from dra_store.kubelet.checkpoint import (
    ACTUATED_FILE,
    ALLOCATED_FILE,
    DRA_FILE,
    POD_STATUS_FILE,
    Checkpoint,
    CheckpointError,
)
from dra_store.kubelet.read import read_checkpoint

# Kubelet listens here only once it has loaded its files, so one that crashes on them never does.
KUBELET_SOCKET = "pod-resources/kubelet.sock"
KUBELET_FILE_MODE = 0o600

# `incomplete`: sound, but without entries of pods that still run.
Condition = Literal["sound", "missing", "damaged", "other_release", "incomplete"]


class Found(NamedTuple):
    condition: Condition
    detail: str = ""
    # The contents, if they can be believed, whether or not kubelet would load them.
    checkpoint: Checkpoint | None = None
    modified_ns: int = 0


class KubeletDirectory(NamedTuple):
    path: Path
    files: dict[str, Found]
    # The pods that kubelet keeps a directory for. None without `pods/`, as in a copy of the files alone.
    pod_uids: frozenset[str] | None


def _find(path: Path) -> Found:
    if not os.path.lexists(path):
        return Found("missing")
    try:
        checkpoint = read_checkpoint(path)
    except CheckpointError as error:
        return Found(error.problem, error.cause)
    refusal = checkpoint.kubelet_would_refuse
    return Found("damaged" if refusal else "sound", refusal, checkpoint, path.stat().st_mtime_ns)


def read_directory(path: Path) -> KubeletDirectory:
    if not path.is_dir():
        raise InvalidInputError(f"{path} is not a directory. Kubelet's is usually /var/lib/kubelet.", file=path)
    if not os.access(path, os.R_OK | os.X_OK):
        raise InvalidInputError(f"cannot read {path}. Run this as root.", file=path)
    files = {name: _find(path / name) for name in (DRA_FILE, POD_STATUS_FILE, ALLOCATED_FILE, ACTUATED_FILE)}
    pods = path / "pods"
    return KubeletDirectory(path, files, frozenset(each.name for each in pods.iterdir()) if pods.is_dir() else None)


def kubelet_is_running(directory: Path) -> bool:
    try:
        # Through a descriptor, since the path of a socket may be longer than an address can hold.
        descriptor = os.open(directory / KUBELET_SOCKET, os.O_PATH)
    except FileNotFoundError:
        return False
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(f"/proc/self/fd/{descriptor}")
    except ConnectionRefusedError:
        return False  # A killed kubelet leaves its socket behind.
    except BlockingIOError:
        pass  # It listens, and is too busy to accept.
    except OSError as error:
        raise PreconditionError(
            f"cannot tell whether kubelet runs: {directory / KUBELET_SOCKET}: {error.strerror}."
        ) from None
    finally:
        os.close(descriptor)
    return True


def replace_file(path: Path, content: bytes) -> Path | None:
    """Returns where the old file was kept. Its name is never vacant, which kubelet would take for no state."""
    kept = None
    if os.path.lexists(path):
        kept = path.with_name(f"{path.name}.before-rescue-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
        os.link(path, kept, follow_symlinks=False)
    try:
        write_atomically(path, content, KUBELET_FILE_MODE)
    except OSError as error:
        if kept and os.path.samestat(kept.lstat(), path.lstat()):
            kept.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error
    return kept
