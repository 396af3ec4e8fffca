"""Reads a log's pages without SQLite, which stops at the first bad one. See https://sqlite.org/fileformat2.html.

Nothing here can be trusted: it is for finding rows, which then have to verify.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

PAGE_BYTES = 4096
_INDEX_LEAF, _TABLE_LEAF = 0x0A, 0x0D
_WAL_HEADER_BYTES, _WAL_SALT_OFFSET = 32, 16
_FRAME_HEADER = struct.Struct(">IIQII")
_FRAME_BYTES = _FRAME_HEADER.size + PAGE_BYTES
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by serial type
_SECTOR_BYTES = 512
_MAX_ROW_BYTES = 1 << 28
_FRAMES_SEARCHED = 64

# `read(offset, size)`, which gives less where the file is short or unreadable.
_Read = Callable[[int, int], bytes]


class Cell(NamedTuple):
    # None in a table without row ids.
    row_id: int | None
    # Text and blobs as bytes, which are short if their pages are lost. Anything else is None.
    columns: list[bytes | None]


class _Frame(NamedTuple):
    offset: int
    page_number: int
    # Not zero on the frame that ends a transaction.
    commit: int
    salt: int
    checksum: tuple[int, int]


@contextmanager
def _reading(path: Path) -> Iterator[tuple[_Read, int]]:
    def read(offset: int, size: int) -> bytes:
        with suppress(OSError):  # A bad sector.
            return os.pread(file.fileno(), size, offset)
        return b""

    try:
        file = path.open("rb", buffering=0)
    except FileNotFoundError:
        yield (lambda offset, size: b""), 0
        return
    with file:
        yield read, os.fstat(file.fileno()).st_size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[at + 8], at + 9


def _payload(page: bytes, at: int, size: int, read_page: Callable[[int], bytes]) -> bytes:
    most = PAGE_BYTES - 35 if page[0] == _TABLE_LEAF else (PAGE_BYTES - 12) * 64 // 255 - 23
    if size <= most:
        return page[at : at + size]
    least = (PAGE_BYTES - 12) * 32 // 255 - 23
    local = least + (size - least) % (PAGE_BYTES - 4)
    local = local if local <= most else least
    payload, following, seen = bytearray(page[at : at + local]), page[at + local : at + local + 4], {0}
    while len(payload) < min(size, _MAX_ROW_BYTES) and (number := int.from_bytes(following)) not in seen:
        seen.add(number)
        overflow = read_page(number)
        following = overflow[:4]
        payload += overflow[4:]
    return bytes(payload[:size])


def _columns(payload: bytes) -> list[bytes | None]:
    header_bytes, at = _varint(payload, 0)
    columns: list[bytes | None] = []
    start = header_bytes
    while at < header_bytes:
        serial_type, at = _varint(payload, at)
        size = (serial_type - 12) // 2 if serial_type >= 12 else _INTEGER_BYTES[serial_type]
        columns.append(payload[start : start + size] if serial_type >= 12 else None)
        start += size
    return columns


def _cells(page: bytes, read_page: Callable[[int], bytes]) -> Iterator[Cell]:
    if not page or page[0] not in (_INDEX_LEAF, _TABLE_LEAF):
        return
    for pointer in range(8, min(8 + 2 * int.from_bytes(page[3:5]), len(page)), 2):
        with suppress(IndexError):
            size, at = _varint(page, int.from_bytes(page[pointer : pointer + 2]))
            row_id, at = _varint(page, at) if page[0] == _TABLE_LEAF else (None, at)
            yield Cell(row_id, _columns(_payload(page, at, size, read_page)))


def _frames(read: _Read, size_bytes: int) -> list[_Frame]:
    frames = []
    for offset in range(_WAL_HEADER_BYTES, size_bytes - _FRAME_BYTES + 1, _FRAME_BYTES):
        with suppress(struct.error):
            number, commit, salt, first, second = _FRAME_HEADER.unpack(read(offset, _FRAME_HEADER.size))
            frames.append(_Frame(offset, number, commit, salt, (first, second)))
    return frames


def _page_of(read: _Read, frame: _Frame) -> bytes:
    return read(frame.offset + _FRAME_HEADER.size, PAGE_BYTES)


def every_cell(path: Path, wal: Path) -> Iterator[Cell]:
    """The rows on every page of the file, then on every committed page of its WAL. Many come more than once.

    Not for a process that has the file open in SQLite: closing it here would drop SQLite's locks.
    """
    with _reading(path) as (read_file, file_bytes), _reading(wal) as (read_wal, wal_bytes):
        newest: dict[int, _Frame] = {}

        def read_page(number: int) -> bytes:
            if number in newest:
                return _page_of(read_wal, newest[number])
            return read_file((number - 1) * PAGE_BYTES, PAGE_BYTES)

        for offset in range(PAGE_BYTES, file_bytes, PAGE_BYTES):
            yield from _cells(read_file(offset, PAGE_BYTES), read_page)
        pending: list[_Frame] = []
        for frame in _frames(read_wal, wal_bytes):
            pending.append(frame)
            if frame.commit:
                committed, pending = [each for each in pending if each.salt == frame.salt], []
                newest.update((each.page_number, each) for each in committed)
                for each in committed:
                    yield from _cells(_page_of(read_wal, each), read_page)


def stated_sequence(body: bytes | None) -> int | None:
    """The sequence number that a record's bytes begin with."""
    digits = body[1:19].partition(b",")[0] if body and body.startswith(b"[") else b""
    return int(digits) if digits.isdigit() else None


