"""Corpus scores kept line by line, so that they can be worked out for any resample of the lines."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU, MAX_NGRAM_ORDER

_RESAMPLES = 1000
_LOWEST_MEAN_LOGPROB = -700  # or the perplexity would overflow


@dataclass(frozen=True)
class LineScores:
    tallies: NDArray[np.float64]  # [lines, tallies]
    quality_of: Callable[[list[float]], float]  # from the tallies' sums; higher is better

    def quality(self) -> float:
        return self.quality_of(self.tallies.sum(axis=0).tolist())

    def resampled(self) -> list[float]:
        """A bootstrap. The draws depend on the number of lines alone, so two of them are paired."""
        rng, lines = np.random.default_rng(0), len(self.tallies)
        draws = (rng.integers(lines, size=lines) for _ in range(_RESAMPLES))
        return [self.quality_of(self.tallies[draw].sum(axis=0).tolist()) for draw in draws]


def bleu(texts: list[str], references: list[str]) -> LineScores:
    metric = BLEU(effective_order=True)  # which leaves the tallies alone, and silences a warning
    scores = (metric.sentence_score(t, [r]) for t, r in zip(texts, references, strict=True))
    tallies = [[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores]
    return LineScores(np.array(tallies, dtype=np.float64), _bleu)


def inverse_perplexity(logprobs: list[float], lengths: list[int]) -> LineScores:
    return LineScores(np.column_stack([logprobs, lengths]), _inverse_perplexity)


def _bleu(sums: list[float]) -> float:
    length, reference_length, *ngrams = map(int, sums)
    matched, total = ngrams[:MAX_NGRAM_ORDER], ngrams[MAX_NGRAM_ORDER:]
    return BLEU.compute_bleu(matched, total, length, reference_length, smooth_method="exp").score


def _inverse_perplexity(sums: list[float]) -> float:
    logprob, tokens = sums
    return math.exp(max(logprob / max(tokens, 1), _LOWEST_MEAN_LOGPROB))
