"""UpkeepService."""

import msgspec

from dra_store.server.answers import moment_of
from dra_store.server.rpc import Context, Service
from dra_store.store.retention import Compactor
from dra_store.v1 import upkeep_pb2 as pb


class _Upkeep:
    def __init__(self, compactor: Compactor) -> None:
        self._compactor = compactor

    async def Compact(self, request: pb.CompactRequest, context: Context) -> pb.CompactResponse:
        return pb.CompactResponse(**msgspec.structs.asdict(await self._compactor.compact(moment_of(request))))


def service(compactor: Compactor) -> Service:
    return Service(pb.DESCRIPTOR.services_by_name["UpkeepService"], _Upkeep(compactor), writes=True)
