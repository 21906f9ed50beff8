"""A long text runs a window of sequences at a time, and keeps little of those that are done."""

import gc
import random

import pytest

from sut_runtime.errors import TooLargeError
from sut_runtime.jobs import planner
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import TranslateRequest
from tests.documents.fake import answer, plan_job, served

WINDOW = 8
TEXTS = {
    "text": "Go home. It is 5 km.\nStop!\n" * 20,
    "html": '<p title="Go home">Go <a href="x" title="Stop">home</a> now. Stop.</p>' * 20,
    "markdown": "# Go\n\nGo **home** now. Stop.\n\n" * 20,
}


def plan(text, bounds=None, **fields):
    return plan_job(Leg(served(), "en", "de"), TranslateRequest(text=text, **fields), bounds)


def narrow(monkeypatch):
    monkeypatch.setattr(planner, "_LEAST_WINDOW", WINDOW)
    monkeypatch.setattr(planner, "_BATCHES_PER_WINDOW", 0)


@pytest.mark.parametrize("form", TEXTS)
def test_the_window_changes_nothing_in_a_reply(monkeypatch, form):
    def run():
        job = plan([TEXTS[form], "Stop."], format=form, details=True, segments=True)
        started = len(job.sequences)
        reply, _ = answer(job, list, random.Random(0))
        return started, reply["results"], reply["usage"]

    all_at_once, *expected = run()
    narrow(monkeypatch)
    started, *found = run()
    assert started <= WINDOW + 1 < all_at_once
    assert found == expected


def test_only_a_window_of_sequences_is_ever_in_memory(monkeypatch):
    def count():
        return sum(type(one) is SequenceOutput for one in gc.get_objects())

    def write(ids):
        if next(calls) % 100 == 0:
            counts.append(count() - before)
        return ids

    narrow(monkeypatch)
    gc.collect()
    before, counts, calls = count(), [], iter(range(10**6))
    answer(plan("Go home. " * 300), write)
    assert len(counts) == 3
    assert max(counts) <= 2 * WINDOW


def test_a_limit_beyond_the_window_still_refuses_before_anything_runs(monkeypatch):
    narrow(monkeypatch)
    assert plan("Go home. " * 50, Bounds(sequences=50)).sequence_count == 50
    with pytest.raises(TooLargeError, match="--max-segments"):
        plan("Go home. " * 51, Bounds(sequences=50))


def test_a_sentence_that_is_kept_in_english_still_has_its_attributes():
    def loses_numbers(_):
        return served().tokenizer.encode("Geh 7 Tage.", "target").ids * 3

    page = '<p>Go <a lang="en" href="x">home</a> at once.</p>'
    (result,) = answer(plan(page, format="html"), loses_numbers)[0]["results"]
    assert result["warnings"][0]["code"] == "untranslated"
    assert result["text"] == page.replace('"en"', '"de"')
