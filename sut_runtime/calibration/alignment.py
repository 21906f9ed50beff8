"""Detects references that are not translations of their lines."""

import statistics
from collections.abc import Sequence

from sut_runtime.calibration import scores
from sut_runtime.calibration.samples import Sample
from sut_runtime.errors import SutError

_WINDOW = 50  # pairs checked together, since a file may be aligned only up to a missing line
_FEWEST_PAIRS = 20
# A sound translation is nearly always closer to its own reference than to another line's. With
# misaligned references, that holds half the time.
_LEAST_MATCHING_SHARE = 0.7
_LEAST_BLEU, _LEAST_CHRF = 5, 30


def check_alignment(runs: Sequence[Sequence[Sample]], name: str, first: int, command: str) -> None:
    """Raises if the pairs look wrong. `runs` holds each stage's samples, from pair `first` on."""
    best = max(runs, key=lambda run: sum(sample.chrf for sample in run))
    if len(best) < _FEWEST_PAIRS:
        return
    if sum(sample.line.source == sample.line.target for sample in best) > len(best) / 2:
        raise SutError(
            f"the second column of {name} mostly repeats the first, and is no translation of it; "
            f"choose the right columns and run {command} again"
        )
    for end in range(_WINDOW, len(best) + _WINDOW, _WINDOW):
        window = range(len(best))[:end][-_WINDOW:]
        matches = (_match(best[at], best[at - len(best) // 2]) for at in window)
        if statistics.fmean(matches) < _LEAST_MATCHING_SHARE:
            raise SutError(
                f"{name} looks misaligned: in pairs {first + window[0] + 1} to "
                f"{first + window[-1] + 1}, the translations match their own references "
                "little better than other lines'; look for a line that is missing on one side, "
                f"mend the file and run {command} again"
            )
    texts, references = [s.text for s in best], [s.line.target for s in best]
    bleu, chrf = (metric(texts, references).quality() for metric in (scores.bleu, scores.chrf))
    if bleu < _LEAST_BLEU and chrf < _LEAST_CHRF:
        raise SutError(
            f"the translations score only {bleu:.1f} BLEU on {name}, so its second column may not "
            "be translations of its first; check the columns' order and languages, and run "
            f"{command} again with the --source and --target that they have"
        )


def _match(sample: Sample, other: Sample) -> float:
    if sample.line.target == other.line.target:
        return 1
    rival = scores.line_chrf(sample.text, other.line.target)
    return 0.5 if sample.chrf == rival else float(sample.chrf > rival)
