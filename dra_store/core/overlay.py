"""The state that commands are decided against while their records are not yet on disk."""

from typing import Any

from dra_store.core.state import TABLES, State

_SCALARS = tuple(name for name in State.__struct_fields__ if name not in TABLES)

Changes = dict[str, set[str]]  # table name to the keys that were set or deleted


class _TrackedTable(dict[str, Any]):
    """Reads as fast as a dict, and remembers which keys were written."""

    def __init__(self, table: dict[str, Any]) -> None:
        super().__init__(table)
        self.touched: set[str] = set()

    def __setitem__(self, key: str, value: Any) -> None:
        self.touched.add(key)
        dict.__setitem__(self, key, value)

    def __delitem__(self, key: str) -> None:
        self.touched.add(key)
        dict.__delitem__(self, key)


class Overlay:
    """Two states that share their values: `pending` runs ahead, and `committed` is what readers see.

    Publishing or discarding costs as much as what changed, however large the state is.
    """

    def __init__(self, committed: State) -> None:
        self.committed = committed
        self.pending = committed.copy()
        self._tables = {name: _TrackedTable(getattr(committed, name)) for name in TABLES}
        for name, table in self._tables.items():
            setattr(self.pending, name, table)

    def publish(self) -> Changes:
        return self._carry(self.pending, self.committed)

    def discard(self) -> None:
        self._carry(self.committed, self.pending)

    def _carry(self, origin: State, target: State) -> Changes:
        for name in _SCALARS:
            setattr(target, name, getattr(origin, name))
        changes = {name: table.touched for name, table in self._tables.items() if table.touched}
        for name, keys in changes.items():
            origin_table, target_table = getattr(origin, name), getattr(target, name)
            for key in keys:
                if key in origin_table:
                    target_table[key] = origin_table[key]
                else:
                    target_table.pop(key, None)
            self._tables[name].touched = set()
        return changes
