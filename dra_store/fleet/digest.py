"""What a stretch of records adds to the tables that answer across nodes."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec

from dra_store.core import events as ev
from dra_store.core.events import Record
from dra_store.core.state import State
from dra_store.core.subjects import subjects

# Longer than any name that Kubernetes allows, and short enough for PostgreSQL to index.
_MAX_NAME_LENGTH = 512
_MAX_TEXT_LENGTH = 2000


def storable(text: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    """PostgreSQL's text cannot hold U+0000, and one row that it refused would stop the whole log."""
    return text[:max_length].replace("\0", "\ufffd")


class Subject(msgspec.Struct):
    kind: str
    id: str
    namespace: str
    name: str
    first_time: datetime
    last_time: datetime


class Outcome(msgspec.Struct):
    sequence: int
    time: datetime
    witness: str
    driver: str
    subject: str
    outcome: str
    duration_s: float | None = None
    error: str = ""


class _Mention(NamedTuple):
    kind: str
    id: str
    namespace: str
    name: str


def _mentions(record: Record) -> Iterator[_Mention]:
    for key in sorted(subjects(record.event)):
        kind, identity, alias = key.split(" ", 2)
        if kind in ("claim", "pod"):
            namespace, _, name = alias.rpartition("/")
            yield _Mention(kind, identity, namespace, name)
        elif kind == "device" and alias:
            yield _Mention("hardware", alias, "", identity)


def _held(state: State) -> Iterator[_Mention]:
    for kind, table in (("claim", state.claims), ("pod", state.pods)):
        for each in table.values():
            yield _Mention(kind, each.ref.uid, each.ref.namespace, each.ref.name)
    for name, device in state.devices.items():
        for hardware_id in device.hardware_ids:
            yield _Mention("hardware", hardware_id, "", name)


def _outcome(record: Record) -> Outcome | None:
    event, when = record.event, (record.sequence, record.time, record.source)
    if isinstance(event, ev.PodPrepareFailed):  # Kubelet does not say which driver, except in words.
        return Outcome(*when, "", storable(str(event.pod)), "failed", None, storable(event.error))
    if not isinstance(event, ev.PrepareSucceeded | ev.PrepareFailed | ev.PrepareRefused):
        return None
    about = (*when, storable(event.driver), storable(str(event.claim)))
    if isinstance(event, ev.PrepareRefused):
        return Outcome(*about, "refused", None, storable(f"{event.device} is held by {event.holder}"))
    if isinstance(event, ev.PrepareFailed):
        return Outcome(*about, "failed", event.duration_s, storable(event.error))
    return Outcome(*about, "succeeded", event.duration_s)


class Digest:
    def __init__(self) -> None:
        self.subjects: dict[tuple[str, str], Subject] = {}
        self.outcomes: list[Outcome] = []

    def add(self, record: Record) -> None:
        for mention in _mentions(record):
            self._note(mention, record.time)
        if outcome := _outcome(record):
            self.outcomes.append(outcome)

    def add_base(self, state: State) -> None:
        """The records that told of these never arrived."""
        for mention in _held(state):
            self._note(mention, state.time)

    def _note(self, mention: _Mention, time: datetime) -> None:
        kind, identity, namespace, name = (storable(text, _MAX_NAME_LENGTH) for text in mention)
        known = self.subjects.setdefault((kind, identity), Subject(kind, identity, namespace, name, time, time))
        known.namespace, known.name = namespace or known.namespace, name or known.name
        known.first_time, known.last_time = min(known.first_time, time), max(known.last_time, time)
