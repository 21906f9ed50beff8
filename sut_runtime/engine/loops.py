"""Recognises an output that is stuck repeating itself."""

_MAX_PERIOD = 24
_MIN_ROUNDS, _MIN_TOKENS = 3, 6


def ends_in_loop(ids: list[int], end: int | None = None) -> bool:
    """Say whether `ids[:end]` ends with one stretch of tokens repeated several times."""
    end = len(ids) if end is None else end
    for period in range(1, min(_MAX_PERIOD, end // _MIN_ROUNDS) + 1):
        start = end - max(_MIN_ROUNDS * period, _MIN_TOKENS)
        if start >= 0 and ids[start : end - period] == ids[start + period : end]:
            return True
    return False


def has_loop(ids: list[int]) -> bool:
    # A loop's last three tokens have occurred before, so only such places need the full check.
    seen = set()
    for end, last in enumerate(zip(ids, ids[1:], ids[2:], strict=False), start=3):
        if last in seen and ends_in_loop(ids, end):
            return True
        seen.add(last)
    return False
