"""Learns which words translate each other, from how often they occur in the same pair."""

from collections import Counter
from collections.abc import Iterable

Word = tuple[int, ...]

_MIN_PAIRS = 3
_MIN_DICE = 0.4
_MAX_SHARE = 0.004  # a word in more of the pairs is a function word, and is never replaced


def learn_lexicon(pairs: Iterable[tuple[set[Word], set[Word]]]) -> dict[Word, Word]:
    """Maps uncommon source words to the target word that usually goes with each."""
    listed = list(pairs)
    sources = Counter(word for source, _ in listed for word in source)
    targets = Counter(word for _, target in listed for word in target)
    most = max(_MAX_SHARE * len(listed), _MIN_PAIRS)
    together: Counter[tuple[Word, Word]] = Counter()
    for source, target in listed:
        partners = [word for word in target if _MIN_PAIRS <= targets[word] <= most]
        together.update(
            (word, partner)
            for word in source
            if _MIN_PAIRS <= sources[word] <= most
            for partner in partners
        )
    best: dict[Word, tuple[float, Word]] = {}
    for (word, partner), count in together.items():
        dice = 2 * count / (sources[word] + targets[partner])
        if count >= _MIN_PAIRS and (dice, partner) > best.get(word, (_MIN_DICE, partner)):
            best[word] = (dice, partner)
    return {word: partner for word, (_, partner) in best.items()}
