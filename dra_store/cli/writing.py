"""For commands that write: through the running store if there is one, else under the directory's lock."""

import functools
from typing import Any

import click

from dra_store.cli.options import PATH, Callback, Target, chosen_location


def writer_options(callback: Callback) -> Callback:
    """Gives the command a `target` argument, which has a socket if a store is to be asked."""

    @click.option("--data", type=PATH, metavar="DIR", help="The data directory.")
    @click.option("--socket", type=PATH, metavar="PATH", help="The socket of a running store.")
    @functools.wraps(callback)
    def with_target(data: Any, socket: Any, **arguments: Any) -> Any:
        from dra_store.wire.serving import is_listening

        if chosen_location(socket=socket, data=data) == "data":
            socket = data / "store.sock"
            if not is_listening(socket):
                with Target(data=data).open():  # Refuses a directory without a log, which writing would create.
                    pass
                return callback(target=Target(data=data), **arguments)
        return callback(target=Target(socket=socket), **arguments)

    return with_target
