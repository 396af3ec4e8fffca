import time
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import get_args

import click

from dra_store.cli.options import MOMENT, Target, now, output_option, target_options
from dra_store.cli.output import Output, describe_gap, plain, print_listing, print_structured, say, warn
from dra_store.core.describe import describe
from dra_store.core.events import Event, Record
from dra_store.core.state import Gap
from dra_store.core.subjects import EventFilter
from dra_store.errors import BeforeHorizonError, LogReplacedError
from dra_store.log.history import History
from dra_store.log.moments import At
from dra_store.log.names import NamedKind, resolve

_TYPES = sorted(kind.type_name() for kind in get_args(Event))
_FOLLOW_INTERVAL_S = 0.2


@click.command()
@target_options
@output_option
@click.option("--since", type=MOMENT, help="From this moment on.")
@click.option("--at", "--until", "at", type=MOMENT, envvar="DRA_STORE_AT", help="Up to this moment.  [default: now]")
@click.option("--claim", multiple=True, help="Events about this claim, by name or UID.")
@click.option("--pod", multiple=True, help="Events about this pod, by name or UID.")
@click.option("--device", multiple=True, help="Events about this device, by name or hardware id.")
@click.option("--driver", multiple=True, help="Events about this driver.")
@click.option("--type", "types", multiple=True, type=click.Choice(_TYPES), metavar="TYPE", help="Events of this type.")
@click.option("--tail", type=click.IntRange(0, 10**9), metavar="N", help="Only the last N.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing new events. JSON is then one event to a line.")
def command(
    target: Target, output: Output, since: At, at: At, tail: int | None, follow: bool, **filters: tuple[str, ...]
) -> None:
    """List the events, oldest first.

    A filter can be repeated to match any of its values. Different filters must all match.
    """
    if follow and at is not None:
        raise click.UsageError("--follow has no end, so it cannot be given with --at.")
    with target.open() as history:
        first, last = _first(history, since), history.resolve(at, now())
        wanted = EventFilter(
            claim_uids=_ids(history, "claim", filters["claim"], last),
            pod_uids=_ids(history, "pod", filters["pod"], last),
            devices=_ids(history, "device", filters["device"], last),
            drivers=filters["driver"],
            types=filters["types"],
        )
        if tail is not None and wanted == EventFilter():
            first = max(first, last - tail + 1)
        records: Iterable[Record] = history.events(wanted, first, last)
        records = records if tail is None else deque(records, tail)
        if output != "table" and not follow:
            _print_whole(history, first, last, records, output)
            return
        if output == "table":
            for gap in _gaps(history, first, last):
                warn(f"{describe_gap(gap)}. Events of that time may be missing.")
            say(_line("SEQUENCE", "TIME", "SOURCE", "TYPE", "DETAILS"))
        _print_each(records, output)
        if follow:
            _print_each(_following(history, wanted, last), output)


def _first(history: History, since: At) -> int:
    if isinstance(since, datetime):
        try:
            return history.resolve(since - timedelta(microseconds=1), now()) + 1
        except BeforeHorizonError:
            if history.extent.horizon > 1 and history.record(history.extent.horizon).time != since:
                raise
    elif since is not None:
        if max(since, 1) <= history.extent.head:
            history.require_kept(max(since, 1))
        return max(since, 1)
    return history.extent.horizon


def _ids(history: History, kind: NamedKind, texts: tuple[str, ...], last: int) -> tuple[str, ...]:
    return tuple(identity for text in texts for identity in resolve(history, kind, text, last))


def _gaps(history: History, first: int, last: int) -> list[Gap]:
    start, end = history.record(min(first, last)).time, history.record(last).time
    return [
        gap
        for gap in history.gaps(now())
        if (gap.start <= end or last == history.extent.head) and (gap.end is None or gap.end > start)
    ]


def _following(history: History, wanted: EventFilter, last: int) -> Iterator[Record]:
    log_id, checksum = history.extent.log_id, history.checksum(last)
    while True:
        time.sleep(_FOLLOW_INTERVAL_S)
        history.refresh()
        head = history.extent.head
        if history.extent.log_id != log_id or head < last or history.checksum(last) != checksum:
            raise LogReplacedError(f"the log was replaced or rolled back after sequence {last} was shown.")
        yield from (record for record in history.records(last + 1, head) if wanted.passes(record.event))
        last, checksum = head, history.checksum(head)


def _line(sequence: object, when: str, source: str, kind: str, details: str) -> str:
    """Fixed widths, so that a long log need not be read twice."""
    return f"{sequence!s:<10} {when:<26} {source:<10} {kind:<23} {details}".rstrip()


def _structured(record: Record) -> dict[str, object]:
    payload = plain(record.event)
    return {
        "sequence": record.sequence,
        "time": record.time,
        "boot_id": record.boot_id,
        "source": record.source,
        "type": payload.pop("type"),
        "version": record.version,
        "payload": payload,
        "ends_transaction": record.ends_transaction,
        "request_id": record.request_id,
        "summary": describe(record.event),
    }


def _print_each(records: Iterable[Record], output: Output) -> None:
    for record in records:
        if output == "table":
            when = record.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            say(_line(record.sequence, when, record.source, record.event.type_name(), describe(record.event)))
        else:
            print_structured(_structured(record), output, one_of_many=True)


def _print_whole(history: History, first: int, last: int, records: Iterable[Record], output: Output) -> None:
    """One document, written as it is read: a log can be larger than memory."""
    moment = {
        "log_id": history.extent.log_id,
        "sequence": last,
        "time": history.record(last).time,
        "gaps": _gaps(history, first, last),
    }
    print_listing(moment, map(_structured, records), output)
