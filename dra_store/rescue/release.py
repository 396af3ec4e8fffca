"""Which kubelet the files are for, when nobody says. Only their formats tell, so the answer is a range."""

from dra_store.core.state import State
from dra_store.errors import PreconditionError
from dra_store.kubelet.checkpoint import ACTUATED_FILE, ALLOCATED_FILE, DRA_FILE, POD_STATUS_FILE, releases_of
from dra_store.rescue.host import KubeletDirectory

_SPLIT_FILES_FROM = 33


def describe_releases(releases: tuple[int, int]) -> str:
    first, last = releases
    return f"1.{first}" if first == last else f"1.{first} to 1.{last}"


def last_seen_releases(state: State, directory: KubeletDirectory) -> tuple[int, int]:
    """The first and the last minor release that write the formats last seen. They all write the same."""
    seen = [
        (known.sequence, releases_of(known.format))
        for name in (DRA_FILE, POD_STATUS_FILE, ALLOCATED_FILE, ACTUATED_FILE)
        if (known := state.files.get(name)) and known.format
    ]
    if not seen:
        raise PreconditionError(
            "the log has never read kubelet's files, so it has nothing to put back. "
            "Import a sound copy of them, or run the store with --kubelet-dir."
        )
    # After an upgrade the files change format one by one, so the newest that disagrees is right.
    (_, (first, last)), *older = sorted(seen, reverse=True)
    for _, (other_first, other_last) in older:
        if other_first <= last and first <= other_last:
            first, last = max(first, other_first), min(last, other_last)
    has_split_files = any(directory.files[name].condition != "missing" for name in (ALLOCATED_FILE, ACTUATED_FILE))
    if has_split_files and last < _SPLIT_FILES_FROM:
        raise PreconditionError(
            f"the log last saw kubelet {describe_releases((first, last))}, but {directory.path} holds files of "
            f"1.{_SPLIT_FILES_FROM} or later. Say which release is to start, with --kubelet-version."
        )
    return (max(first, _SPLIT_FILES_FROM) if has_split_files else first), last
