"""Results that are kept for as long as memory allows."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

T = TypeVar("T")

CACHE_BYTES = 384 * 2**20
_SMALL_BYTES = 2**16
_COSTLY = 8
"""An item is costly if so many times its size was computed on the way to it."""


class Cache:
    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._costly: dict[Hashable, int] = {}
        self._bytes = self._computed = 0

    def clear(self) -> None:
        self._items.clear()
        self._costly.clear()
        self._bytes = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._items:
            self._items.move_to_end(key)
            known: T = self._items[key][0]
            return known
        before, result = self._computed, compute()
        self._items[key] = result, (size := _bytes(result))
        costly = size > _SMALL_BYTES and self._computed - before > _COSTLY * size
        if costly and sum(self._costly.values()) + size <= CACHE_BYTES // 4:
            self._costly[key] = size
        self._bytes += size
        self._computed += size
        while self._bytes > CACHE_BYTES and len(self._items) > 1:
            self._bytes -= self._items.pop(evicted := self._least_needed(key))[1]
            self._costly.pop(evicted, None)
        return result

    def _least_needed(self, newest: Hashable) -> Hashable:
        """The oldest large, cheap item. Any other, such as some sums of rows, may have cost many of those."""
        large = (key for key, (_, size) in self._items.items() if size > _SMALL_BYTES and key != newest)
        return next((key for key in large if key not in self._costly), next(iter(self._items)))


def _bytes(item: Any) -> int:
    if is_dataclass(item):
        return sum(_bytes(getattr(item, field.name)) for field in fields(item))
    if isinstance(item, Mapping | tuple | list):
        return sum(map(_bytes, item.values() if isinstance(item, Mapping) else item))
    return int(getattr(item, "nbytes", 0))
