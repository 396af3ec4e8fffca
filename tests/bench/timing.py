import asyncio
import time
from statistics import median

import grpc

from dra_store.wire.sockets import CHANNEL_OPTIONS


def channel_to(socket):
    return grpc.aio.insecure_channel(f"unix:{socket}", CHANNEL_OPTIONS)


async def latencies(call, seconds):
    found, end_s = [], time.perf_counter() + seconds
    while (started_s := time.perf_counter()) < end_s or not found:
        await call()
        found.append(time.perf_counter() - started_s)
    return found


async def typical(call, seconds):
    return median(await latencies(call, seconds))


async def rate(calls, seconds):
    started_s = time.perf_counter()
    done = await asyncio.gather(*(latencies(call, seconds) for call in calls))
    return sum(map(len, done)) / (time.perf_counter() - started_s)


async def in_turn(scale, *measures):
    """A list for each round, after one that only warms up."""
    for measure in measures:
        await measure(scale.seconds / 4)
    return [[await measure(scale.seconds) for measure in measures] for _ in range(scale.rounds)]


def timed(function, *arguments, **named):
    started_s = time.perf_counter()
    function(*arguments, **named)
    return time.perf_counter() - started_s
