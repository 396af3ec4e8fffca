"""A task group for code whose callers handle errors one at a time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


@asynccontextmanager
async def unwrapping_task_group() -> AsyncIterator[TaskGroup]:
    """Raises a lone error, or the first of several alike, as itself rather than inside an `ExceptionGroup`."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        if len({type(each) for each in group.exceptions}) == 1:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        raise
