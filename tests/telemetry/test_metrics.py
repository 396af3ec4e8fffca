from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from dra_store.core import events as ev
from dra_store.core.commands import AbortAttempt, BeginPrepare, CommitPrepare, Prepare, Unprepare
from dra_store.model.claim_info import Device, Ref
from dra_store.store import liveness
from dra_store.store.clock import Instant
from dra_store.telemetry.activity import MAX_DRIVER_LABELS
from tests.telemetry.harness import observed_store

pytestmark = pytest.mark.anyio

GPU = "gpu.example.com"


class Clock:
    elapsed_s = 0

    def __call__(self):
        start = datetime(2026, 1, 1, tzinfo=UTC)
        return Instant(start + timedelta(seconds=self.elapsed_s), "boot", int(self.elapsed_s * 1e6))


def claim(name, driver=GPU):
    return {"claim": Ref(f"uid-{name}", "default", name), "driver": driver}


def devices(name):
    return (Device("pool", name),)


async def witness(store, source, *events):
    await store.observe(lambda state: [(source, event) for event in events])


async def begin(store, name):
    await store.execute(BeginPrepare(**claim(name), devices=devices(name)))
    return store.state.claim_account(f"uid-{name}", "driver").drivers[GPU].attempt


async def test_claims_are_counted_by_phase_and_leave_with_their_driver(tmp_path):
    async with observed_store(tmp_path) as node:
        for name in "ab":
            await node.store.execute(Prepare(**claim(name), devices=devices(name)))
        await begin(node.store, "c")
        scrape = await node.scrape()
        phases = {each.labels["phase"]: each.value for each in scrape.series("dra_store_claims", driver=GPU)}
        assert phases == {"prepared": 2, "preparing": 1, "failed": 0, "unpreparing": 0}
        assert scrape.value("dra_store_devices", driver=GPU, held="true") == 3

        for name in "abc":
            await node.store.execute(Unprepare(**claim(name)))
        assert (await node.scrape()).series("dra_store_claims") == []


async def test_commits_and_the_size_of_the_log_are_measured(tmp_path):
    async with observed_store(tmp_path) as node:
        for name in "abb":  # The repeat logs nothing, so it is no commit.
            await node.store.execute(Prepare(**claim(name), devices=devices(name)))
        scrape = await node.scrape()

        assert scrape.value("dra_store_commit_duration_seconds_count") == 2
        assert scrape.value("dra_store_commit_duration_seconds_sum") > 0
        assert scrape.value("dra_store_events_total", source="driver", type="prepare_succeeded") == 2
        assert scrape.value("dra_store_log_sequence") == node.store.state.sequence
        on_disk = (tmp_path / "log.db").stat().st_size + (tmp_path / "log.db-wal").stat().st_size
        assert scrape.value("dra_store_log_size_bytes") == on_disk


async def test_prepares_are_timed_by_driver_and_outcome(tmp_path):
    clock = Clock()
    async with observed_store(tmp_path, clock=clock) as node:
        slow, failing = await begin(node.store, "a"), await begin(node.store, "b")
        clock.elapsed_s = 3
        await node.store.execute(AbortAttempt(**claim("b"), attempt=failing, error="no"))
        clock.elapsed_s = 30
        await node.store.execute(CommitPrepare(**claim("a"), attempt=slow, devices=devices("a")))
        await witness(node.store, "proxy", ev.UnprepareFailed(**claim("a"), duration_s=45.0))
        scrape = await node.scrape()

    assert scrape.value("dra_store_prepare_duration_seconds_sum", driver=GPU, outcome="succeeded") == 30
    assert scrape.value("dra_store_prepare_duration_seconds_sum", driver=GPU, outcome="failed") == 3
    assert scrape.value("dra_store_unprepare_duration_seconds_sum", witness="proxy", outcome="failed") == 45


