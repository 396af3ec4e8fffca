from datetime import datetime, timedelta
from pathlib import Path

import anyio
import click

from dra_store.cli.options import MOMENT, Target, output_option, retention_options
from dra_store.cli.output import Output, print_structured, say
from dra_store.cli.writing import writer_options
from dra_store.fleet.position import read_position
from dra_store.log.moments import At
from dra_store.store.offline import open_offline
from dra_store.store.retention import Compacted, Compactor, Retention


@click.command()
@writer_options
@click.option("--before", type=MOMENT, help="Also drop everything before this moment, for good.")
@retention_options
@output_option
@click.pass_context
def command(
    context: click.Context, target: Target, before: At, retention_age: timedelta, retention_size: int, output: Output
) -> None:
    """Apply retention now, and give the space back. The live state is always kept.

    A running store does this by itself, and goes by its own --retention options.
    """
    if target.socket:
        typed = click.core.ParameterSource.COMMANDLINE
        if typed in map(context.get_parameter_source, ("retention_age", "retention_size")):
            raise click.UsageError("a running store goes by its own retention. Give --before, or restart it.")
        done = _ask(target.socket, before)
    else:
        assert target.data
        done = anyio.run(_compact, target.data, Retention(retention_age, retention_size), before)
    if output != "table":
        print_structured(done, output)
        return
    moved = "now begins" if done.horizon > done.horizon_before else "still begins"
    sizes = [f"{size_bytes / 2**20:.1f} MiB" for size_bytes in (done.size_bytes, done.size_bytes_before)]
    say(f"The log {moved} at sequence {done.horizon}. It takes {sizes[0]}, and took {sizes[1]}.")


async def _compact(directory: Path, retention: Retention, before: At) -> Compacted:
    async with open_offline(directory) as store:
        return await Compactor(store, retention, lambda: read_position(directory)).compact(before)


def _ask(socket: Path, before: At) -> Compacted:
    from dra_store.v1 import upkeep_pb2, upkeep_pb2_grpc
    from dra_store.wire.convert import from_message
    from dra_store.wire.remote_log import open_channel

    request = upkeep_pb2.CompactRequest()
    if isinstance(before, datetime):
        request.at.time.FromDatetime(before)
    elif before is not None:
        request.at.sequence = before
    with open_channel(socket) as channel:
        return from_message(upkeep_pb2_grpc.UpkeepServiceStub(channel).Compact(request), Compacted)
