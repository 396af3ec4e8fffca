import asyncio
import time

import pytest

from dra_store.client.alarm import Alarm

pytestmark = pytest.mark.anyio


async def times_out(alarm, deadline_after_s, work_s):
    deadline_s = time.monotonic() + deadline_after_s
    try:
        async with asyncio.timeout(None) as timeout:
            alarm.watch(timeout, deadline_s)
            await asyncio.sleep(work_s)
    except TimeoutError:
        assert time.monotonic() >= deadline_s
        return True
    finally:
        alarm.release(timeout)
    return False


async def test_each_block_times_out_at_its_own_deadline_in_any_order():
    alarm = Alarm()

    found = await asyncio.gather(*(times_out(alarm, *each) for each in [(60, 0.2), (0.1, 60), (0.01, 60), (-1, 60)]))

    assert found == [False, True, True, True]


async def test_the_deadline_of_a_block_that_has_ended_does_not_hit_the_next():
    alarm = Alarm()

    assert [await times_out(alarm, *each) for each in [(0.1, 0), (60, 0.2), (0.01, 60)]] == [False, False, True]
