"""The DRA snapshot of any moment, to fork and simulate on. Only the names below are public."""

from dra_store.model.decode import decode_object
from dra_store.model.objects import to_manifest
from dra_store.simulate.moments import open_snapshot
from dra_store.simulate.snapshot import NodeInfo, PodInfo, Snapshot

__all__ = ["NodeInfo", "PodInfo", "Snapshot", "decode_object", "open_snapshot", "to_manifest"]
