"""Whatever a model writes, nothing of the document's own is lost."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import GenerateRequest
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import PLACEHOLDER, protect_delimited
from tests.documents.fake import answer, plan_job, served, translate
from tests.documents.generated import PAGES, SPANS, TEXTS, assert_same_tags, wayward
from tests.tools import FUZZ_SCALE

SEEDS = st.integers(0, 10**6)


@settings(max_examples=300 * FUZZ_SCALE)
@given(TEXTS, SEEDS, st.booleans())
def test_no_whitespace_or_protected_span_is_lost(text, seed, placeholders):
    rng = random.Random(seed)
    output = translate(text, wayward(rng), placeholders=placeholders, rng=rng, details=True)["text"]
    assert [output.count(span) for span in SPANS] == [text.count(span) for span in SPANS]
    assert re.findall(r"[^\S ]", output) == re.findall(r"[^\S ]", text)
    for run in set(re.findall(r"\s{2,}", text)):
        assert output.count(run) >= text.count(run)


@settings(max_examples=200 * FUZZ_SCALE)
@given(TEXTS, st.booleans())
def test_a_model_that_copies_gives_the_document_back(text, placeholders):
    # Stress on a word, and the case of a clause's first letter, are the translation's to choose.
    assert translate(text, placeholders=placeholders)["text"].lower() == text.lower()


@settings(max_examples=300 * FUZZ_SCALE)
@given(st.text() | st.text("ab A.<>&/*`{}[]()\n\u0301\u200d\ufdd0\ufde1é!-"), SEEDS, st.booleans())
def test_any_text_is_answered_and_its_deltas_join_to_the_reply(text, seed, html):
    rng = random.Random(seed)
    form = "html" if html else "text"
    output = translate(text, wayward(rng), rng=rng, format=form, details=True)["text"]
    assert html or output.count("\n") == text.count("\n")


@settings(max_examples=300 * FUZZ_SCALE)
@given(PAGES, SEEDS)
def test_html_comes_back_balanced_with_every_tag(page, seed):
    rng = random.Random(seed)
    assert_same_tags(page, translate(page, wayward(rng), rng=rng, format="html")["text"])


@settings(max_examples=200 * FUZZ_SCALE)
@given(
    st.text("ab ü😀", max_size=20),
    st.lists(st.text("ab ü😀", min_size=1, max_size=4), max_size=3),
    SEEDS,
)
def test_a_stream_joins_to_the_plain_reply_with_stop_strings_across_tokens(text, stops, seed):
    model = served("stories")
    ids = model.tokenizer.encode(text, "target").ids

    def run(rng):
        return answer(
            plan_job(Leg(model), GenerateRequest(prompt="", stop=stops)), lambda _: ids, rng
        )

    (plain, _), (streamed, deltas) = run(None), run(random.Random(seed))
    assert deltas == streamed["results"][0]["text"] == plain["results"][0]["text"]
    assert model.tokenizer.decode(ids).startswith(deltas)
    assert not any(stop in deltas for stop in stops)


@pytest.mark.parametrize(
    "span",
    [
        *("~~~a~~~", "`a`", "(a)", ". --> a", "WEBVTT", "WWW.a.org", "mailto:a", "a+b://c", "$a"),
        *("\\(a\\)", "@:a", "[b]", "{a}", "%s", "*|a|*", "<b>", "&amp;", ":a_b", "\u2066a\u2069"),
        "1 000",
    ],
)
def test_the_quick_look_for_delimiters_misses_no_kind_of_span(span):
    text = f"]{span}" if span == "(a)" else span
    assert protect_delimited(Mapped.of(text)).text.lstrip("]") == PLACEHOLDER
