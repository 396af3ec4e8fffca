"""The end of the log, in memory: records for watchers, and request ids for resent commands."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

from dra_store.core.commands import REQUEST_WINDOW_RECORDS
from dra_store.core.events import Record

_KEPT_RECORDS = 2048
_KEPT_BYTES = 1 << 20


class RecentRecords:
    def __init__(self) -> None:
        self._records: deque[tuple[Record, int]] = deque()
        self._size_bytes = 0

    def add(self, record: Record, size_bytes: int) -> None:
        self._records.append((record, size_bytes))
        self._size_bytes += size_bytes
        while len(self._records) > _KEPT_RECORDS or self._size_bytes > _KEPT_BYTES:
            self._size_bytes -= self._records.popleft()[1]

    def after(self, sequence: int) -> list[Record] | None:
        """None if they are no longer all here."""
        if not self._records or self._records[0][0].sequence > sequence + 1:
            return None
        count = self._records[-1][0].sequence - sequence
        return [record for record, _ in islice(reversed(self._records), count)][::-1]

    def clear(self) -> None:
        self._records.clear()
        self._size_bytes = 0


class Requests:
    """For each recent request id: the last record of its transaction, its digest, and its attempt."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._by_id: dict[str, tuple[int, int, int]] = {}
        self._order: deque[str] = deque()
        attempt = 0
        for record in records:
            attempt = getattr(record.event, "attempt", attempt)
            if record.request_id:
                self.add(record, attempt)
            if record.ends_transaction:
                attempt = 0

    def get(self, request_id: str) -> tuple[int, int, int] | None:
        return self._by_id.get(request_id)

    def add(self, record: Record, attempt: int) -> None:
        if record.request_id not in self._by_id:
            self._order.append(record.request_id)
        self._by_id[record.request_id] = record.sequence, record.request_digest, attempt

    def keep_window(self, head: int) -> None:
        """Forgets those that have left the window, and those whose commit failed."""
        order, by_id = self._order, self._by_id
        while order and by_id[order[0]][0] <= head - REQUEST_WINDOW_RECORDS:
            del by_id[order.popleft()]
        while order and by_id[order[-1]][0] > head:
            del by_id[order.pop()]
