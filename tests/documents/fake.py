"""Jobs that are answered by a function instead of an engine."""

import copy
import functools
from dataclasses import replace
from unittest import mock

from sut_runtime.budget import for_caller
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.messages import Output, Update
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.pipeline.plan import JobChain
from sut_runtime.pipeline.resolve import Submission, resolve
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.reader import Reader
from sut_runtime.translation.clause import ClausePart
from sut_runtime.translation.languages import Sorting


@functools.cache
def served(name="en-de", placeholders=True):
    model = ServedModel(open_folder(name), EngineOptions())
    if not placeholders:
        model.tokenizer = copy.copy(model.tokenizer)
        model.tokenizer.placeholder_ids = []
        model.reader = Reader(model.spec, model.tokenizer, model.folder.family.segment_tokens)
    return model


def plan_job(leg, request, bounds=None, **prepared):
    """The request's one job, on that leg. Its `reply` is the request's."""
    bounds = bounds or Bounds()
    with for_caller(bounds.check):
        chain = JobChain(resolve([], Submission(request, leg, **prepared), bounds), bounds)
        job = chain.plan_next()
    job.reply = chain.reply
    return job


def answer_through_pivot(route, request, first_write, second_write):
    """Like `answer`, for two legs that each have their own model."""
    resolved = resolve([], Submission(request, route[0]), Bounds())
    chain = JobChain(replace(resolved, sorting=Sorting.whole(request, route)), Bounds())
    _run(chain.plan_next(), first_write, None)
    streamed = _run(chain.plan_next(), second_write, None)
    return chain.reply(), streamed


def answer(job, write, rng=None):
    """The reply and the deltas. With `rng`, tokens come one by one, from sequences in any order.

    If `write.is_believed`, even its nonsense is used, which tests what comes after the check.
    """
    if not getattr(write, "is_believed", False):
        streamed = _run(job, write, rng)
        return job.reply(), streamed
    with mock.patch.object(ClausePart, "has_failed", False):
        streamed = _run(job, write, rng)
        return job.reply(), streamed


def _run(job, write, rng):
    end = job.model.members[0].spec.special_tokens.end
    waiting, deltas = [], job.take_deltas()
    while not job.done:
        for sequences in job.take_unsent().values():
            waiting += [(s, [*write(s.source_ids[:-1]), end], 0) for s in sequences]
        sequence, ids, sent = waiting.pop(rng.randrange(len(waiting)) if rng else 0)
        new = ids[sent : sent + 1 if rng else None]
        steps = [] if sent else [1] * (len(sequence.source_ids) + len(sequence.prompt_ids))
        output = Output(new, [-0.1] * len(new), [1] * len(new))
        if not job.feed(Update(sequence.id, output, sent + len(new) == len(ids), steps, 0, 0)):
            waiting.append((sequence, ids, sent + len(new)))
        deltas += job.take_deltas()
    while job.has_deltas:
        deltas += job.take_deltas()
    return "".join(delta["delta"] for delta in deltas)


def translate(text, write=list, *, placeholders=True, rng=None, **fields):
    """By default the model copies its source. A confidence would mean nothing for it."""
    fields["min_confidence"] = 0
    job = plan_job(
        Leg(served(placeholders=placeholders), "en", "de"), TranslateRequest(text=text, **fields)
    )
    reply, streamed = answer(job, write, rng)
    assert streamed == reply["results"][0]["text"]
    return reply["results"][0]


def seen(text, **fields):
    """What the model is given, with _ for a placeholder."""
    sources, tokenizer = [], served().tokenizer
    translate(text, lambda ids: sources.append(ids) or ids, **fields)
    names = dict.fromkeys(tokenizer.placeholder_ids, " _")
    return [
        "".join(names.get(i) or tokenizer.token_text(i, "source") for i in s).strip()
        for s in sources
    ]


def phrasebook(pairs):
    """A model that knows these translations, where _0 is the first placeholder."""
    tokenizer = served().tokenizer

    def encode(text):
        ids = []
        for word in text.split(" "):
            if word.startswith("_"):
                ids += [tokenizer.placeholder_ids[int(word[1])]]
                ids += tokenizer.encode(word[2:], "source", continues=True).ids
            else:
                ids += tokenizer.encode(word, "source").ids
        return ids

    known = {tuple(encode(source)): encode(target) for source, target in pairs.items()}
    return lambda ids: known[tuple(ids)]
