"""Stages that split a text differently, answered by functions instead of engines."""

import functools
import random
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.passage import overlapping
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served_cascade import ServedCascade
from sut_runtime.schema.requests import TranslateRequest
from tests.cascades.made import by_length, by_output, write_cascade
from tests.documents.fake import answer
from tests.documents.test_properties import PAGES, TEXTS, assert_same_tags, wayward
from tests.families.tiny import edit_json
from tests.tools import FUZZ_SCALE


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
    reply, streamed = answer(Job(Leg(cascade(), "en", "de"), request), write(rng), rng)
    assert streamed == reply["results"][0]["text"]
    return reply["results"][0]


def between(text, spans):
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    assert edges == sorted(edges)
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def test_spans_that_overlap_in_any_layer_are_one_and_those_that_touch_are_not():
    layers = [[(0, 4), (5, 9), (9, 12), (20, 22)], [(0, 7), (9, 12), (15, 18)]]
    assert list(overlapping(layers)) == [
        ((0, 9), [[0, 1], [0]]),
        ((9, 12), [[2], [1]]),
        ((15, 18), [[], [2]]),
        ((20, 22), [[3], []]),
    ]


@settings(max_examples=60 * FUZZ_SCALE)
@given(TEXTS, st.integers(0, 999))
def test_what_lies_between_the_segments_is_the_sources_own(text, seed):
    result = translate(text, wayward, seed)
    sources = [(s["source_start"], s["source_end"]) for s in result["segments"]]
    outputs = [(s["start"], s["end"]) for s in result["segments"]]
    assert between(result["text"], outputs) == between(text, sources)


@settings(max_examples=60 * FUZZ_SCALE)
@given(TEXTS, st.integers(0, 999))
def test_stages_that_copy_give_the_document_back(text, seed):
    assert translate(text, lambda _: list, seed)["text"].lower() == text.lower()


@settings(max_examples=60 * FUZZ_SCALE)
@given(PAGES, st.integers(0, 999))
def test_html_keeps_every_tag_whichever_stages_write_it(page, seed):
    assert_same_tags(page, translate(page, wayward, seed, format="html")["text"])
