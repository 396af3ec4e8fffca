"""WriteService."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from dra_store.core.commands import Command, DriverCommand
from dra_store.core.views import preparation_view
from dra_store.errors import InvalidInputError, StoreError
from dra_store.server.answers import check_seen, private_data
from dra_store.server.rpc import Context, Service
from dra_store.store.group import Outcome
from dra_store.store.store import Store
from dra_store.v1 import views_pb2
from dra_store.v1 import writes_pb2 as pb
from dra_store.wire.commands import COMMANDS, MAX_BATCH_COMMANDS
from dra_store.wire.convert import from_message, to_fields
from dra_store.wire.errors import error_fields

_BY_METHOD = {kind.__name__: kind for kind in COMMANDS.values()}


def _decode(command: pb.Command) -> Command | StoreError:
    name = command.WhichOneof("command")
    if name is None:
        return InvalidInputError("the command is empty, or of a kind that this store does not know", field="command")
    try:
        return from_message(getattr(command, name), COMMANDS[name])
    except InvalidInputError as error:
        return error


class _Writes:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, method: str) -> Callable[[Any, Context], Awaitable[pb.WriteResponse]]:
        return partial(self._write_one, _BY_METHOD[method])

    def _header(self, sequence: int) -> Any:
        store = self._store
        return {
            "log_id": store.log_id,
            "epoch": store.epoch,
            "sequence": sequence,
            "lost_before": store.state.lost_before,
        }

    async def _preparation(self, command: Command, outcome: Outcome) -> Any:
        assert outcome.preparation
        assert isinstance(command, DriverCommand)
        view = preparation_view(self._store.state, command.driver, "driver", outcome.preparation)
        if ref := outcome.preparation.private:
            view = replace(view, private_data=(await private_data(self._store, [ref]))[0])
        return to_fields(view, views_pb2.Preparation.DESCRIPTOR)

    async def _write_one(self, kind: type[Command], request: Any, context: Context) -> pb.WriteResponse:
        check_seen(self._store, request)
        command = from_message(request, kind)
        outcome = await self._store.execute(command)
        return pb.WriteResponse(
            header=self._header(outcome.sequence),
            changed=outcome.changed,
            revision=outcome.revision,
            attempt=outcome.attempt,
            preparation=await self._preparation(command, outcome) if outcome.preparation else None,
        )

    async def Write(self, request: pb.WriteRequest, context: Context) -> pb.WriteBatchResponse:
        check_seen(self._store, request)
        if len(request.commands) > MAX_BATCH_COMMANDS:
            raise InvalidInputError(f"a batch holds at most {MAX_BATCH_COMMANDS} commands", field="commands")
        decoded = [_decode(each) for each in request.commands]
        commands = [each for each in decoded if isinstance(each, Command)]
        try:
            outcomes = iter(await self._store.execute_all(commands) if commands else ())
        except StoreError as error:
            outcomes = iter([error] * len(commands))
        response = pb.WriteBatchResponse(header=self._header(self._store.state.sequence))
        add: Callable[..., object] = response.results.add
        for command in decoded:
            outcome = next(outcomes) if isinstance(command, Command) else command
            if isinstance(outcome, StoreError):
                add(error=error_fields(outcome))
            elif outcome.preparation is None:
                add(
                    sequence=outcome.sequence,
                    changed=outcome.changed,
                    revision=outcome.revision,
                    attempt=outcome.attempt,
                )
            else:
                assert isinstance(command, Command)
                try:
                    add(**asdict(outcome) | {"preparation": await self._preparation(command, outcome)})
                except StoreError as error:
                    add(error=error_fields(error))
        return response


def service(store: Store) -> Service:
    return Service(pb.DESCRIPTOR.services_by_name["WriteService"], _Writes(store), writes=True)
