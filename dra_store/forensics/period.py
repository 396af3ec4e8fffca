"""Walking through a stretch of the log, and the findings that held at any time in it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from dra_store.core.events import Record
from dra_store.core.overlay import Changes, Overlay
from dra_store.core.state import Gap, State
from dra_store.forensics.finding import SEVERITIES, Finding, Suspicion, by_urgency
from dra_store.forensics.judge import Judge, Key
from dra_store.log.history import History
from dra_store.simulate.cel.selectors import Selectors


class Step(NamedTuple):
    """The state after a transaction. It is changed in place by the next."""

    state: State
    # None at the first step, which is the state that the period begins with.
    changes: Changes | None
    records: Sequence[Record]


def state_before(history: History, first: int, last: int) -> State:
    """At the end of the transaction before `first`, or at the horizon if that is later."""
    sequence = min(first - 1, last)
    while sequence >= history.extent.horizon and not history.record(sequence).ends_transaction:
        sequence -= 1
    return history.state_at(sequence) if sequence >= history.extent.horizon else history.base_state()


def walk(history: History, first: int, last: int) -> Iterator[Step]:
    overlay = Overlay(state_before(history, first, last))
    yield Step(overlay.committed, None, ())
    for records in history.replay(overlay.pending, last):
        yield Step(overlay.committed, overlay.publish(), records)


class FindingsOverTime:
    def __init__(self, gaps: Sequence[Gap], grace: timedelta, selectors: Selectors | None) -> None:
        self._gaps, self._grace = gaps, grace
        self._judge = Judge(selectors)
        self._open: dict[Key, dict[object, Suspicion]] = {}
        self._ended: list[Finding] = []

    def take(self, step: Step) -> None:
        state = step.state
        for key in self._judge.update(state, step.changes):
            before = self._open.pop(key, {})
            after: dict[object, Suspicion] = {each.key: each for each in self._judge.suspicions.get(key, ())}
            for identity, old in before.items():
                if identity in after:
                    # Of its wordings keep the gravest, and of those the latest.
                    after[identity] = min(
                        after[identity], old, key=lambda each: SEVERITIES.index(each.finding.severity)
                    )
                elif old.holds(state.time, self._gaps, self._grace):
                    evidence = (*old.finding.evidence, state.sequence)
                    self._ended.append(replace(old.finding, until=state.time, evidence=evidence))
            if after:
                self._open[key] = after

    def findings(self, now: datetime) -> list[Finding]:
        still = (each for found in self._open.values() for each in found.values())
        lasting = [each.finding for each in still if each.holds(now, self._gaps, self._grace)]
        return sorted(self._ended + lasting, key=by_urgency)
