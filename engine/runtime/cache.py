"""Keep results in memory, up to a bound."""

from collections import OrderedDict
from collections.abc import Hashable

_BYTES_PER_ENTRY = 300  # Python's own, so that empty values are bounded too


class Cache[K: Hashable, V]:
    """Forgets what was used longest ago. For one thread."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.bytes = most_bytes, 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def __getitem__(self, key: K) -> V:
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: K, value: V, size: int = 0) -> None:
        self.bytes -= self._entries.pop(key, (None, 0))[1]
        self._entries[key] = value, size + _BYTES_PER_ENTRY
        self.bytes += size + _BYTES_PER_ENTRY
        while self.bytes > self.most_bytes:
            self.bytes -= self._entries.popitem(last=False)[1][1]
