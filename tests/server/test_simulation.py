import json

from dra_store.v1 import simulation_pb2 as pb
from dra_store.v1.simulation_pb2_grpc import SimulationServiceStub
from tests.script import claim_object, pod_object
from tests.tools import import_steps


def operation(kind, *objects, **fields):
    return pb.Operation(kind=f"OPERATION_KIND_{kind}", objects_json=[json.dumps(each) for each in objects], **fields)


def test_operations_run_in_order_on_a_copy_of_a_past_moment(stopped_server):
    at = {"sequence": import_steps(stopped_server.data, 34, last=5)[3][2]}
    server = stopped_server.start("--retention-age", "36000d")
    before, two_drivers = server.events(), {"namespace": "default", "name": "two-drivers"}
    operations = [
        operation("LIST_ALLOCATED_DEVICES"),
        operation("FORK"),
        operation("UNRESERVE_POD_CLAIMS", **two_drivers),
        operation("LIST_ALLOCATED_DEVICES"),
        operation("REVERT"),
        operation("LIST_ALLOCATED_DEVICES"),
        operation("RESERVE_POD_CLAIMS", pod_object("new", ["absent"])),
        operation("ADD_CLAIMS", claim_object("absent")),
        operation("RESERVE_POD_CLAIMS", pod_object("new", ["absent"])),
        operation("GET_CLAIM", namespace="ml", name="absent"),
        operation("GET_NODE", name="lab-node"),
        operation("ADD_CLAIMS", pod_object("wrong-kind")),
        operation("BUILD"),
        operation("GET_NODE_SLICES", name="lab-node"),
    ]

    results = SimulationServiceStub(server.channel()).Simulate(pb.SimulateRequest(operations=operations, at=at)).results

    assert [len(results[index].devices) for index in (0, 3, 5)] == [7, 2, 7]
    assert {index: each.error.reason for index, each in enumerate(results) if each.error.reason} == {
        6: "NOT_FOUND",
        11: "INVALID_INPUT",
    }
    assert json.loads(results[9].objects[0].json)["status"]["reservedFor"][0]["name"] == "new"
    assert (len(results[10].objects), len(results[10].pods)) == (2, 4)
    assert not results[13].found
    assert server.events() == before


def test_every_operation_is_served(server):
    kinds = [number for number in pb.OperationKind.values() if number]
    request = pb.SimulateRequest(operations=[pb.Operation(kind=kind, name="x") for kind in kinds])

    results = SimulationServiceStub(server.channel()).Simulate(request).results

    assert len(results) == len(kinds)
    assert {each.error.reason for each in results} == {"", "NOT_FOUND", "INVALID_INPUT"}
