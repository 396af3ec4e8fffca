"""The live state, a replay from nothing and a replay from a snapshot agree at every sequence."""

from random import Random

import anyio
import pytest

from dra_store.core.apply import apply
from dra_store.core.ownership import conflict
from dra_store.core.state import State
from dra_store.core.subjects import EventFilter
from dra_store.core.views import device_uses
from dra_store.log.history import open_history
from dra_store.log.verify import verify
from dra_store.store.store import Settings, open_store
from tests.traffic import random_command, random_observation


def assert_no_device_has_two_owners(state):
    owned = [
        (use[0], uid, use[3]) for uid, claim in state.claims.items() for use in device_uses(claim) if use[1] == "driver"
    ]
    assert not [(a, b) for a in owned for b in owned if a[0] == b[0] and a[1] < b[1] and conflict(a[2], b[2])]
    assert {(str(device), uid) for device, uid, _ in owned} == {
        (key, uid) for key, uids in state.owners.items() for uid in uids
    }


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(6))
async def test_every_way_to_a_state_gives_the_same_one(seed, tmp_path):
    random, live = Random(seed), {}

    async def act(store):
        for _ in range(60):
            if random.random() < 0.6:
                await store.execute_all([random_command(random, store.state) for _ in range(random.randint(1, 3))])
            else:
                own = random.random()

                def observe(state, own=own):
                    source, events = random_observation(Random(own), state)
                    return [(source, event) for event in events]

                await store.observe(observe)

    for _ in range(2):  # With a restart in between.
        async with (
            open_store(tmp_path, Settings(snapshot_interval_bytes=4000)) as store,
            anyio.create_task_group() as tasks,
        ):
            store.committer.listeners.append(
                lambda _, store=store: live.update({store.state.sequence: store.state.copy()})
            )
            for _ in range(random.randint(1, 3)):
                tasks.start_soon(act, store)

    with open_history(tmp_path) as history:
        replayed, head = State(), history.extent.head
        records = list(history.records(1, head))
        for record in records:
            apply(replayed, record)
            assert history.state_at(record.sequence) == replayed
            assert live.pop(record.sequence, replayed) == replayed
            assert_no_device_has_two_owners(replayed)
        assert not live
        assert history.nearest_state(head).sequence > head / 2, "the snapshots must have been in use"
        assert verify(history).problems == []
        for wanted in (
            EventFilter(claim_uids=("uid-a",)),
            EventFilter(pod_uids=("uid-p",), types=("reserved", "object_seen")),
        ):
            assert list(history.events(wanted, 1, head)) == [
                record for record in records if wanted.passes(record.event)
            ]
