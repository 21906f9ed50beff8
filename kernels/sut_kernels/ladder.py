"""The numbers of rows for which a GPU's calls are compiled and recorded. Each is a *rung*."""

_LOWEST_RUNG = 4


def ladder(capacity: int) -> list[int]:
    """Powers of two, then the capacity."""
    powers = (1 << n for n in range(capacity.bit_length()))
    return [size for size in powers if _LOWEST_RUNG <= size < capacity] + [capacity]
