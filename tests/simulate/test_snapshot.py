from random import Random

import pytest

from dra_store.errors import LimitExceededError, NotFoundError, PreconditionError, StoreError
from dra_store.simulate import Snapshot, decode_object, open_snapshot
from tests.script import claim_object, pod_object
from tests.tools import import_steps


def claim(name, pods=(), owner=None, **fields):
    document = claim_object(name, pods, **fields)
    document["metadata"]["ownerReferences"] = (
        [{"name": owner, "uid": f"uid-{owner}", "controller": True}] if owner else []
    )
    return decode_object(document)


def pod(name, *claims):
    return decode_object(pod_object(name, claims))


def summary(snapshot):
    return {
        each.ref.name: (bool(each.status.allocation), [one.name for one in each.status.reserved_for])
        for each in snapshot.claims()
    }


def test_unreserving_deallocates_what_the_pod_owns_or_nobody_else_has():
    snapshot = Snapshot([claim("own", "pq", owner="p"), claim("shared", "pq"), claim("last", "p"), claim("idle")])

    snapshot.unreserve_pod_claims(pod("p", "own", "shared", "last", "idle"))

    assert summary(snapshot) == {
        "own": (False, ["q"]),
        "shared": (True, ["q"]),
        "last": (False, []),
        "idle": (False, []),
    }


def test_removing_a_pods_own_claims_skips_the_missing_and_keeps_other_allocations():
    snapshot = Snapshot([claim("own", "pq", owner="p"), claim("last", "p"), claim("namesakes", owner="other")])

    snapshot.remove_pod_owned_claims(pod("p", "own", "last", "missing", "namesakes"))

    assert summary(snapshot) == {"last": (True, []), "namesakes": (True, [])}


@pytest.mark.parametrize(
    ("operation", "error"),
    [
        (lambda snapshot: snapshot.reserve_pod_claims(pod("p", "free", "missing")), NotFoundError),
        (lambda snapshot: snapshot.reserve_pod_claims(pod("p", "free", "full")), LimitExceededError),
        (lambda snapshot: snapshot.unreserve_pod_claims(pod("q", "full", "missing")), NotFoundError),
        (lambda snapshot: snapshot.add_claims([claim("new"), claim("free", uid="another")]), PreconditionError),
        (lambda snapshot: snapshot.replace_claim(claim("free", uid="another")), PreconditionError),
        (lambda snapshot: snapshot.add_node_slices("empty", []), PreconditionError),
    ],
)
def test_an_operation_that_fails_changes_nothing(operation, error):
    snapshot = Snapshot([claim("free"), claim("full", "q")], {"empty": []}, max_reservations=1)
    before = snapshot.claims()

    with pytest.raises(error):
        operation(snapshot)
    assert snapshot.claims() == before


def test_a_node_without_slices_is_found_but_not_cloned():
    snapshot = Snapshot(node_slices={"empty": []})

    assert (snapshot.node_slices("empty"), snapshot.node_slices("other"), snapshot.clone().node_slices("empty")) == (
        (),
        None,
        None,
    )


@pytest.mark.parametrize("seed", range(5))
def test_forks_behave_like_a_stack_of_copies(seed):
    random, snapshot, copies = Random(seed), Snapshot(), [Snapshot()]
    for _ in range(300):
        name, user = random.choice("abc"), pod(random.choice("pq"), random.choice("abc"))
        method, *arguments = random.choice(
            [
                *[("fork",), ("commit",), ("revert",)],
                ("add_claims", [claim(name, owner=random.choice("pq"))]),
                *[(f"{verb}_claims", user) for verb in ("reserve_pod", "unreserve_pod", "remove_pod_owned")],
            ]
        )
        try:
            getattr(snapshot, method)(*arguments)
        except StoreError:
            continue
        if method == "fork":
            copies.append(copies[-1].clone())
        elif method not in ("commit", "revert"):
            getattr(copies[-1], method)(*arguments)
        elif len(copies) > 1:
            del copies[-2 if method == "commit" else -1]
        assert snapshot.claims() == copies[-1].claims()


def test_a_past_moment_opens_from_a_directory_and_from_a_socket(stopped_server):
    _, time, sequence = import_steps(stopped_server.data, 34, last=5)[3]
    stopped_server.start("--retention-age", "36000d")

    for snapshot in (open_snapshot(stopped_server.data, sequence), open_snapshot(stopped_server.socket, time)):
        assert (snapshot.moment.sequence, len(snapshot.allocated_devices()), len(snapshot.device_classes())) == (
            sequence,
            7,
            2,
        )
        assert [len(each.claims) for each in snapshot.node_info("lab-node").pods] == [1, 1, 1, 1]
        snapshot.remove_node_slices("lab-node")
        assert snapshot.slices() == []
