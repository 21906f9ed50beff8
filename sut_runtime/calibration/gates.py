"""Fits a cascade's gates, and the chrF loss that they tolerate at each threshold."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from sut_runtime.calibration.fitting import Floats, fit_linear
from sut_runtime.calibration.samples import Sample
from sut_runtime.checkpoints.estimates import FEATURES, SOURCE_FEATURES, Features, Gate
from sut_runtime.errors import SutError

Runs = Sequence[Sequence[Sample]]  # one stage's samples, by threshold (deepest last), then line

# A stage's run is wasted if its output is then rejected. On the dev set, the runs at risk of that
# may together cost at most this share of the last stage's MACs.
_MOST_WASTE = 0.15
# A stage is skipped if, just to equal the last stage, its output would have to beat the estimate
# made from the source by this many standard deviations.
_HOPELESS_DEVIATIONS = 2.5
_TOLERANCES = 41


def fit_gates(stages: Mapping[str, Runs], last: Sequence[Sample]) -> tuple[list[Gate], list[float]]:
    """Returns a gate for each stage but the last, and the tolerances."""
    gates, waste = [], _MOST_WASTE * sum(sample.macs for sample in last)
    for number, (name, runs) in enumerate(stages.items()):
        gate, spent = _fit_gate(name, runs, last, waste / (len(stages) - number))
        gates.append(gate)
        waste -= spent
    return gates, _spread(gates, [runs[-1] for runs in stages.values()])


def _fit_gate(name: str, runs: Runs, last: Sequence[Sample], waste: float) -> tuple[Gate, float]:
    """Fits a gate that risks at most `waste` MACs. Returns it and the MACs that it does risk."""
    examples: list[Features] = []
    rows = []
    for run in runs:
        for sample, rival in zip(run, last, strict=True):
            if sample.features is not None:
                examples.append(sample.features)
                rows.append((rival.chrf - sample.chrf, sample.macs / len(runs)))
    if not examples:
        raise SutError(f"the data has no words that '{name}' can read; leave that stage out")
    losses, macs = np.array(rows).T
    weights = np.ones(len(losses))
    from_source = fit_linear(examples, SOURCE_FEATURES, losses, weights)
    from_output = fit_linear(examples, FEATURES, losses, weights)
    before, after = (np.array([*map(fit, examples)]) for fit in (from_source, from_output))
    cutoff = min(_affordable(before, macs, waste), _HOPELESS_DEVIATIONS * np.std(after - before))
    gate = Gate(from_source=from_source, from_output=from_output, judged_up_to=round(cutoff, 4))
    return gate, macs[before <= cutoff].sum()


def _affordable(estimates: Floats, macs: Floats, budget: float) -> float:
    """Returns the highest cutoff for which the examples estimated below it fit the MAC budget."""
    order = np.argsort(estimates)
    over = estimates[order][np.cumsum(macs[order]) > budget]
    return float(over[0]) - 1e-3 if len(over) else math.inf


def _spread(gates: list[Gate], runs: list[Sequence[Sample]]) -> list[float]:
    """Spaces the tolerances so that, from each to the next, equally many passages move on."""
    moves = []
    for samples in zip(*runs, strict=True):
        least = math.inf  # a passage leaves a stage only if it has left all before it
        for gate, sample in zip(gates, samples, strict=True):
            if sample.features is not None:
                loss = gate.from_source(sample.features)
                if loss <= gate.judged_up_to:
                    loss = gate.from_output(sample.features)
                least = min(least, loss)
                moves.append(least)
    return [
        round(value, 4) for value in np.quantile(moves, np.linspace(1, 0, _TOLERANCES)).tolist()
    ]
