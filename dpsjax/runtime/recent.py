"""A cache that keeps only what was used lately."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class _Entry(Generic[T]):
    value: T
    size: int = 1


class Recent(Generic[T]):
    """Unlike `functools.lru_cache`, it gives threads that ask at once the same value, and an entry
    may come to count as several."""

    def __init__(self, most: int) -> None:
        self.most, self._lock = most, threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry[T]] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                return entry.value
        made = _Entry(make())
        with self._lock:
            entry = self._entries.setdefault(key, made)
            self._trim()
        return entry.value

    def grow(self, key: Hashable) -> None:
        with self._lock:
            if entry := self._entries.get(key):
                entry.size += 1
                self._trim()

    def _trim(self) -> None:
        while sum(entry.size for entry in self._entries.values()) > self.most:
            self._entries.popitem(last=False)
