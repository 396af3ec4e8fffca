"""ReadService's two streams."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any

import anyio

from dra_store.core.overlay import Changes
from dra_store.core.subjects import EventFilter
from dra_store.core.views import DeviceView, claim_view, device_views, pod_view
from dra_store.log.history import Reading
from dra_store.log.storage import MAX_READ_BYTES
from dra_store.model.claim_info import DeviceId
from dra_store.server import messages
from dra_store.server.answers import answer, check_seen, header_of
from dra_store.store.store import Store
from dra_store.store.watch import Watches
from dra_store.v1 import reads_pb2 as pb
from dra_store.v1 import views_pb2
from dra_store.wire.convert import from_message, to_fields

# A follower of the views rests this many times as long as its last update took to build.
_REST_FACTOR = 4


async def watch_events(store: Store, watches: Watches, request: pb.WatchRequest) -> AsyncIterator[pb.WatchResponse]:
    check_seen(store, request)
    wanted = from_message(request.filter, EventFilter)
    after = request.after_sequence if request.HasField("after_sequence") else store.state.sequence

    def start() -> pb.WatchResponse:
        return pb.WatchResponse(header=views_pb2.Header(log_id=store.log_id, epoch=store.epoch, sequence=after))

    async with aclosing(watches.records(after)) as batches:
        async for batch in batches:
            response, size_bytes = start(), 0
            for record in batch:
                if wanted.passes(record.event):
                    size_bytes += response.events.add(**messages.event_fields(record)).ByteSize()
                is_full = size_bytes >= (MAX_READ_BYTES // 2 if record.ends_transaction else 3 * MAX_READ_BYTES // 2)
                if is_full or record is batch[-1]:
                    response.header.sequence = record.sequence
                    response.header.time.FromDatetime(record.time)
                    yield response
                    response, size_bytes = start(), 0
            if not batch:
                yield response


class _Follower:
    def __init__(self, store: Store, request: pb.WatchViewsRequest) -> None:
        everything = not (request.claims or request.pods or request.devices)
        self._store = store
        self._claims, self._pods = request.claims or everything, request.pods or everything
        self._devices: dict[DeviceId, DeviceView] | None = {} if request.devices or everything else None

    def update(self, changes: Changes | None, reading: Reading) -> list[pb.WatchViewsResponse]:
        header = views_pb2.Header(**header_of(self._store, reading))
        responses, size_bytes = [pb.WatchViewsResponse(header=header, reset=changes is None)], 0
        for field, entry in self._entries(changes, reading):
            if size_bytes >= MAX_READ_BYTES:
                responses.append(pb.WatchViewsResponse(header=header))
                size_bytes = 0
            entries = getattr(responses[-1], field)
            if isinstance(entry, str):
                entries.append(entry)
            else:
                size_bytes += entries.add(**entry).ByteSize()
        responses[-1].complete = True
        return responses

    def _entries(self, changes: Changes | None, reading: Reading) -> Iterator[tuple[str, Any]]:
        state = reading.state

        def keys(table: str) -> Iterable[str]:
            return sorted(getattr(state, table) if changes is None else changes.get(table, ()))

        for uid in keys("claims") if self._claims else ():
            view = claim_view(state, state.claims[uid]) if uid in state.claims else None
            yield ("claims", messages.claim_fields(view)) if view else ("removed_claim_uids", uid)
        for uid in keys("pods") if self._pods else ():
            pod = state.pods.get(uid)
            yield ("pods", messages.pod_fields(pod_view(pod))) if pod else ("removed_pod_uids", uid)
        if self._devices is not None and (changes is None or changes.keys() & {"claims", "objects", "devices"}):
            sent, self._devices = (
                {} if changes is None else self._devices,
                {each.id: each for each in device_views(state)},
            )
            for identity, device in self._devices.items():
                if sent.get(identity) != device:
                    yield "devices", messages.device_fields(device)
            for identity in sorted(sent.keys() - self._devices.keys()):
                yield "removed_devices", to_fields(identity, views_pb2.DeviceId.DESCRIPTOR)


async def watch_views(store: Store, watches: Watches, request: pb.WatchViewsRequest) -> AsyncIterator[Any]:
    check_seen(store, request)
    follower = _Follower(store, request)
    async with aclosing(watches.changes()) as stream:
        async for changes in stream:
            started_s = time.monotonic()
            responses = await answer(store, None, partial(follower.update, changes))
            rest_s = _REST_FACTOR * (time.monotonic() - started_s)
            for response in responses:
                yield response
            await anyio.sleep(rest_s)
