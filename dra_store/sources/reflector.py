"""Keeps the log up to date with one selection of API objects: a list, then watches from where it ended."""

import logging
import random
from collections.abc import Callable, Iterable
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple, NoReturn

import anyio
from anyio import to_thread

from dra_store.core.events import Event, Statement
from dra_store.core.observe_api import identity_changes, known_objects, object_changes, object_ending
from dra_store.core.state import State
from dra_store.errors import InvalidInputError, StoreError
from dra_store.model.decode import decode_object
from dra_store.model.objects import ApiObject
from dra_store.sources.api_client import ApiClient, ApiError, Json
from dra_store.sources.presence import Backoff, Presence
from dra_store.store.store import Store

_WATCH_SECONDS = (300, 600)  # As kubelet's own.
_STEADY_AFTER_S = 10

logger = logging.getLogger(__name__)


class VersionGoneError(ApiError):
    """The API server no longer serves this version."""


class Selection(NamedTuple):
    api_version: str
    kind: str
    path: str
    fields: str = ""
    # For a selection of one object: its namespace and name.
    only: tuple[str, str] | None = None

    def covers(self, each: ApiObject) -> bool:
        return each.kind == self.kind and self.only in (None, (each.metadata.namespace, each.metadata.name))


class Connection:
    """What the reflectors of one API server share."""

    def __init__(self, store: Store, client: ApiClient, presence: Presence, attributes: Iterable[str]) -> None:
        self.store, self.client, self.presence = store, client, presence
        self.hardware_attributes = tuple(attributes)
        # The source counts as followed only while this is empty.
        self.behind: set[Reflector] = set()


def _uid(document: Json) -> str:
    return str(document.get("metadata", {}).get("uid"))


class Reflector:
    def __init__(self, connection: Connection, selection: Selection) -> None:
        self._connection, self._selection = connection, selection
        self._store = connection.store
        self._version = ""
        self._must_list = True
        self._heard: datetime | None = None
        self._backoff = Backoff()

    async def run(self) -> NoReturn:
        while True:
            await self.step(watch=True)

    async def step(self, *, watch: bool) -> bool:
        """Lists if it must, then watches until that ends. After a failure it pauses, and returns False."""
        started_s, failure = anyio.current_time(), None
        try:
            if self._must_list or not watch:
                await self._list()
            if watch:
                await self._watch()
        except StoreError as error:
            failure = error
            self._fail(error)
        if anyio.current_time() - started_s >= _STEADY_AFTER_S:
            self._backoff.reset()
            if not failure:
                return True
        if failure or watch:  # A watch that ends at once must not become a busy loop.
            await anyio.sleep(getattr(failure, "retry_after_s", 0) + self._backoff.next_s())
        return failure is None

    def _fail(self, error: StoreError) -> None:
        status = error.status if isinstance(error, ApiError) else None
        if status == 404:
            raise VersionGoneError(str(error)) from None
        # 410: our position has expired. 504: it is ahead of the server's. None: our own write failed.
        self._must_list |= status in (410, 504, None)
        if status == 504:
            self._version = ""
        self._connection.behind.add(self)
        self._connection.presence.lose(str(error), self._heard if getattr(error, "was_silent", False) else None)

    def _caught_up(self) -> None:
        self._heard = self._store.now()
        self._connection.behind.discard(self)

    def _decode(self, document: Json) -> ApiObject | None:
        try:
            return decode_object({**document, "apiVersion": self._selection.api_version, "kind": self._selection.kind})
        except InvalidInputError as error:
            logger.warning("passing over %s %s: %s", self._selection.kind, _uid(document), error)
            return None

    async def _log(self, changes: Callable[[State], list[Event]]) -> None:
        def identities(state: State) -> list[Statement]:
            if self._selection.kind != "ResourceSlice":
                return []
            return [("api", event) for event in identity_changes(state, self._connection.hardware_attributes)]

        await self._store.observe(lambda state: [("api", event) for event in changes(state)], identities)

    async def _list(self) -> None:
        selection = self._selection
        # With a version the API server answers from its cache. One object by name is cheap without.
        freshness = {} if selection.only else {"resourceVersion": self._version or "0"}
        reply = await self._connection.client.get(selection.path, fieldSelector=selection.fields, **freshness)
        items = reply.get("items") or []
        uids = set(map(_uid, items))
        objects = await to_thread.run_sync(lambda: list(filter(None, map(self._decode, items))))

        def changes(state: State) -> list[Event]:
            ended = (old for old in known_objects(state) if selection.covers(old) and old.metadata.uid not in uids)
            endings = [event for old in ended for event in object_ending(state, old)]
            return endings + [event for new in objects for event in object_changes(state, new)]

        await self._log(changes)
        self._version, self._must_list = reply["metadata"]["resourceVersion"], False
        self._caught_up()

    async def _watch(self) -> None:
        events = self._connection.client.watch(
            self._selection.path,
            fieldSelector=self._selection.fields,
            resourceVersion=self._version,
            timeoutSeconds=str(random.randint(*_WATCH_SECONDS)),
        )
        async with aclosing(events):
            async for event in events:
                if event:
                    await self._take(event["type"], event["object"])
                self._caught_up()

    async def _take(self, kind: str, document: Json) -> None:
        if kind == "ERROR":
            raise ApiError(f"the watch failed: {str(document.get('message'))[:300]}", document.get("code") or 0)
        if kind == "DELETED":
            uid = _uid(document)
            await self._log(
                lambda state: [
                    event
                    for old in known_objects(state)
                    if old.metadata.uid == uid
                    for event in object_ending(state, old)
                ]
            )
        elif kind != "BOOKMARK" and (new := self._decode(document)):
            await self._log(lambda state: object_changes(state, new))
        self._version = document["metadata"]["resourceVersion"]