async def test_a_stock_node_times_prepares_from_kubelets_file_but_not_across_a_gap(tmp_path):
    clock = Clock()
    async with observed_store(tmp_path, clock=clock) as node:
        await witness(node.store, "kubelet", ev.PrepareBegan(**claim("a")), ev.PrepareBegan(**claim("b")))
        clock.elapsed_s = 7
        await witness(node.store, "kubelet", ev.PrepareSucceeded(**claim("a")), ev.SourceLost(clock().time, "blind"))
        clock.elapsed_s = 500
        await witness(node.store, "kubelet", ev.SourceFollowed(), ev.PrepareSucceeded(**claim("b")))
        scrape = await node.scrape()

    assert scrape.value("dra_store_prepare_duration_seconds_count", witness="kubelet") == 1
    assert scrape.value("dra_store_prepare_duration_seconds_sum", witness="kubelet") == 7


async def test_a_lost_source_lags_and_is_blind_until_it_is_back(tmp_path):
    clock = Clock()
    async with observed_store(tmp_path, clock=clock) as node:

        async def lag_blind_gaps():
            scrape = await node.scrape()
            names = ("lag_seconds", "blind", "gaps_total")
            return [scrape.value(f"dra_store_source_{name}", source="api") for name in names]

        async def follow():
            await node.store.observe(lambda state: liveness.followed(state, "api"))
            node.store.mark_seen("api")

        await follow()
        clock.elapsed_s = 4
        assert await lag_blind_gaps() == [4, 0, 0]

        await node.store.observe(lambda state: liveness.lost(state, "api", node.store.last_seen["api"], "silent"))
        clock.elapsed_s = 90
        assert await lag_blind_gaps() == [90, 1, 1]

        await follow()
        assert await lag_blind_gaps() == [0, 0, 1]


async def test_a_damaged_file_is_blind_by_its_name(tmp_path):
    async with observed_store(tmp_path) as node:
        await witness(node.store, "kubelet", ev.StateFileUnreadable("dra_manager_state", "damaged"))
        assert (await node.scrape()).value("dra_store_source_blind", source="dra_manager_state") == 1


async def test_labels_stay_bounded_however_many_drivers_call(tmp_path):
    async with observed_store(tmp_path) as node:
        events = [ev.PrepareSucceeded(**claim(f"c{n}", f"d{n}.example.com"), duration_s=1.0) for n in range(100)]
        await witness(node.store, "proxy", *events)
        scrape = await node.scrape()

    assert len({each.labels["driver"] for each in scrape.samples if "driver" in each.labels}) == MAX_DRIVER_LABELS + 1
    assert scrape.value("dra_store_claims", driver="other", phase="prepared") == 100 - MAX_DRIVER_LABELS
    assert "uid-" not in scrape.text


async def test_a_drivers_name_stays_text_in_the_page(tmp_path):
    name = 'a"} 1\nforged{b="\\'
    async with observed_store(tmp_path) as node:
        await witness(node.store, "kubelet", ev.PrepareSucceeded(**claim("a", name)))
        assert (await node.scrape()).value("dra_store_claims", driver=name, phase="prepared") == 1


async def test_findings_are_counted_by_rule_and_severity_while_they_hold(tmp_path):
    found = [SimpleNamespace(rule="device-conflict", severity=severity) for severity in ("error", "error", "warning")]
    async with observed_store(tmp_path, findings=lambda: found) as node:
        assert (await node.scrape()).value("dra_store_findings", rule="device-conflict", severity="error") == 2
        found.clear()
        assert (await node.scrape()).series("dra_store_findings") == []


async def test_one_failing_gauge_leaves_the_others(tmp_path, caplog):
    gauges = {"dra_store.broken": ("", lambda: 1 / 0), "dra_store.scrub.problems": ("Problems.", lambda: 3)}
    async with observed_store(tmp_path, gauges=gauges, watcher_count=lambda: 2) as node:
        scrape = await node.scrape()

    assert (scrape.value("dra_store_scrub_problems"), scrape.value("dra_store_watchers")) == (3, 2)
    assert "cannot measure dra_store.broken" in caplog.text
