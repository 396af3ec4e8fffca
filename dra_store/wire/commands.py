"""Which struct each write is."""

from dra_store.core import commands
from dra_store.v1 import writes_pb2

# By field of the `Command` message. A unary method has the name of its struct.
COMMANDS: dict[str, type[commands.Command]] = {
    field.name: getattr(commands, field.name.title().replace("_", "")) for field in writes_pb2.Command.DESCRIPTOR.fields
}

MAX_BATCH_COMMANDS = 256
