"""Ridge and logistic regression over named features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sut_runtime.checkpoints.estimates import Estimate, Feature, Features, Term

Floats = NDArray[np.float64]

_PENALTY = 3.0  # on the squared weights of standardised features
_BIAS_PENALTY = 0.1  # keeps the log-odds finite when all labels agree
_NEWTON_ITERATIONS = 25
_DIGITS = 5


def fit_linear(
    examples: Sequence[Features], names: Sequence[Feature], targets: Floats, weights: Floats
) -> Estimate:
    design = _Design(examples, names)
    weighted = design.matrix.T * (weights / weights.mean())
    return design.estimate(
        np.linalg.solve(weighted @ design.matrix + design.penalty, weighted @ targets)
    )


def fit_logistic(
    examples: Sequence[Features], names: Sequence[Feature], labels: Floats
) -> Estimate:
    """Fits an estimate of the log-odds that a label is 1."""
    design = _Design(examples, names)
    matrix, solution = design.matrix, np.zeros(len(names) + 1)
    for _ in range(_NEWTON_ITERATIONS):
        predicted = probability(matrix @ solution)
        gradient = matrix.T @ (predicted - labels) + design.penalty @ solution
        curvature = (matrix.T * predicted * (1 - predicted)) @ matrix + design.penalty
        solution -= np.linalg.solve(curvature, gradient)
    return design.estimate(solution)


def probability(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


class _Design:
    """The examples as a matrix of standardised features, with a last column of ones."""

    def __init__(self, examples: Sequence[Features], names: Sequence[Feature]) -> None:
        self._names = names
        self._values = np.array([[one[name] for name in names] for one in examples], np.float64)
        self._mean, deviation = self._values.mean(axis=0), self._values.std(axis=0)
        self._scale = np.where(deviation > 1e-9, deviation, np.inf)  # a constant gets weight 0
        standardised = (self._values - self._mean) / self._scale
        self.matrix = np.column_stack([standardised, np.ones(len(examples))])
        self.penalty = np.diag([_PENALTY] * len(names) + [_BIAS_PENALTY])

    def estimate(self, solution: Floats) -> Estimate:
        """Converts the solution from standardised features back to the features' original units."""
        weights = solution[:-1] / self._scale
        columns = np.array([weights, self._values.min(axis=0), self._values.max(axis=0)])
        terms = {
            name: Term(weight=weight, low=low, high=high)
            for name, (weight, low, high) in zip(
                self._names, columns.round(_DIGITS).T.tolist(), strict=True
            )
            if weight
        }
        return Estimate(
            bias=round(float(solution[-1] - weights @ self._mean), _DIGITS), terms=terms
        )
