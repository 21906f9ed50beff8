"""A compact record of the words, and pairs of neighbouring words, that a translator was trained on.

A model's own probabilities do not show what it never learnt: it translates an unfamiliar phrase
fluently and wrongly. This record does show it, so gates and confidences read it as a feature.
"""

import itertools
import random
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sut_runtime.files import blaming
from sut_runtime.text.corpus import Line
from sut_runtime.text.tokenizer import Language

SEEN_FILE = "seen.hashes"  # It holds sorted, little-endian 32-bit hashes and nothing else.

_WORD = re.compile(r"\w+|[^\w\s]")  # A punctuation mark counts as a word.
_LEAST_COUNT = 2  # What a model saw only once, it has hardly learnt.
_MAX_LINES = 1_000_000  # A larger corpus is sampled.


class SeenText:
    def __init__(self, hashes: ArrayLike = ()) -> None:
        self._hashes: NDArray[np.uint32] = np.sort(np.asarray(hashes, np.uint32))

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Reads a model folder's record. A folder without one gets an empty record."""
        if not (folder / SEEN_FILE).exists():
            return cls()
        with blaming(folder / SEEN_FILE) as path:
            return cls(np.frombuffer(path.read_bytes(), "<u4"))

    def to_bytes(self) -> bytes:
        return self._hashes.astype("<u4").tobytes()

    def extended(self, lines: Sequence[Line]) -> "SeenText":
        """Returns the record of a model that is also trained on these lines."""
        if len(lines) > _MAX_LINES:
            lines = random.Random(0).sample(lines, _MAX_LINES)
        lists = (
            hashes
            for line in lines
            for hashes in (*_hashes(line.source, "source"), *_hashes(line.target, "target"))
        )
        every = np.fromiter(itertools.chain.from_iterable(lists), np.uint32)
        hashes, counts = np.unique(every, return_counts=True)
        return SeenText(np.union1d(self._hashes, hashes[counts >= _LEAST_COUNT]))

    def shares(self, text: str, language: Language) -> tuple[float, float]:
        """Returns the share of the text's words that are in the record, and that of its pairs."""
        if not len(self._hashes):
            return 0.0, 0.0
        words, pairs = _hashes(text, language)
        return self._share(words), self._share(pairs)

    def _share(self, hashes: list[int]) -> float:
        wanted = np.array(hashes, np.uint32)
        nearest = self._hashes.take(self._hashes.searchsorted(wanted), mode="clip")
        return int((nearest == wanted).sum()) / max(len(hashes), 1)


def _hashes(text: str, language: Language) -> tuple[list[int], list[int]]:
    """Hashes each word, and each pair. The text's start and end count as words in a pair."""
    words = _WORD.findall(text.lower())
    pairs = map(" ".join, itertools.pairwise(["", *words, ""]))
    seed = zlib.crc32(language.encode())
    return (
        [zlib.crc32(word.encode(), seed) for word in words],
        [zlib.crc32(pair.encode(), seed) for pair in pairs],
    )
