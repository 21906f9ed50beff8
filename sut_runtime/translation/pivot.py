"""A translation in two legs: into a pivot language, and from it into the target."""

from sut_runtime.jobs.item import worst_finish_reason
from sut_runtime.schema.replies import Result, SegmentRecord
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.translation.passage import overlapping


def first_request(request: TranslateRequest) -> TranslateRequest:
    """Only the first leg's best translation goes on, and the client sees none of it."""
    return request.model_copy(update={"stream": False, "n_best": 1, "min_tokens": 0})


def joined_result(first: Result, second: Result) -> Result:
    """The second leg's output, as a translation of the first leg's input."""
    pivot, result = second["source"], second.copy()
    result["source"], result["pivot"] = first["source"], pivot
    result["finish_reason"] = worst_finish_reason({first["finish_reason"], second["finish_reason"]})
    result["warnings"] = first["warnings"] + [
        {"code": warning["code"], "message": f"from the text in {pivot}: {warning['message']}"}
        for warning in second["warnings"]
    ]
    if "input_tokens" in first:
        result["input_tokens"] = first["input_tokens"]
    if "segments" in first:
        result["segments"] = _joined_segments(first["segments"], second["segments"])
    return result


def _joined_segments(
    first: list[SegmentRecord], second: list[SegmentRecord]
) -> list[SegmentRecord]:
    """Segments that overlap in the pivot language become one, with the lower confidence."""
    middles = [
        [(record["start"], record["end"]) for record in first],
        [(record["source_start"], record["source_end"]) for record in second],
    ]
    joined: list[SegmentRecord] = []
    for _, (ins, outs) in overlapping(middles):
        if not (ins and outs):  # one leg found no words there
            continue
        into, out_of = [first[index] for index in ins], [second[index] for index in outs]
        one, other = _least_confidence(into), _least_confidence(out_of)
        joined.append(
            {
                "source_start": into[0]["source_start"],
                "source_end": into[-1]["source_end"],
                "start": out_of[0]["start"],
                "end": out_of[-1]["end"],
                "model": out_of[0]["model"],
                "confidence": None if one is None or other is None else min(one, other),
            }
        )
    return joined


def _least_confidence(records: list[SegmentRecord]) -> float | None:
    return min((c for record in records if (c := record["confidence"]) is not None), default=None)
