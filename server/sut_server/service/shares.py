"""Memory that clients share, so that none of them can take it all."""

from collections import Counter
from collections.abc import Hashable


class Shares:
    """How many bytes each owner holds. No owner may hold more than would then be left free.

    So one client alone gets half of the capacity, a second a quarter, and so on. There is always
    room left for a client that holds little.
    """

    def __init__(self) -> None:
        self._held: Counter[Hashable] = Counter()
        self.total = 0

    def has_room(self, owner: Hashable, size: int, capacity: int) -> bool:
        """Whether the owner may take `size` bytes more."""
        return self._held[owner] + size <= capacity - self.total - size

    def take(self, owner: Hashable, size: int) -> None:
        self._held[owner] += size
        self.total += size

    def give_back(self, owner: Hashable, size: int) -> None:
        self.take(owner, -size)
        if not self._held[owner]:
            del self._held[owner]
