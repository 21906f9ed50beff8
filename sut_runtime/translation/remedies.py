"""What to try next when an output fails its check."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sut_runtime.segmentation.segment import ABBREVIATION, Segment
from sut_runtime.translation.verdict import Fault, Verdict
from sut_runtime.translation.wording import Wording


class Remedy(NamedTuple):
    wording: Wording
    is_wide: bool = False  # search with a beam, which costs about three times as much


def remedies(wording: Wording, segment: Segment, verdict: Verdict) -> Iterator[Remedy]:
    """The cheapest and likeliest to help come first. The caller skips those that it has tried."""
    faults, hiding = set(verdict.faults), wording.hiding(segment, verdict.missing)
    is_astray = not faults.isdisjoint((Fault.WANDERED, Fault.NONSENSE))
    if Fault.LACKS_TERM in faults:
        yield Remedy(wording.with_surer_terms())
    if Fault.PARTLY_COPIED in faults and ABBREVIATION.search(segment.text.text):
        yield Remedy(replace(wording, drops_dots=True))
    if verdict.missing and not is_astray:
        yield Remedy(hiding)
    if wording.can_be_bracketed and not wording.is_label and faults != {Fault.LACKS_TERM}:
        yield Remedy(replace(wording, frame="brackets"))
    if verdict.missing:
        yield Remedy(hiding)
    if Fault.PARTLY_COPIED in faults and wording.has_quotation:
        yield Remedy(replace(wording, frame="none", hides_quotation_marks=True))
    if is_astray or Fault.WRONG_NUMBER in faults or wording.is_label:
        natural = Wording(wording.clause, wording.terms, drops_dots=wording.drops_dots)
        yield Remedy(natural, is_wide=True)
        if wording.is_label:
            yield Remedy(replace(natural, frame="other ending"), is_wide=True)
    # A placeholder that is dropped can be put back, which a number that is dropped cannot.
    if verdict.missing or any(span.stand_in for span in verdict.dropped):
        yield Remedy(replace(hiding, stand_ins=False))
