import json
import subprocess

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from dra_store.v1 import reads_pb2, views_pb2, writes_pb2
from tests.script import GPU
from tests.tools import require_program

CLAIM, POD = {"uid": "c-1", "namespace": "ml", "name": "train"}, {"uid": "p-1", "namespace": "ml", "name": "worker"}
GPU_0 = {"pool": "node-1", "name": "gpu-0"}


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    info = ErrorInfo()
    assert rpc_status.from_call(caught.value).details[0].Unpack(info)
    return caught.value.code().name, info.reason, dict(info.metadata)


def sizing(cpu):
    return {"containers": {"main": {"requests": {"cpu": cpu}}}}


def test_grpcurl_needs_only_reflection(server):
    grpcurl = require_program("grpcurl")

    def call(method, request):
        command = [grpcurl, "-plaintext", "-d", json.dumps(request), f"unix://{server.socket}", method]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    def state(at=None):
        moment = {"at": {"sequence": at}} if at else {}
        claims = call("dra_store.v1.ReadService/ListClaims", moment).get("claims", [])
        pods = call("dra_store.v1.ReadService/ListPods", moment).get("pods", [])
        return (
            [consumer["name"] for claim in claims for consumer in claim.get("reserved_for", ())],
            [driver["phase"] for claim in claims for driver in claim.get("drivers", ())],
            [pod["allocated"]["containers"]["main"]["requests"]["cpu"] for pod in pods],
        )

    story = [
        ("Reserve", {"pod": POD, "claims": [CLAIM]}, (["worker"], [], [])),
        ("Prepare", {"claim": CLAIM, "driver": GPU, "devices": [GPU_0]}, (["worker"], ["PHASE_PREPARED"], [])),
        ("Allocate", {"pod": POD, "sizing": sizing("100m")}, (["worker"], ["PHASE_PREPARED"], ["100m"])),
        (
            "Resize",
            {"pod": POD, "step": "RESIZE_STEP_ALLOCATED", "sizing": sizing("2")},
            (["worker"], ["PHASE_PREPARED"], ["2"]),
        ),
        ("Unprepare", {"claim": CLAIM, "driver": GPU}, (["worker"], [], ["2"])),
    ]
    before = ([], [], [])
    for method, request, after in story:
        sequence = int(call(f"dra_store.v1.WriteService/{method}", request)["header"]["sequence"])
        assert (state(sequence - 1), state()) == (before, after)
        before = after
    assert call("grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}


def test_a_refusal_carries_facts_that_a_program_can_act_on(server):
    writes = server.writes()
    first = writes.Prepare(writes_pb2.PrepareRequest(claim=CLAIM, driver=GPU, devices=[GPU_0], pod_uids=["p-1"]))

    code, reason, facts = refusal(
        writes.Prepare, writes_pb2.PrepareRequest(claim={"uid": "c-2"}, driver=GPU, devices=[GPU_0])
    )
    assert (code, reason, facts["holder_name"], facts["holder_pods"]) == (
        "FAILED_PRECONDITION",
        "DEVICE_BUSY",
        "ml/train",
        "p-1",
    )
    assert refusal(writes.Unprepare, writes_pb2.UnprepareRequest(claim=CLAIM, driver=GPU, expected_revision=0)) == (
        "ABORTED",
        "REVISION_MISMATCH",
        {"uid": "c-1", "revision": str(first.revision)},
    )
    assert [each["type"] for each in server.events("--claim", "c-2")] == ["prepare_refused"]


@pytest.mark.parametrize(
    ("method", "fields", "field"),
    [
        ("Prepare", {"driver": GPU}, "claim.uid"),
        ("Prepare", {"claim": CLAIM, "driver": GPU, "devices": [{"name": "gpu-0"}]}, "devices.pool"),
        ("Prepare", {"claim": {"uid": "x" * 100_000}, "driver": GPU}, "claim.uid"),
        ("Prepare", {"claim": CLAIM, "driver": GPU, "private_data": {"data": bytes(2**20 + 1)}}, "private_data"),
        ("Allocate", {"pod": POD, "sizing": sizing("2 GB")}, "requests"),
        ("Allocate", {"pod": POD, "sizing": sizing("1e999999999")}, "requests"),
        ("Allocate", {"pod": POD, "sizing": sizing("9" * 1_000_000)}, "requests"),
        ("Resize", {"pod": POD}, "step"),
        ("Resize", {"pod": POD, "step": 99}, "step"),
    ],
)
def test_bad_input_names_its_field_and_logs_nothing(server, method, fields, field):
    before = server.events()

    outcome = refusal(getattr(server.writes(), method), getattr(writes_pb2, f"{method}Request")(**fields))

    assert outcome == ("INVALID_ARGUMENT", "INVALID_INPUT", {"field": field})
    assert server.events() == before


def test_bytes_that_are_no_request_and_oversized_messages_are_refused(server):
    raw = server.channel().unary_unary("/dra_store.v1.WriteService/Prepare")

    assert refusal(raw, b"\xff\xff\xff")[0] == "INVALID_ARGUMENT"
    with pytest.raises(grpc.RpcError) as caught:
        raw(bytes(17 << 20))
    assert caught.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_late_resend_does_not_undo_what_came_after_it_even_across_a_restart(server):
    reserve = writes_pb2.ReserveRequest(pod=POD, claims=[CLAIM], request_id="first")
    original = server.writes().Reserve(reserve)
    server.writes().Unreserve(writes_pb2.UnreserveRequest(pod=POD, claims=[CLAIM]))
    server.kill()
    server.start()

    assert server.writes().Reserve(reserve).header.sequence == original.header.sequence
    assert not server.reads().ListClaims(reads_pb2.ListClaimsRequest()).claims
    other = writes_pb2.ReserveRequest(pod={"uid": "p-2"}, claims=[CLAIM], request_id="first")
    assert refusal(server.writes().Reserve, other)[2] == {"field": "request_id"}


def test_quantities_are_compared_by_value(server):
    writes = server.writes()
    changed = [
        writes.Allocate(writes_pb2.AllocateRequest(pod=POD, sizing=sizing(cpu))).changed
        for cpu in ("0.5", "500m", "501m")
    ]

    assert changed == [True, False, True]


def test_the_commands_of_a_batch_are_independent_and_in_order(server):
    def prepare(uid):
        return {"prepare": {"claim": {"uid": uid}, "driver": GPU, "devices": [GPU_0]}}

    commands = [prepare("a"), prepare("b"), {}, {"unprepare": {"claim": {"uid": "a"}, "driver": GPU}}, prepare("b")]
    [reply] = server.writes().Write(iter([writes_pb2.WriteRequest(commands=commands)]))

    assert [each.error.reason for each in reply.results] == ["", "DEVICE_BUSY", "INVALID_INPUT", "", ""]
    assert reply.header.sequence == reply.results[-1].sequence
    too_many = writes_pb2.WriteRequest(commands=[prepare("c")] * 257)
    assert refusal(lambda batch: list(server.writes().Write(iter([batch]))), too_many)[0] == "INVALID_ARGUMENT"


def test_a_reservation_is_all_or_nothing_up_to_its_limit(stopped_server):
    writes = stopped_server.start("--max-reservations", "2").writes()
    for uid in ("p-2", "p-3"):
        writes.Reserve(writes_pb2.ReserveRequest(pod={"uid": uid}, claims=[CLAIM]))

    outcome = refusal(writes.Reserve, writes_pb2.ReserveRequest(pod=POD, claims=[{"uid": "free"}, CLAIM]))

    assert outcome == ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED", {"limit": "2", "uid": "c-1"})
    assert [claim["uid"] for claim in stopped_server.ask("claims")["items"]] == ["c-1"]


def test_a_cursor_of_another_history_is_noticed(server):
    header = server.writes().Reserve(writes_pb2.ReserveRequest(pod=POD, claims=[CLAIM])).header
    cursors = [
        views_pb2.Cursor(log_id="another", epoch=header.epoch, sequence=1),
        views_pb2.Cursor(log_id=header.log_id, epoch=header.epoch, sequence=header.sequence + 1),
    ]
    for seen in cursors:
        assert refusal(server.reads().ListClaims, reads_pb2.ListClaimsRequest(seen=seen))[1] == "LOG_REPLACED"
