"""No request holds up the others. These tests count work, and do not time it."""

import asyncio
import itertools
import json
import threading
import unicodedata
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest
import sentencex
from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime.engine.messages import Output, Update
from sut_runtime.errors import SutError, TooLargeError
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.records import build
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import GenerateRequest, ScoreRequest, TranslateRequest
from sut_runtime.segmentation import protect
from sut_runtime.text.sentences import sentence_spans
from sut_server.http.body import parse_form, parse_json
from sut_server.http.dialects.libretranslate import Translation
from sut_server.http.dialects.openai import CompletionRequest
from sut_server.limits import Limits
from sut_server.service.workers import PARSING_SIZE, work
from tests.documents.fake import answer, plan_job, served, translate
from tests.server.running import serving
from tests.tools import FUZZ_SCALE


def plan(text, bounds=None, **fields):
    return plan_job(Leg(served(), "en", "de"), TranslateRequest(text=text, **fields), bounds=bounds)


def test_a_long_run_of_accents_is_not_sorted(monkeypatch):
    lengths, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda f, s: lengths.append(len(s)) or normalize(f, s)
    )
    text = "e\u0301 a" + "\u0301\u0316" * 400
    assert translate(text)["text"].endswith(text[3:])
    assert 0 < max(lengths) < 40


@pytest.mark.parametrize("sign", [*"=*#~|·", "🇩🇪"])
def test_a_long_run_of_signs_is_not_scanned_from_each_of_them(sign):
    text = f"Go {sign * 6400}a"
    assert len(protect._TOKEN.findall(text)) < 200
    assert translate(text)["text"] == text


def test_the_sentence_splitter_gets_a_long_line_in_parts_and_finds_the_same_ends(monkeypatch):
    sentence = 'Dr. Vale said, "Stop. It is late." Then she left at 5 p.m. with him. Why? '
    text, lengths, split = sentence * 400, [], sentencex.get_sentence_boundaries
    expected = sentence_spans(sentence * 3, "en")
    expected = [
        (a + at, b + at)
        for at in range(0, len(text), len(sentence))
        for a, b in expected[: len(expected) // 3]
    ]
    monkeypatch.setattr(
        sentencex, "get_sentence_boundaries", lambda c, t: lengths.append(len(t)) or split(c, t)
    )
    assert sentence_spans(text, "en") == expected
    assert max(lengths) < 5000
    assert sum(lengths) < 3 * len(text)


@pytest.mark.parametrize(("text", "form"), [("12\n" * 99, "text"), ("<p>1</p>" * 99, "html")])
def test_reading_stops_when_its_request_is_gone_even_if_it_finds_no_segment(text, form):
    asked = itertools.count()
    with pytest.raises(CancelledError):
        plan(text, Bounds(abandoned=lambda: next(asked) == 5), format=form)


def test_putting_a_reply_together_stops_when_its_request_is_gone():
    gone = []
    job = plan("Go home. " * 3, Bounds(abandoned=lambda: bool(gone)))
    for sequence in job.sequences:
        job.feed(Update(sequence.id, Output([9, 2], [0.0, 0.0], [1, 1]), True, [1] * 4, 0, 0))
    gone.append(True)
    with pytest.raises(CancelledError):
        job.reply()


def test_a_streams_backlog_is_given_a_little_at_a_time():
    job = plan("Go home. " * 100)
    for sequence in job.sequences:
        ids = sequence.source_ids
        ones = [1] * len(ids)
        job.feed(Update(sequence.id, Output(ids, [0.0] * len(ids), ones), True, ones, 0, 0))
    takes = []
    while job.has_deltas:
        takes += [delta["delta"] for delta in job.take_deltas()]
    assert "".join(takes) == "Go home. " * 100
    assert max(map(len, takes)) < 200


def test_large_work_leaves_threads_for_the_rest_and_its_queue_when_cancelled():
    release, started = threading.Event(), []

    async def main():
        large = [
            asyncio.create_task(work(10**6, lambda: started.append(1) or release.wait(30)))
            for _ in range(8)
        ]
        await asyncio.sleep(0)
        assert await work(5000, lambda: "answered") == "answered"
        for task in large:
            task.cancel()
        await asyncio.wait(large)
        release.set()
        await work(10**6, list)

    asyncio.run(main())
    assert len(started) <= 1


@pytest.mark.parametrize(("size", "slow_ones"), [(PARSING_SIZE, 5), (10**6, 1)])
def test_a_parse_does_not_wait_behind_slow_ones(size, slow_ones):
    release = threading.Event()

    async def main():
        slow = [asyncio.create_task(work(size, lambda: release.wait(60))) for _ in range(slow_ones)]
        await asyncio.sleep(0)
        assert await work(size, threading.current_thread) is not threading.current_thread()
        assert not any(task.done() for task in slow)
        release.set()
        await asyncio.wait(slow)

    asyncio.run(main())


def test_requests_that_missed_their_deadlines_hold_up_neither_others_nor_sigterm():
    late = {"text": "=" * 400_000 + "a", "deadline_ms": 1}
    with serving("en-de") as server, ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda _: server.http.post("/v1/translate", json=late), range(6))
        assert {reply.status_code for reply in replies} == {504}
        assert server.post("translate", text="Go home. " * 600, deadline_ms=60_000)["results"]
        server.process.terminate()
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(("route", "field"), [("/v1/translate", "text"), ("/v1/generate", "stop")])
def test_a_lists_length_is_checked_before_its_items(server, route, field):
    error = server.http.post(route, json={field: [None] * 5000}).json()["error"]
    assert (error["code"], error["param"]) == ("too_large", field)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("generate", {"prompt": "Once", "n": 128, "max_tokens": 400, "top_logprobs": 20}),
        (
            "completions",
            {
                "prompt": ["a b c " * 120] * 3,
                "n": 128,
                "max_tokens": 0,
                "echo": True,
                "logprobs": 20,
            },
        ),
        ("translate", {"text": ["Where is the old station now?"] * 2000, "top_logprobs": 20}),
    ],
)
def test_a_reply_that_could_be_too_large_is_refused_before_any_work(server, route, fields):
    before = server.metric("sut_macs_total")
    response = server.http.post(f"/v1/{route}", json=fields)
    assert (response.status_code, "--max-reply-bytes" in response.text) == (413, True)
    assert server.metric("sut_macs_total") == before


