"""A translation in two legs: into a pivot language, and from it into the target."""

from sut_runtime.jobs.items import worst_finish_reason
from sut_runtime.jobs.replies import Reply, Result
from sut_runtime.jobs.requests import Request, TranslateRequest


def first_request(request: Request) -> Request:
    """Only its best translation goes on, and the client sees none of it."""
    return request.model_copy(update={"stream": False, "n_best": 1, "min_tokens": 0})


def second_request(request: Request, first: Reply) -> Request:
    assert isinstance(request, TranslateRequest)
    texts = [result["text"] for result in first["results"]]
    return request.model_copy(update={"text": texts[0] if isinstance(request.text, str) else texts})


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
    return result