def _continues(read: _Read, earlier: _Frame, frame: _Frame) -> bool:
    """Whether the WAL's running checksum goes on from one frame to the next."""
    content = read(frame.offset, 8) + _page_of(read, frame)
    if frame.salt != earlier.salt or len(content) != 8 + PAGE_BYTES:
        return False
    first, second = earlier.checksum
    for even, odd in struct.iter_unpack("=II", content):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return (first, second) == frame.checksum


def _surely_ends_commit(frame: _Frame) -> bool:
    """A header that crosses a sector can be torn, and then has an older frame's mark beside its own checksum."""
    return bool(frame.commit) and frame.offset % _SECTOR_BYTES + _FRAME_HEADER.size <= _SECTOR_BYTES


def surely_committed(wal: Path) -> int:
    """A record that the log must have reached, or zero.

    SQLite takes any bad frame for a torn write, and drops all that follows it. But a transaction that another
    was built on had been synced, so only the last one can be torn.
    """
    with _reading(wal) as (read, size_bytes):
        frames = _frames(read, size_bytes)
        last_by_salt: dict[int, int] = {}
        for index, (earlier, frame) in reversed(list(enumerate(pairwise(frames)))):
            if _surely_ends_commit(earlier) and earlier.salt not in last_by_salt and _continues(read, earlier, frame):
                last_by_salt[earlier.salt] = index
        evidence = [
            (_newest_record(read, frames[number]), number)
            for salt, index in last_by_salt.items()
            for number in range(max(0, index - _FRAMES_SEARCHED), index + 1)
            if frames[number].salt == salt
        ]
        current_salt = int.from_bytes(read(_WAL_SALT_OFFSET, 8))
        for record, number in sorted(evidence, reverse=True):
            # Frames of earlier salts are being written over, so a power cut can leave one with a newer page.
            if frames[number].salt == current_salt or _continues(read, frames[number - 1], frames[number]):
                return record
        return 0


def _newest_record(read: _Read, frame: _Frame) -> int:
    page = _page_of(read, frame)
    if read(frame.offset + 8, 8) != frame.salt.to_bytes(8):
        return 0  # A running store has begun to write over it.
    cells = _cells(page, lambda number: b"")
    return max((row_id for row_id, row in cells if row_id and row[1:] and row_id == stated_sequence(row[1])), default=0)
