"""The findings that a node reports to the fleet."""

from dra_store.fleet.digest import storable
from dra_store.fleet.shipment import OpenFinding
from dra_store.forensics.judge import findings_at
from dra_store.log.history import Reading

MAX_FINDINGS = 200


def open_findings(reading: Reading) -> list[OpenFinding]:
    """The most urgent first."""
    found = findings_at(reading)[:MAX_FINDINGS]
    return [OpenFinding(each.rule, each.severity, each.since, storable(each.summary)) for each in found]
