"""The small fitted models that judge a translation: a confidence, and a cascade's gates."""

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args

from sut_runtime.records import Items, Record, option

# `features_of` computes these for a translated passage.
SourceFeature = Literal[
    "length", "pieces_per_word", "rarity", "rarest", "protected", "unseen_words", "unseen_pairs"
]
OutputFeature = Literal[
    "mean_surprise",
    "worst_surprise",
    "length_ratio",
    "length_mismatch",
    "input_depth",
    "output_depth",
    "unknown",
    "broken",
    "unseen_output_words",
    "unseen_output_pairs",
]
Feature = Literal[SourceFeature, OutputFeature]
Features = Mapping[Feature, float]

SOURCE_FEATURES: tuple[Feature, ...] = get_args(SourceFeature)
FEATURES: tuple[Feature, ...] = get_args(Feature)


class Term(Record):
    """A feature's weight, and the range seen in fitting. Outliers are clamped to that range."""

    weight: float
    low: float
    high: float


class Estimate(Record):
    """A weighted sum of features."""

    bias: float
    terms: dict[Feature, Term]

    def __call__(self, features: Features) -> float:
        return self.bias + sum(
            term.weight * min(max(features[name], term.low), term.high)
            for name, term in self.terms.items()
        )


class Gate(Record):
    """Estimates how much chrF a passage loses by halting at this stage instead of the last."""

    from_source: Estimate
    from_output: Estimate
    # If `from_source` is at most this, the stage always runs and `from_output` judges its output.
    # Above it, `from_source` alone decides, so that the stage does not run in vain.
    judged_up_to: float

    def model_post_init(self, _: Any) -> None:
        if not self.from_source.terms.keys() <= set(SOURCE_FEATURES):
            raise ValueError(f"from_source may use only {', '.join(SOURCE_FEATURES)}")

    @property
    def reads_seen_text(self) -> bool:
        return any(name.startswith("unseen_") for name in self.from_output.terms)


class Loss(Record):
    """How a cascade compares with its last stage, on one kind of text at one threshold."""

    data: str
    left_out: bool  # True if other gates stood in, which were fitted without this kind of text.
    halting_threshold: float
    chrf: float  # how much lower it is; negative for a gain
    chrf_bound: float  # The loss is at most this in four of five resamples of the lines.
    much_worse: float  # the share of lines that lose 20 chrF or more
    cost: float  # MACs, as a share of the last stage's


class Band(Record):
    """The held-out outputs whose confidence lay in one range."""

    outputs: int
    mean_confidence: float
    share_good: float


class Confidence(Record):
    """The probability that a passage's chrF against its reference is at least `good_chrf`."""

    source: str
    target: str
    stage: str | None = None  # in a cascade
    log_odds: Estimate
    good_chrf: float
    data: str
    lines: int
    # The rest is measured by cross-validation.
    auc: float | None = option(None, ge=0, le=1)  # None if all outputs were good, or none
    calibration_error: float = option(ge=0, le=1)  # mean gap of confidence and share_good
    bands: Items[Band]

    def __call__(self, features: Features) -> float:
        return 0.5 + 0.5 * math.tanh(self.log_odds(features) / 2)
