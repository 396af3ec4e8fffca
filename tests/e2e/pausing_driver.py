"""The example driver, which stops at a step for as long as the file DIR/pause names it, and says so in DIR/paused."""

import asyncio
import os
import runpy
from pathlib import Path

from dra_store.client import Client
from dra_store.client.batching import BatchingTransport

LAB = Path(os.environ["LAB_DIR"])
example = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/driver.py"))


async def reach(step):
    while (LAB / "pause").read_text() == step:
        (LAB / "paused").touch()
        await asyncio.sleep(0.05)


class PausingTransport(BatchingTransport):
    async def write(self, command):
        await reach(f"before {type(command).__name__}")
        written = await super().write(command)
        await reach(f"after {type(command).__name__}")
        return written


async def enter(client):
    client._open = PausingTransport(client._session)
    return client


Client.__aenter__ = enter
example["main"]()
