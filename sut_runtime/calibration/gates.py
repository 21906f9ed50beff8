"""Fits a cascade's gates, and the loss that they tolerate at each threshold."""

from collections.abc import Sequence

import numpy as np

from sut_runtime.calibration.fitting import Floats, fit_linear
from sut_runtime.calibration.samples import Sample
from sut_runtime.checkpoints.estimates import FEATURES, SOURCE_FEATURES, Features, Gate
from sut_runtime.errors import SutError

# The translations of one kind of text: by stage, then threshold (deepest last), then line.
Kind = Sequence[Sequence[Sequence[Sample]]]

# A reader minds a bad translation more than they value a lucky one, so a gain over the last stage
# counts for only this much of an equal loss.
_GAIN_WEIGHT = 0.3
# A stage's output is judged only if it might turn out to lose nothing. It would have to beat the
# estimate that was made from the source, and by at most this many standard deviations.
_HOPELESS_DEVIATIONS = 2.5
_TOLERANCES, _TRIED_TOLERANCES = 41, 300


def fit_gates(names: Sequence[str], kinds: Sequence[Kind]) -> tuple[list[Gate], list[float]]:
    """Returns a gate for each of the named stages but the last, and the tolerances."""
    gates = [_fit_gate(name, stage, kinds) for stage, name in enumerate(names[:-1])]
    return gates, _tolerances(gates, kinds)


def _fit_gate(name: str, stage: int, kinds: Sequence[Kind]) -> Gate:
    examples: list[Features] = []
    rows = []
    for kind in kinds:
        last = kind[-1][-1]
        for run in kind[stage]:
            for sample, rival in zip(run, last, strict=True):
                if sample.features is not None:
                    loss = rival.chrf - sample.chrf
                    examples.append(sample.features)
                    # Each kind of text counts equally, however many lines it has.
                    rows.append((max(loss, _GAIN_WEIGHT * loss), 1 / len(last)))
    if not examples:
        raise SutError(f"the data has no words that '{name}' can read; leave that stage out")
    losses, weights = np.array(rows).T
    from_source = fit_linear(examples, SOURCE_FEATURES, losses, weights)
    from_output = fit_linear(examples, FEATURES, losses, weights)
    deviation = float(np.std([from_output(one) - from_source(one) for one in examples]))
    cutoff = round(_HOPELESS_DEVIATIONS * deviation, 4)
    return Gate(from_source=from_source, from_output=from_output, judged_up_to=cutoff)


def _tolerances(gates: list[Gate], kinds: Sequence[Kind]) -> list[float]:
    """Spaces the tolerances so that the cost of the dearest kind of text rises evenly.

    They end where that kind costs as much as the last stage alone, since threshold 1 is a better
    choice from there on. So a threshold means about the same cost with any gates.
    """
    estimates = [
        [_estimates(gate, runs[-1]) for gate, runs in zip(gates, kind, strict=False)]
        for kind in kinds
    ]
    losses = np.concatenate([loss for kind in estimates for _, loss in kind])
    tried = np.quantile(losses[np.isfinite(losses)], np.linspace(1, 0, _TRIED_TOLERANCES))
    by_kind = [_costs(*pair, tried) for pair in zip(kinds, estimates, strict=True)]
    costs = np.maximum.accumulate(np.max(by_kind, axis=0))
    wanted = np.linspace(costs[0], min(costs[-1], 1), _TOLERANCES)
    return [round(value, 4) for value in np.interp(wanted, costs, tried).tolist()]


def _estimates(gate: Gate, run: Sequence[Sample]) -> tuple[Floats, Floats]:
    """Returns for each line the least tolerance at which the stage runs, and is also trusted."""
    rows = []
    for sample in run:
        if sample.features is None:
            rows.append((np.inf, np.inf))
        elif (loss := gate.from_source(sample.features)) > gate.judged_up_to:
            rows.append((loss, loss))
        else:
            rows.append((-np.inf, gate.from_output(sample.features)))
    runs_from, trusted_from = np.array(rows).T
    return runs_from, trusted_from


def _costs(kind: Kind, estimates: list[tuple[Floats, Floats]], tolerances: Floats) -> Floats:
    """Returns the kind's MACs at each tolerance, as a share of the last stage's."""
    *earlier, last = (np.array([sample.macs for sample in runs[-1]], np.float64) for runs in kind)
    tolerance, total = tolerances[:, None], np.zeros(len(tolerances))
    is_waiting = np.ones((len(tolerances), len(last)), bool)
    for macs, (runs_from, trusted_from) in zip(earlier, estimates, strict=True):
        total += (is_waiting & (runs_from <= tolerance)) @ macs
        is_waiting &= trusted_from > tolerance
    total += is_waiting @ last
    return total / max(float(last.sum()), 1)
