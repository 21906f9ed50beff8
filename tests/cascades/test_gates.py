"""The fit of the gates and the choice of the presets, on made-up samples."""

import random

import numpy as np
import pytest

from sut_runtime.calibration import scores
from sut_runtime.calibration.cascade_presets import compare, derive_cascade_presets
from sut_runtime.calibration.gates import fit_gates
from sut_runtime.calibration.samples import Sample
from sut_runtime.checkpoints.calibration import Presets
from sut_runtime.checkpoints.estimates import FEATURES, Loss
from sut_runtime.text.corpus import Line


def kind(lines, loss, length=0):
    """A small stage loses `loss(features)` chrF to the last, for a fifth of its MACs."""
    rng, small, last = random.Random(0), [], []
    for _ in range(lines):
        features = {name: rng.gauss(0, 1) for name in FEATURES}
        features["length"] += length
        small.append(Sample(Line("", ""), "", features, 50 - loss(features), 20))
        last.append(Sample(Line("", ""), "", features, 50, 100))
    return [[small], [last]]


def test_a_gate_learns_the_loss_and_the_dearest_kind_costs_evenly_more_up_to_the_last_stage():
    def loss(features):
        return 20 + 2 * features["length"] + 4 * features["mean_surprise"]

    easy, hard = kind(1000, loss, length=-3), kind(1000, loss)
    (gate,), tolerances = fit_gates(["small", "last"], [easy, hard])
    assert gate.from_source.terms["length"].weight == pytest.approx(2, abs=0.3)
    assert gate.from_output.terms["mean_surprise"].weight == pytest.approx(4, abs=0.1)

    def cost(features, tolerance):
        if (before := gate.from_source(features)) > gate.judged_up_to:
            return 0.2 if before <= tolerance else 1
        return 0.2 if gate.from_output(features) <= tolerance else 1.2

    costs = [np.mean([cost(s.features, t) for s in hard[0][0]]) for t in tolerances[::5]]
    assert costs == pytest.approx(np.linspace(0.2, 1, 9), abs=0.02)


def test_a_gain_counts_for_less_than_a_loss_and_a_small_kind_for_as_much_as_a_large():
    kinds = [kind(900, lambda _: -10), kind(100, lambda _: 10)]
    (gate,), _ = fit_gates(["small", "last"], kinds)
    estimates = [gate.from_source(sample.features) for sample in kinds[0][0][0]]
    assert np.mean(estimates) == pytest.approx((10 - 3) / 2, abs=0.5)


def test_a_comparison_counts_the_lines_that_come_out_much_worse():
    references = ["Guten Morgen.", "Gute Nacht.", "Danke schön.", "Bis morgen."]
    last, worse = (scores.chrf(t, references) for t in (references, ["x", *references[1:]]))
    loss, same = compare("a", {1: (last, 100), 0.5: (worse, 40)}, left_out=True)
    assert (loss.much_worse, loss.cost, same.chrf, same.cost) == (0.25, 0.4, 0, 1)
    assert loss.chrf_bound > loss.chrf == round(100 - worse.quality(), 2)


def presets_of(curve):
    """From each threshold's loss and cost on each kind of text."""
    fields = {"data": "", "left_out": True, "much_worse": 0.0}
    return derive_cascade_presets(
        [
            Loss(
                halting_threshold=threshold, chrf=loss - 0.25, chrf_bound=loss, cost=cost, **fields
            )
            for threshold, kinds in (curve | {1: [(0, 1)] * 2}).items()
            for loss, cost in kinds
        ]
    )


def test_a_preset_must_hold_on_its_worst_kind_of_text_and_at_every_higher_threshold():
    curve = {
        0: [(20, 0.1), (-30, 0.1)],
        0.2: [(4, 0.2), (-9, 0.1)],
        0.3: [(0.5, 0.3), (-9, 0.1)],  # This one is only lucky.
        0.4: [(3, 0.4), (-9, 0.1)],
        0.6: [(0.9, 0.6), (1.1, 0.2)],  # Its loss is within 1, but not surely so.
        0.8: [(0.5, 0.8), (0.9, 0.3)],
    }
    assert presets_of(curve) == Presets(fastest=0.2, fast=0.6, balanced=0.8, best=1)


def test_a_preset_that_would_save_nothing_on_some_kind_is_the_last_stage():
    curve = {0: [(4, 0.1), (0, 0.1)], 0.5: [(0, 1.1), (0, 0.2)]}
    assert presets_of(curve) == Presets(fastest=0, fast=1, balanced=1, best=1)
