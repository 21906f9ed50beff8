import math

import numpy as np
import pytest
import sacrebleu

from sut_runtime.calibration import scores
from sut_runtime.calibration.presets import derive_presets
from sut_runtime.checkpoints.calibration import Point, Presets
from tests.cascades.made import NUMBERS
from tests.conformance import SENTENCES

SHORT = SENTENCES[:8]


def presets_of(curve):
    """From each threshold's scores by line, whose mean stands in for BLEU."""
    line_scores = [
        scores.LineScores(np.column_stack([lines, np.ones(len(lines))]), lambda s: s[0] / s[1])
        for lines in curve.values()
    ]
    points = [
        Point(**NUMBERS | {"halting_threshold": threshold, "bleu": score.quality()})
        for threshold, score in zip(curve, line_scores, strict=True)
    ]
    return derive_presets(points, line_scores)


def test_one_lucky_point_sets_no_preset():
    curve = {0: [20], 0.1: [36], 0.2: [39.8], 0.3: [37.6], 0.5: [39.7], 0.7: [40.1], 1: [39.9]}
    assert presets_of(curve) == Presets(fastest=0.1, fast=0.2, balanced=0.5, best=0.7)


@pytest.mark.parametrize(("lines", "balanced"), [(100, 0.9), (4000, 0.5)])
def test_a_share_that_is_only_just_kept_takes_many_lines_to_believe(lines, balanced):
    top = np.linspace(5, 75, lines)  # a spread that cancels only if the resamples are paired
    scatter = np.resize([3, -3], lines)
    presets = presets_of({0.5: top - 0.3 + scatter, 0.9: top - 0.1, 1: top})
    assert presets == Presets(fastest=0.5, fast=0.5, balanced=balanced, best=1)


@pytest.mark.parametrize(
    ("texts", "references"),
    [
        ([s["runs"]["0.5"]["greedy_text"] for s in SHORT], [s["reference"] for s in SHORT]),
        (["", "Geh weg, du da!"], ["Ja.", "Geh du nur weg!"]),
        (["Ja"], ["Ja"]),
        ([""], ["Ja."]),
    ],
)
def test_bleu_by_line_adds_up_to_sacrebleus(texts, references):
    expected = sacrebleu.corpus_bleu(texts, [references]).score
    assert scores.bleu(texts, references).quality() == pytest.approx(expected)


def test_perplexity_weighs_lines_by_their_tokens():
    by_line = scores.inverse_perplexity([-1.0, -9.0], [1, 3])
    assert by_line.quality() == pytest.approx(math.exp(-2.5))
    assert {round(math.log(quality), 6) for quality in by_line.resampled()} == {-1, -2.5, -3}
