"""The warning for a request that asked for a threshold under 1, and ran at 1."""

from sut_runtime.jobs.job import Job
from sut_runtime.registry.served import Served
from sut_runtime.registry.served_drafted import ServedDrafted
from sut_runtime.schema.replies import Notice
from sut_runtime.schema.requests import Request, ScoreRequest

_HOW_TO_GET_ONE = (
    "; to give it a threshold, serve it with a smaller model of the same vocabulary as its --draft"
)


def budget_warnings(jobs: list[Job]) -> list[Notice]:
    """There is no warning if any of the request's jobs could obey, such as one leg of a pivot."""
    request, model = jobs[-1].request, jobs[-1].model
    is_asked = request.halting_threshold not in (None, 1) or request.preset not in (None, "best")
    is_obeyed = any(job.model.halts and job.threshold < 1 for job in jobs)
    if not is_asked or is_obeyed or (cause := _cause(model, request)) is None:
        return []
    message = f"{cause}, so {request.named_budget} changed nothing"
    if not model.halts:
        message += _HOW_TO_GET_ONE
        if model.task == "translate":
            message += ", or make it the last stage of a cascade (sut cascade)"
    return [Notice(code="budget_ignored", message=message)]


def _cause(model: Served, request: Request) -> str | None:
    if not model.halts:
        return f"'{model.name}' has only one cost"
    if isinstance(request, ScoreRequest) and len(model.members) > 1:
        return "the largest model scores an output"
    if isinstance(model, ServedDrafted) and not request.draft:
        return "draft is false"
    if isinstance(model, ServedDrafted) and getattr(request, "beam_size", 1) > 1:
        return "a beam uses no draft"
    return None  # Its preset stands for the threshold 1.
