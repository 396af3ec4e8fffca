"""`head.json`: how far the log had got, kept outside SQLite.

One flipped bit in the WAL makes SQLite drop every later commit without a word. Only a note kept
elsewhere can show that the log used to be longer.
"""

import zlib
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from dra_store.errors import UnavailableError
from dra_store.files import write_atomically
from dra_store.model.value import Value

HEARTBEAT_FILE = "head.json"
HEARTBEAT_INTERVAL_S = 3
_PRESUMED_DEAD_AFTER = timedelta(seconds=5 * HEARTBEAT_INTERVAL_S)


class Heartbeat(Value, frozen=True):
    log_id: str
    sequence: int
    checksum: str
    # The last moment at which the node was seen.
    time: datetime
    running: bool = False
    # When each live source was last known to be up to date.
    sources: dict[str, datetime] = {}

    def is_live(self, now: datetime) -> bool:
        return self.running and abs(now - self.time) < _PRESUMED_DEAD_AFTER


class _Checked(msgspec.Struct):
    head: msgspec.Raw
    crc32: int


def encode_heartbeat(heartbeat: Heartbeat) -> bytes:
    head = msgspec.json.encode(heartbeat)
    return msgspec.json.encode(_Checked(msgspec.Raw(head), zlib.crc32(head)))


def decode_heartbeat(content: bytes) -> Heartbeat | None:
    """None if it is damaged: the log is whole without it."""
    try:
        checked = msgspec.json.decode(content, type=_Checked)
        return msgspec.json.decode(checked.head, type=Heartbeat) if zlib.crc32(checked.head) == checked.crc32 else None
    except ValueError:
        return None


def read_heartbeat(directory: Path) -> Heartbeat | None:
    try:
        return decode_heartbeat((directory / HEARTBEAT_FILE).read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UnavailableError(f"cannot read {directory / HEARTBEAT_FILE}: {error.strerror}") from error


def write_heartbeat(directory: Path, heartbeat: Heartbeat) -> None:
    write_atomically(directory / HEARTBEAT_FILE, encode_heartbeat(heartbeat))
