"""The reply to a request, from its results and the jobs that made them."""

from sut_runtime.jobs.costs import no_costs
from sut_runtime.jobs.job import Job
from sut_runtime.pipeline.ignored_budget import budget_warnings
from sut_runtime.schema.replies import Reply, Result, Usage


def make_reply(reply_id: str, results: list[Result], jobs: list[Job], *, is_pivot: bool) -> Reply:
    """If `is_pivot`, the last two jobs are its legs."""
    last, first = jobs[-1], jobs[-2 if is_pivot else -1]
    budgeted = last if last.model.halts else first
    reply: Reply = {
        "id": reply_id,
        "model": last.model.name,
        "halting_threshold": budgeted.threshold if budgeted.model.halts else None,
        "results": results,
        "usage": _usage(jobs),
        "timing": {**last.timing(), "queue_ms": first.timing()["queue_ms"]},
    }
    if budgeted.degraded_from is not None:
        reply["degraded_from"] = budgeted.degraded_from
    if is_pivot:
        reply["pivot_model"] = first.model.name
    if warnings := budget_warnings(jobs):
        for result in results:
            result["warnings"] = [*result["warnings"], *warnings]
    return reply


def _usage(jobs: list[Job]) -> Usage:
    inputs, outputs = no_costs().values()
    for job in jobs:
        inputs.add(job.tally.costs["input"])
        outputs.add(job.tally.costs["output"])
    macs, tokens = inputs.macs + outputs.macs, max(len(inputs.steps) + len(outputs.steps), 1)
    return {
        "input_tokens": len(inputs.steps),
        "output_tokens": len(outputs.steps),
        "cached_tokens": inputs.cached_tokens,
        "input_macs": inputs.macs,
        "output_macs": outputs.macs,
        "macs": macs,
        "macs_per_token": macs / tokens,
        "full_depth_macs": inputs.full_depth_macs + outputs.full_depth_macs,
        "mean_steps": (sum(inputs.steps) + sum(outputs.steps)) / tokens,
        "draft_macs": sum(job.tally.draft_macs for job in jobs),
        "draft_tokens": sum(job.tally.draft_tokens for job in jobs),
        "accepted_draft_tokens": sum(job.tally.accepted_draft_tokens for job in jobs),
    }
