from collections.abc import Iterator
from typing import get_args

import click

from dra_store.cli.options import Target, at_option, output_option, target_options
from dra_store.cli.output import Output, Row, print_view
from dra_store.cli.picking import picked
from dra_store.core.ownership import name_pod, pods_of
from dra_store.core.selection import ClaimFilter, select_claims
from dra_store.core.state import Phase
from dra_store.core.views import ClaimView, PreparationView
from dra_store.log.history import Reading
from dra_store.log.moments import At
from dra_store.model.times import format_age

_COLUMNS = ("NAMESPACE", "NAME", "DRIVER", "PHASE", "DEVICES", "PODS", "AGE", "WITNESSES")


@click.command()
@click.argument("names", nargs=-1, metavar="[CLAIM]...")
@target_options
@at_option
@output_option
@click.option("-n", "--namespace", default="", help="Only claims in this namespace.")
@click.option("--pod", help="Only claims that this pod uses.")
@click.option("--driver", default="", help="Only claims of this driver.")
@click.option("--phase", type=click.Choice(get_args(Phase)), help="Only claims that a driver has in this phase.")
def command(
    names: tuple[str, ...],
    target: Target,
    at: At,
    output: Output,
    namespace: str,
    pod: str | None,
    driver: str,
    phase: Phase | None,
) -> None:
    """List the claims on the node, with their devices and pods."""
    reading = target.read(at)
    state = reading.state
    uids, pod_uids = picked(state, "claim", names), picked(state, "pod", [pod] if pod else [])
    claims = [
        claim
        for claim in select_claims(state, ClaimFilter(namespace=namespace, driver=driver, phase=phase))
        if (uids is None or claim.uid in uids)
        and (pod_uids is None or pod_uids.intersection(pods_of(state.claims[claim.uid])))
    ]
    claims.sort(key=lambda claim: (claim.namespace, claim.name))
    print_view(reading, output, claims, _COLUMNS, (row for claim in claims for row in _rows(reading, claim)), "claims")


def _rows(reading: Reading, claim: ClaimView) -> Iterator[Row]:
    known = reading.state.claims[claim.uid]
    pods = [name_pod(reading.state, known, uid) for uid in claim.pod_uids or pods_of(known)]
    pod_names = sorted(pod.name or pod.uid for pod in pods)
    witnesses = [account.witness for account in claim.accounts]
    name = claim.name or claim.uid
    if not claim.drivers:
        yield claim.namespace, name, None, None, None, pod_names, None, witnesses
    for each in claim.drivers:
        devices = [device.identity(each.driver).name for device in each.devices]
        age = format_age(reading.now - each.since)
        yield claim.namespace, name, each.driver, _phase(each), devices, pod_names, age, witnesses


def _phase(preparation: PreparationView) -> str:
    if preparation.unknown:
        return "unknown"
    return f"{preparation.phase}(stale)" if preparation.stale else preparation.phase