def test_the_estimate_of_a_replys_size_is_near_the_truth():
    job = plan("Where is the old station now?", details=True, max_tokens=9, raw=True)
    reply, _ = answer(job, lambda ids: (ids * 9)[:8])
    assert 0.7 < len(json.dumps(reply["results"], separators=",:")) / job.reply_bytes < 1.3
    with pytest.raises(TooLargeError, match="max-reply-bytes"):
        plan("Go.", Bounds(reply_bytes=100), details=True)


KINDS = [TranslateRequest, GenerateRequest, ScoreRequest, CompletionRequest, Translation]
NAMES = st.sampled_from(sorted({name for kind in KINDS for name in kind.model_fields}))
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.just(10**400)
    | st.floats()
    | st.text(st.characters()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(NAMES | st.text(), inner, max_size=2)
    ),
    max_leaves=5,
)


@settings(max_examples=300 * FUZZ_SCALE)
@given(st.sampled_from(KINDS), st.dictionaries(NAMES, VALUES, max_size=4) | VALUES, st.data())
def test_any_body_is_read_or_gets_one_short_line(kind, fields, data):
    if isinstance(fields, dict):
        fields = {n: "a" for n, field in kind.model_fields.items() if field.is_required()} | fields
        fields = {n: v for n, v in fields.items() if n in kind.model_fields or len(n) % 4 == 0}
    body = json.dumps(fields).encode()
    if data.draw(st.integers(0, 9)) == 9:
        at = data.draw(st.integers(0, len(body)))
        body = body[:at] + data.draw(st.binary(max_size=4)) + body[at:]
    assert_read_or_explained(lambda: build(kind, parse_json(body, Limits())))


PARTS = [
    b"--b",
    b"--",
    b"\r\n",
    b"\r\n\r\n",
    b"Content-Disposition: form-data",
    b'; name="q"',
    b"=",
]
PARTS += [
    b'; filename="f"',
    b"Content-Transfer-Encoding: base64",
    b"&",
    b"%ff",
    b"\xff",
    b"q",
    b";",
]


@settings(max_examples=300 * FUZZ_SCALE)
@given(
    st.lists(st.sampled_from(PARTS) | st.binary(max_size=3), max_size=16).map(b"".join),
    st.sampled_from([b"", b"--b\r\n", b"--b\r\nContent-Disposition: form-data"]),
    st.sampled_from(["", "multipart/form-data", "multipart/form-data; boundary=b"]),
)
def test_any_form_is_read_or_gets_one_short_line(body, start, content_type):
    whole = start + body + b"\r\n\r\nvalue\r\n--b--\r\n"
    assert_read_or_explained(lambda: parse_form(whole, content_type, Limits()))


def assert_read_or_explained(read):
    try:
        read()
    except SutError as error:
        message = str(error)
    else:
        return
    assert "\n" not in message
    assert len(message.encode()) < 600
