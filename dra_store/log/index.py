"""The index from subjects to sequence numbers.

It is cut into segments, each checksummed and covering a stated stretch of records. A stretch without a
sound segment is indexed afresh from its records, so a damaged index makes a search slower but never wrong.
"""

import zlib
from collections.abc import Iterable

import msgspec

from dra_store.core.events import Record
from dra_store.core.subjects import subjects
from dra_store.log.codec import StoredSegment, chain

# Raise it when `subjects` changes: older segments then fail their checksum, and are passed over.
INDEX_VERSION = 1

INSERT_SEGMENT = "INSERT OR REPLACE INTO segments (first, last, body, checksum) VALUES (?, ?, ?, ?)"

Postings = dict[str, list[int]]

_decode_postings = msgspec.json.Decoder(Postings).decode


def add_postings(postings: Postings, records: Iterable[Record]) -> None:
    for record in records:
        for key in subjects(record.event):
            postings.setdefault(key, []).append(record.sequence)


def postings_of(records: Iterable[Record]) -> Postings:
    postings: Postings = {}
    add_postings(postings, records)
    return postings


def _checksum(log_id: str, first: int, last: int, body: bytes) -> bytes:
    return chain(f"{log_id} {INDEX_VERSION} {first} {last} ".encode(), body)


def encode_segment(log_id: str, first: int, last: int, postings: Postings) -> StoredSegment:
    body = zlib.compress(msgspec.json.encode(postings), 1)
    return StoredSegment(first, last, body, _checksum(log_id, first, last, body))


def decode_segment(log_id: str, segment: StoredSegment) -> Postings | None:
    if _checksum(log_id, segment.first, segment.last, segment.body) != segment.checksum:
        return None
    return _decode_postings(zlib.decompress(segment.body))
