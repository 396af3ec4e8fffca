"""A mapping whose changes can be taken back, layer by layer."""

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class Layered(Mapping[Key, Item], Generic[Key, Item]):
    """Changes are made in place, and each layer remembers what they replaced.

    So a read costs the same at any depth, a fork costs nothing, and a commit or a revert costs as much as
    that layer changed. Items are never None, which stands for "absent".
    """

    def __init__(self, items: Mapping[Key, Item]) -> None:
        self._items = dict(items)
        self._replaced: list[dict[Key, Item | None]] = []

    def __getitem__(self, key: Key) -> Item:
        return self._items[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def put(self, key: Key, item: Item | None) -> None:
        if self._replaced:
            self._replaced[-1].setdefault(key, self._items.get(key))
        self._store(key, item)

    def fork(self) -> None:
        self._replaced.append({})

    def commit(self) -> None:
        top = self._replaced.pop() if self._replaced else {}
        if self._replaced:
            for key, old in top.items():
                self._replaced[-1].setdefault(key, old)

    def revert(self) -> None:
        for key, old in (self._replaced.pop() if self._replaced else {}).items():
            self._store(key, old)

    def _store(self, key: Key, item: Item | None) -> None:
        if item is None:
            self._items.pop(key, None)
        else:
            self._items[key] = item
