"""Finding the record that a moment means, on a clock that may have stepped.

Steps cut the log into eras, within each of which time never decreases. Every record names the first of
its era, so the eras can be walked back from the head:

    sequence  1     2     3   | 4     5    | 6     7
    time      10:00 10:05 10:09 | 23:50 23:51 | 10:12 10:20      the clock jumped ahead, then was corrected

10:07 means record 2 and 23:50 record 4, since their eras cover those times. No era covers 10:10, which
means record 3: the end of the era that stopped last before it. Where eras overlap, the newest wins.
"""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from dra_store.core.events import ClockStepped
from dra_store.errors import InvalidInputError
from dra_store.log.chain import Chain
from dra_store.model.times import format_time, parse_age, parse_time

# A sequence number, a time, or None for the head.
At = int | datetime | None

_MAX_SEQUENCE_DIGITS = 18


class Era(NamedTuple):
    first: int
    last: int
    start: datetime
    end: datetime


def parse_at(text: str, now: datetime) -> int | datetime:
    text = text.strip()
    if text.isascii() and text.isdigit() and len(text) <= _MAX_SEQUENCE_DIGITS:
        return int(text)
    try:
        return parse_time(text) if "-" in text[1:] else now - parse_age(text)
    except ValueError as error:
        raise InvalidInputError(
            f"{error}. A moment is a sequence number, an RFC 3339 time or an age such as 10m."
        ) from None


def eras(chain: Chain, now: datetime | None = None) -> Iterator[Era]:
    """Newest first. `now` extends the newest to the present."""
    last, end = chain.extent.head, now
    while last >= chain.extent.horizon:
        newest = chain.record(last)
        oldest = chain.earliest(newest.clock_since)
        yield Era(oldest.sequence, last, oldest.time, max(newest.time, end or newest.time))
        last, end = (
            oldest.sequence - 1,
            oldest.event.expected if isinstance(oldest.event, ClockStepped) else None,
        )


def last_record_by(chain: Chain, era: Era, time: datetime) -> int:
    sequences = range(era.first, era.last + 1)
    return era.first - 1 + bisect_right(sequences, time, key=lambda sequence: chain.record(sequence).time)


def sequence_at(chain: Chain, time: datetime, now: datetime | None = None) -> int:
    """The last record at or before `time`. All of a transaction's records share one time."""
    ended: list[Era] = []
    for era in eras(chain, now):
        if era.start <= time <= era.end:
            return last_record_by(chain, era, time)
        if era.end < time:
            ended.append(era)
    if not ended:
        raise chain.before_horizon(format_time(time))
    if ended[0].last == chain.extent.head:
        return chain.extent.head
    return max(ended, key=lambda era: era.end).last
