"""A translation in which the test says what the model writes at each attempt."""

import random

from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import TranslateRequest
from tests.documents.fake import answer, plan_job


def translate(model, text, *outputs, source="en", target="de", **fields):
    """What the model was given, and the result if it writes these, and then the last again."""
    seen = []

    def write(ids):
        seen.append(model.tokenizer.decode(ids).rpartition(": ")[2])
        return model.tokenizer.encode(outputs[: len(seen)][-1], "target").ids

    job = plan_job(Leg(model, source, target), TranslateRequest(text=text, **fields))
    reply, streamed = answer(job, write, random.Random(0))
    (result,) = reply["results"]
    assert streamed == result["text"]
    return seen, result["text"], [warning["code"] for warning in result["warnings"]]
