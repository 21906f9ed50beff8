"""Stages that split a text differently, answered by functions instead of engines."""

from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime.translation.passage import overlapping
from tests.cascades.fake import translate
from tests.documents.generated import PAGES, TEXTS, assert_same_tags, wayward
from tests.tools import FUZZ_SCALE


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
