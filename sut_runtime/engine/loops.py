"""Recognising an output that goes round in circles."""

_MAX_PERIOD = 24
_MIN_ROUNDS, _MIN_TOKENS = 3, 6


def ends_in_loop(ids: list[int], end: int | None = None) -> bool:
    """Whether `ids[:end]` ends with one stretch of tokens several times over."""
    end = len(ids) if end is None else end
    for period in range(1, min(_MAX_PERIOD, end // _MIN_ROUNDS) + 1):
        start = end - max(_MIN_ROUNDS * period, _MIN_TOKENS)
        if start >= 0 and ids[start : end - period] == ids[start + period : end]:
            return True
    return False


def has_loop(ids: list[int]) -> bool:
    # A loop of n tokens has at most n/3 different ones, so at least four tokens are repeats.
    if len(ids) - len(set(ids)) < _MIN_TOKENS - _MIN_TOKENS // _MIN_ROUNDS:
        return False
    return any(ends_in_loop(ids, end) for end in range(_MIN_TOKENS, len(ids) + 1))
