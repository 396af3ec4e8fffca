"""How far a log has been passed on, noted in its data directory so that retention can wait for a shipper."""

from pathlib import Path

import msgspec

from dra_store.files import write_atomically
from dra_store.log.heartbeat import read_heartbeat

POSITION_FILE = "shipped.json"


class _Position(msgspec.Struct):
    log_id: str
    sequence: int


def read_position(directory: Path, file: str = POSITION_FILE) -> int | None:
    """None if nothing ships from here. Zero if the note is unreadable, or about a log that has been replaced."""
    try:
        position = msgspec.json.decode((directory / file).read_bytes(), type=_Position)
        heartbeat = read_heartbeat(directory)
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        return 0
    return 0 if heartbeat and heartbeat.log_id != position.log_id else position.sequence


def write_position(directory: Path, log_id: str, sequence: int, file: str = POSITION_FILE) -> None:
    # Readable by all, since `ship` may run as another user than the store.
    write_atomically(directory / file, msgspec.json.encode(_Position(log_id, sequence)), mode=0o644)
