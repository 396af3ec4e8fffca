"""The views in this process, kept current by a watch."""

import asyncio
import os
import threading
from pathlib import Path
from typing import Any, Self

import grpc

from dra_store.client.calls import DEFAULT_TIMEOUT_S
from dra_store.client.session import RETRY_PAUSE_S, Session, is_transient
from dra_store.core.views import ClaimView, DeviceView, PodView
from dra_store.errors import StoreError, UnavailableError
from dra_store.model.claim_info import DeviceId
from dra_store.v1 import reads_pb2, reads_pb2_grpc
from dra_store.wire.convert import from_message
from dra_store.wire.errors import error_of_call
from dra_store.wire.sockets import CHANNEL_OPTIONS, address_of

_CLOSED = "the mirror is not open. Use it inside its `with` block."


class Mirror:
    """Use it with `with` or `async with`, which waits until it is filled. It follows the store in a thread.

    A read makes no round trip, and sees whole transactions. It can be a moment behind: `wait_for` closes that gap.
    While the store is away a read raises `UnavailableError`, rather than give what may no longer be true.
    """

    def __init__(self, socket: str | os.PathLike[str], *, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self._session = Session(Path(socket), timeout_s)
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._problem: StoreError | None = UnavailableError(_CLOSED)
        self._claims: dict[str, ClaimView] = {}
        self._pods: dict[str, PodView] = {}
        self._devices: dict[DeviceId, DeviceView] = {}

    def __enter__(self) -> Self:
        self._closing.clear()
        self._channel = grpc.insecure_channel(address_of(self._session.socket), CHANNEL_OPTIONS)
        self._thread = threading.Thread(target=self._follow, name="dra-store mirror", daemon=True)
        self._thread.start()
        try:
            self.wait_for(0)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._channel.close()
        self._thread.join()
        self._problem = UnavailableError(_CLOSED)

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    @property
    def sequence(self) -> int:
        return self._session.seen.sequence

    def wait_for(self, sequence: int) -> None:
        """Blocks until it reflects that record, such as a write's. From async code, call it in a thread."""

        def is_settled() -> bool:
            return not is_transient(self._problem) if self._problem else self.sequence >= sequence

        with self._changed:
            if not self._changed.wait_for(is_settled, self._session.timeout_s):
                raise self._session.give_up(self._problem or f"it has not reached {sequence}", was_sent=False)
            self._require_current()

    def claim(self, uid: str) -> ClaimView | None:
        with self._changed:
            self._require_current()
            return self._claims.get(uid)

    def claims(self) -> list[ClaimView]:
        with self._changed:
            self._require_current()
            return list(self._claims.values())

    def pod(self, uid: str) -> PodView | None:
        with self._changed:
            self._require_current()
            return self._pods.get(uid)

    def pods(self) -> list[PodView]:
        with self._changed:
            self._require_current()
            return list(self._pods.values())

    def device(self, device: DeviceId) -> DeviceView | None:
        with self._changed:
            self._require_current()
            return self._devices.get(device)

    def devices(self) -> list[DeviceView]:
        with self._changed:
            self._require_current()
            return list(self._devices.values())

    def _require_current(self) -> None:
        if self._problem:
            raise type(self._problem)(str(self._problem), **self._problem.facts)

    def _follow(self) -> None:
        stub = reads_pb2_grpc.ReadServiceStub(self._channel)
        while not self._closing.is_set():
            problem: StoreError = UnavailableError("the store ended the watch.")
            try:
                self._take_all(stub.WatchViews(reads_pb2.WatchViewsRequest(seen=self._session.seen)))
            except grpc.RpcError as failed:
                problem = error_of_call(failed, self._session.socket)
            except StoreError as error:
                problem = error
            except ValueError:  # The channel has been closed.
                pass
            with self._changed:
                self._problem = problem
                self._changed.notify_all()
            self._closing.wait(RETRY_PAUSE_S if is_transient(problem) else 1)

    def _take_all(self, responses: Any) -> None:
        update = []
        for response in responses:
            update.append(response)
            if response.complete:
                self._apply(update)
                update = []

    def _apply(self, update: list[Any]) -> None:
        claims = {each.uid: from_message(each, ClaimView) for part in update for each in part.claims}
        pods = {each.uid: from_message(each, PodView) for part in update for each in part.pods}
        devices = [from_message(each, DeviceView) for part in update for each in part.devices]
        with self._changed:
            for part in update:
                if part.reset:
                    self._claims, self._pods, self._devices = {}, {}, {}
                for uid in part.removed_claim_uids:
                    self._claims.pop(uid, None)
                for uid in part.removed_pod_uids:
                    self._pods.pop(uid, None)
                for each in part.removed_devices:
                    self._devices.pop(from_message(each, DeviceId), None)
            self._claims |= claims
            self._pods |= pods
            self._devices |= {each.id: each for each in devices}
            self._session.note(update[-1].header)
            self._problem = None
            self._changed.notify_all()
