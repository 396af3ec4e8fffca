"""A whole store, and a collector on loopback."""

import pytest

from dra_store.core.events import StateFileUnreadable
from dra_store.v1 import writes_pb2
from tests.script import GPU, ref
from tests.telemetry.harness import Scrape, attributes, collector, fetch
from tests.tools import free_port, wait_until

TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_spans_metrics_and_events_reach_the_collector(stopped_server, protocol):
    with collector(protocol) as collected:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collected.endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        server = stopped_server.start("--otlp-events", **variables)
        request = writes_pb2.PrepareRequest(claim={"uid": "c"}, driver=GPU)
        head = (
            server.writes()
            .Prepare(request, metadata=[("traceparent", f"00-{TRACE_ID}-{PARENT_ID}-01")])
            .header.sequence
        )
        wait_until(
            lambda: (server.data / "exported.json").exists() and len(collected.log_records) == head, "the events"
        )
        server.stop()
        with server.start().client() as client:
            client.unprepare(ref("c", "c"), GPU)
        wait_until(lambda: len(collected.log_records) > head, "the events after a restart")
        server.stop()

    [span] = [each for each in collected.spans if each.name == "dra_store.v1.WriteService/Prepare"]
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)
    assert "dra_store.commit.duration" in collected.metrics
    assert [attributes(each)["log.record.uid"].partition("/")[2] for each in collected.log_records] == [
        str(n + 1) for n in range(head + 1)
    ]
    assert collected.log_records[-1].event_name == "dra_store.unprepare_succeeded"


def test_a_dead_collector_fails_no_call_and_no_shutdown(stopped_server):
    server = stopped_server.start("--otlp-events", OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    with server.client() as client:
        assert all(client.prepare(ref(f"c{number}"), GPU).changed for number in range(100))

    server.stop()


def test_findings_become_metrics(script, stopped_server):
    script.see("kubelet", StateFileUnreadable("dra_manager_state", "damaged"))
    script.finish()
    port = free_port()
    stopped_server.start("--http", f"127.0.0.1:{port}", "--retention-age", "36000d")

    wait_until(
        lambda: Scrape(fetch(port, "/metrics")[1]).series(
            "dra_store_findings", rule="unreadable-state-file", severity="error"
        )
    )
    assert fetch(port, "/readyz")[0] == 200
