"""Corpus scores kept line by line, so that they can be worked out for any resample of the lines."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU, MAX_NGRAM_ORDER

_RESAMPLES = 1000
_CHRF_ORDER, _CHRF_BETA = 6, 2  # as in sacreBLEU
_REMEMBERED_PAIRS = 1 << 16  # most of a sweep's outputs are the same at the next threshold
_SENTENCE_BLEU = BLEU(effective_order=True)  # the option only silences a warning here
_LOWEST_MEAN_LOGPROB = -700  # below this the perplexity would overflow


@dataclass(frozen=True)
class LineScores:
    tallies: NDArray[np.float64]  # [lines, tallies]
    quality_of: Callable[[list[float]], float]  # from the tallies' sums; higher is better

    def quality(self) -> float:
        return self.quality_of(self.tallies.sum(axis=0).tolist())

    def of_each_line(self) -> list[float]:
        return [self.quality_of(tallies) for tallies in self.tallies.tolist()]

    def __getitem__(self, lines: slice) -> "LineScores":
        return LineScores(self.tallies[lines], self.quality_of)

    def resampled(self) -> list[float]:
        """Scores bootstrap resamples. Equally many lines get the same draws, so results pair up."""
        rng, lines = np.random.default_rng(0), len(self.tallies)
        draws = (rng.integers(lines, size=lines) for _ in range(_RESAMPLES))
        return [self.quality_of(self.tallies[draw].sum(axis=0).tolist()) for draw in draws]


def bleu(texts: list[str], references: list[str]) -> LineScores:
    tallies = [_bleu_tallies(*pair) for pair in zip(texts, references, strict=True)]
    return LineScores(np.array(tallies, dtype=np.float64), _bleu)


def chrf(texts: list[str], references: list[str]) -> LineScores:
    """Computes the same chrF as sacreBLEU, which does not expose its counts for each line."""
    tallies = [_chrf_tallies(*pair) for pair in zip(texts, references, strict=True)]
    return LineScores(np.array(tallies, dtype=np.float64), _chrf)


def exact(texts: list[str], references: list[str]) -> LineScores:
    """Scores the percentage of texts that equal their reference, ignoring extra white space."""
    pairs = zip(texts, references, strict=True)
    tallies = [(text.split() == reference.split(), 1) for text, reference in pairs]
    return LineScores(np.array(tallies, dtype=np.float64), _percentage)


def agreement(agreed: list[list[bool]]) -> LineScores:
    """Scores the percentage of true values, of which each line has one for each of its tokens."""
    tallies = [(sum(line), len(line)) for line in agreed]
    return LineScores(np.array(tallies, dtype=np.float64), _percentage)


def line_chrf(text: str, reference: str) -> float:
    return _chrf(_chrf_tallies(text, reference))


def inverse_perplexity(logprobs: list[float], lengths: list[int]) -> LineScores:
    return LineScores(np.column_stack([logprobs, lengths]), _inverse_perplexity)


@functools.lru_cache(_REMEMBERED_PAIRS)
def _bleu_tallies(text: str, reference: str) -> list[float]:
    score = _SENTENCE_BLEU.sentence_score(text, [reference])
    return [score.sys_len, score.ref_len, *score.counts, *score.totals]


@functools.lru_cache(_REMEMBERED_PAIRS)
def _chrf_tallies(text: str, reference: str) -> list[float]:
    """Counts, for each n, the n-grams of the text, those of the reference, and the matches."""
    tallies: list[float] = []
    both = ["".join(side.split()) for side in (text, reference)]
    for n in range(1, _CHRF_ORDER + 1):
        written, wanted = (Counter(s[at : at + n] for at in range(len(s) - n + 1)) for s in both)
        tallies += written.total() if wanted else 0, wanted.total(), (written & wanted).total()
    return tallies


def _percentage(sums: list[float]) -> float:
    return 100 * sums[0] / sums[1]


def _chrf(sums: list[float]) -> float:
    orders = [
        order for order in zip(*(sums[at::3] for at in range(3)), strict=True) if all(order[:2])
    ]
    precision: float = sum(matched / written for written, _, matched in orders)
    recall: float = sum(matched / wanted for _, wanted, matched in orders)
    if not precision:
        return 0.0
    weight: int = _CHRF_BETA**2
    return 100 * (1 + weight) * precision * recall / (weight * precision + recall) / len(orders)


def _bleu(sums: list[float]) -> float:
    length, reference_length, *ngrams = map(int, sums)
    matched, total = ngrams[:MAX_NGRAM_ORDER], ngrams[MAX_NGRAM_ORDER:]
    return BLEU.compute_bleu(matched, total, length, reference_length, smooth_method="exp").score


def _inverse_perplexity(sums: list[float]) -> float:
    logprob, tokens = sums
    return math.exp(max(logprob / max(tokens, 1), _LOWEST_MEAN_LOGPROB))
