"""The names given to a command that lists a view."""

from collections.abc import Sequence

from dra_store.core.state import State
from dra_store.errors import NotFoundError
from dra_store.log.names import NamedKind, matching, names_in_state


def picked(state: State, kind: NamedKind, texts: Sequence[str]) -> set[str] | None:
    """The ids that were named, or None for all if there were no names."""
    if not texts:
        return None
    names, ids = names_in_state(state, kind), set()
    for text in texts:
        if not (found := matching(kind, text, names)):
            raise NotFoundError(
                f"there is no {kind} {text} at sequence {state.sequence}. "
                f"`dra-store log --{kind} {text}` also finds one that has gone."
            )
        ids.update(found)
    return ids
