"""A cascade whose stages write what the test tells them to, with no engine."""

import functools
import random
import shutil
import tempfile
from pathlib import Path

from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served_cascade import ServedCascade
from sut_runtime.schema.requests import TranslateRequest
from tests.cascades.made import by_length, by_output, write_cascade
from tests.documents.fake import answer, plan_job
from tests.families.tiny import edit_json


@functools.cache
def cascade():
    """Three copies of en-de, which take ever longer clauses."""
    with tempfile.TemporaryDirectory() as scratch:
        copies = [Path(scratch) / name for name in ("short", "middle", "long")]
        for copy, tokens in zip(copies, (5, 8, 40), strict=True):
            shutil.copytree(open_folder("en-de").path, copy)
            edit_json(copy / "config.json", segment_tokens=tokens)
        gates = [by_output(bias=-7.0, rarity=1.0), by_length(5)]
        path = write_cascade(Path(scratch) / "copies", copies, gates)
        return ServedCascade(open_model(path), EngineOptions())


def translate(text, write, seed, **fields):
    rng = random.Random(seed)
    threshold = rng.choice([0, 0.3, 0.5, 0.6, 1])
    request = TranslateRequest(text=text, segments=True, halting_threshold=threshold, **fields)
    reply, streamed = answer(plan_job(Leg(cascade(), "en", "de"), request), write(rng), rng)
    assert streamed == reply["results"][0]["text"]
    return reply["results"][0]
