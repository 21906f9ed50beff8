"""Models with drafts, through HTTP. tests/runtime/test_drafts.py has the engine's part."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cascades.made import by_length, write_cascade
from tests.server.running import configured, wait_until

ASK = [{"role": "user", "content": "Where does the red dog live?"}]
# The prompt is shorter than a page of the cache, so none of it is reused, and its cost is fixed.
PROMPT = {"prompt": "The fox", "max_tokens": 48, "ignore_eos": True}
GREEDY = PROMPT | {"temperature": 0}
TEXT = {"text": "the red dog sees the big cat", "raw": True, "max_tokens": 24, "min_tokens": 24}
DRAFT_FIELDS = ("draft_macs", "draft_tokens", "accepted_draft_tokens")
QUOTA = 10**12
CONFIG = """
backend = "native"
clients.metered = {{ key = "metered", macs_per_minute = {quota} }}
clients.free = {{ key = "free" }}

[models]
drafted = "{large}"
plain = "{large}"
small = "{small}"
t5-plain = "{t5}"
t5-drafted = "{t5}"
t5-small = "{t5_small}"
cascade = "{cascade}"

[drafts]
drafted = "{small}"
t5-drafted = "{t5_small}"
"""


@pytest.fixture(scope="module")
def server(chat_model, tiny_model, tmp_path_factory):
    (large, small), (t5, t5_small) = chat_model("with_draft"), tiny_model("t5_with_draft")
    root = tmp_path_factory.mktemp("drafts")
    cascade = write_cascade(root / "cascade", [t5_small, t5], [by_length(0)])
    paths = {"large": large, "small": small, "t5": t5, "t5_small": t5_small, "cascade": cascade}
    with configured(root, CONFIG.format(quota=QUOTA, **paths)) as running:
        running.http.headers["authorization"] = "Bearer free"
        yield running


def outputs(reply):
    return [(r["text"], r["finish_reason"], r["logprob"]) for r in reply["results"]]


def codes(holder):
    return [warning["code"] for warning in holder.get("warnings", [])]


def streamed(server, route, **fields):
    with server.stream(route, **fields) as events:
        return list(events)[:-1]


def test_the_list_of_models_names_each_draft(server):
    entries = {entry["id"]: entry for entry in server.http.get("/v1/models").json()["data"]}
    knobs = {name: (entry["draft"], entry["halting_threshold"]) for name, entry in entries.items()}
    assert knobs["drafted"] == ("small", 1)
    assert knobs["plain"] == (None, None)
    assert knobs["cascade"] == (None, 1)
    assert entries["drafted"]["chat"]


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0},
        {"temperature": 0, "repetition_penalty": 1.3, "presence_penalty": 0.5},
        {"temperature": 0.5, "top_p": 0.9, "seed": 3},
        {"temperature": 0.5, "seed": 4, "n": 2},
    ],
)
def test_at_threshold_one_a_draft_changes_neither_the_text_nor_its_macs(server, sampling):
    fields = PROMPT | sampling
    alone = server.post("generate", model="plain", draft=False, **fields)
    *deltas, reply = streamed(server, "generate", model="drafted", **fields)
    assert outputs(reply) == outputs(alone)
    assert reply["usage"]["macs"] == alone["usage"]["macs"]
    assert 0 < reply["usage"]["accepted_draft_tokens"] < reply["usage"]["draft_tokens"]
    assert [alone["usage"][name] for name in DRAFT_FIELDS] == [0, 0, 0]
    for index, result in enumerate(reply["results"]):
        assert "".join(d["delta"] for d in deltas if d["index"] == index) == result["text"]


def test_a_stop_string_cuts_among_the_tokens_that_were_kept_together(server):
    (whole,) = server.post("generate", model="drafted", details=True, **GREEDY)["results"]
    stops = {token["text"] for token in whole["output_tokens"] if token.get("draft")} - {""}
    assert len(stops) > 3
    for stop in sorted(stops)[:8]:
        fields = GREEDY | {"stop": stop, "details": True}
        alone = server.post("generate", model="plain", draft=False, **fields)
        *deltas, reply = streamed(server, "generate", model="drafted", **fields)
        (result,) = reply["results"]
        assert outputs(reply) == outputs(alone)
        assert reply["usage"]["macs"] == alone["usage"]["macs"]
        assert "".join(delta["delta"] for delta in deltas) == whole["text"].partition(stop)[0]
        marked = sum("draft" in token for token in result["output_tokens"])
        assert marked == reply["usage"]["accepted_draft_tokens"]


@pytest.mark.parametrize(
    ("route", "fields", "names"),
    [
        ("generate", GREEDY, ("drafted", "small")),
        ("translate", TEXT, ("t5-drafted", "t5-small")),
        ("translate", TEXT | {"beam_size": 2}, ("t5-drafted", "t5-small")),
    ],
)
def test_at_threshold_zero_the_draft_answers_alone(server, route, fields, names):
    reply = server.post(route, model=names[0], halting_threshold=0, **fields)
    small = server.post(route, model=names[1], **fields)
    assert outputs(reply) == outputs(small)
    assert (reply["model"], reply["halting_threshold"]) == (names[0], 0)
    assert reply["usage"]["macs"] == small["usage"]["macs"] < reply["usage"]["full_depth_macs"] / 2


@pytest.mark.parametrize("threshold", [1, 0.3])
def test_neither_the_text_nor_its_macs_depend_on_the_load(server, threshold):
    fields = GREEDY | {"model": "drafted", "halting_threshold": threshold}
    quiet = server.post("generate", **fields)
    with ThreadPoolExecutor(12) as pool:
        with server.engine_paused():
            crowd = [pool.submit(server.post, "generate", **fields) for _ in range(12)]
            wait_until(lambda: server.metric("sut_requests_held") == 12)
        replies = [future.result() for future in crowd]
    assert all(outputs(reply) == outputs(quiet) for reply in replies)
    assert {reply["usage"]["macs"] for reply in replies} == {quiet["usage"]["macs"]}
    if threshold == 1:  # In a crowd, drafts no longer pay.
        assert min(r["usage"]["draft_tokens"] for r in replies) < quiet["usage"]["draft_tokens"]


def test_a_lower_threshold_keeps_more_of_the_draft(server):
    strict, lenient = (
        server.post("generate", model="drafted", halting_threshold=threshold, **GREEDY)
        for threshold in (1, 0.05)
    )
    assert lenient["usage"]["accepted_draft_tokens"] > strict["usage"]["accepted_draft_tokens"]
    assert outputs(lenient) != outputs(strict)


def test_a_cancelled_stream_leaves_nothing_behind(server):
    expected = outputs(server.post("generate", model="drafted", **GREEDY))
    before = server.metric("sut_requests_total", outcome="cancelled")
    for threshold in (1, 0.3):
        fields = GREEDY | {"max_tokens": 4000, "halting_threshold": threshold}
        with server.stream("generate", model="drafted", **fields) as events:
            next(events)
    server.wait_until_idle()
    assert server.metric("sut_requests_total", outcome="cancelled") == before + 2
    assert outputs(server.post("generate", model="drafted", **GREEDY)) == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"draft": False}, "draft is false"), ({"beam_size": 3}, "a beam uses no draft")],
)
def test_a_request_with_no_draft_runs_at_threshold_one_and_says_so(server, fields, cause):
    plain = server.post("translate", model="t5-plain", **TEXT | fields)
    reply = server.post("translate", model="t5-drafted", halting_threshold=0.2, **TEXT | fields)
    assert outputs(reply) == outputs(plain)
    assert (reply["halting_threshold"], reply["usage"]["draft_macs"]) == (1, 0)
    assert reply["results"][0]["warnings"][-1] == {
        "code": "budget_ignored",
        "message": f"{cause}, so halting_threshold changed nothing",
    }


def test_the_large_model_scores_an_output(server):
    fields = {"prompt": "The quick", "output": " brown fox"}
    reply = server.post("score", model="drafted", halting_threshold=0, **fields)
    assert outputs(reply) == outputs(server.post("score", model="plain", **fields))
    assert codes(reply["results"][0]) == ["budget_ignored"]


def spent(server):
    server.wait_until_idle()
    return round(QUOTA * server.metric("sut_client_quota_used_ratio", client="metered"))


@pytest.mark.parametrize("threshold", [1, 0.3])
def test_a_quota_pays_for_drafts_only_under_threshold_one(server, threshold):
    before, fields = spent(server), GREEDY | {"model": "drafted", "halting_threshold": threshold}
    headers = {"authorization": "Bearer metered"}
    usage = server.http.post("/v1/generate", json=fields, headers=headers).json()["usage"]
    assert usage["draft_macs"] > 0
    assert spent(server) - before == usage["macs"] + (usage["draft_macs"] if threshold < 1 else 0)


def test_a_chat_counts_its_drafts_in_its_usage_its_logprobs_and_the_metrics(server):
    def totals():
        return [server.metric(f"sut_{name}_total", model="drafted") for name in DRAFT_FIELDS]

    before, fields = totals(), {"messages": ASK, "temperature": 0, "max_tokens": 32}
    reply = server.post("chat/completions", model="drafted", logprobs=True, **fields)
    usage, entries = reply["usage"], reply["choices"][0]["logprobs"]["content"]
    assert [now - then for now, then in zip(totals(), before, strict=True)] == [
        usage[name] for name in DRAFT_FIELDS
    ]
    marked, unlisted = sum("draft" in e for e in entries), usage["completion_tokens"] - len(entries)
    assert 0 < usage["accepted_draft_tokens"] - unlisted <= marked <= usage["accepted_draft_tokens"]


@pytest.mark.parametrize("threshold", [1, 0.05])
def test_a_cascades_last_stage_is_drafted_and_never_lenient(server, threshold):
    alone = server.post("translate", model="t5-plain", draft=False, **TEXT)
    lenient = server.post("translate", model="t5-drafted", halting_threshold=threshold, **TEXT)
    assert (outputs(lenient) == outputs(alone)) == (threshold == 1)
    fields = TEXT | {"halting_threshold": max(threshold, 0.3), "segments": True}
    reply = server.post("translate", model="cascade", **fields)
    assert outputs(reply) == outputs(alone)
    assert reply["usage"]["accepted_draft_tokens"] > 0


def test_the_model_that_shares_that_stages_engine_is_drafted_too(server):
    assert server.post("translate", model="t5-plain", **TEXT)["usage"]["accepted_draft_tokens"] > 0
    engines = {s.labels["model"] for s in server.samples() if s.name == "sut_requests_running"}
    assert engines == {"drafted", "plain", "small", "t5-plain", "t5-drafted", "t5-small"}


@pytest.mark.parametrize("budget", [{"halting_threshold": 0.5}, {"preset": "fast"}])
def test_a_model_with_no_knob_says_so_on_the_native_routes(server, budget):
    replies = [
        server.post("generate", model="plain", n=2, **budget | GREEDY),
        server.post("score", model="plain", prompt="a", output="b", **budget),
        streamed(server, "translate", model="t5-plain", **budget | TEXT)[-1],
    ]
    for result in (result for reply in replies for result in reply["results"]):
        assert codes(result)[-1] == "budget_ignored"
        assert f"{next(iter(budget))} changed nothing" in result["warnings"][-1]["message"]
        assert "--draft" in result["warnings"][-1]["message"]


def test_a_model_with_no_knob_says_so_for_files_and_on_libretranslates_routes(server):
    form, files = {"source": "en", "target": "de", "preset": "fast"}, {"file": ("a.txt", b"dog")}
    native = server.http.post("/v1/translate/file", data=form, files=files)
    assert "budget_ignored" in codes(json.loads(native.headers["x-sut-reply"]))
    for path, more in (("/translate", {"q": "dog"}), ("/translate_file", {})):
        reply = server.http.post(
            path, data=form | more | {"draft": "false"}, files=None if more else files
        )
        assert "budget_ignored" in codes(reply.json())


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat/completions", {"messages": ASK, "max_tokens": 4, "n": 2}),
        ("completions", {"prompt": ["a", "b"], "max_tokens": 4}),
        ("completions", {"prompt": "a dog", "max_tokens": 0, "echo": True, "logprobs": 0}),
    ],
)
def test_openais_routes_list_a_warning_once_and_a_stream_on_its_last_chunk(server, route, fields):
    fields = fields | {"model": "plain", "temperature": 0}
    assert "warnings" not in server.post(route, halting_threshold=1, **fields)
    fields["halting_threshold"] = 0.5
    assert codes(server.post(route, **fields)) == ["budget_ignored"]
    for usage in (False, True):
        *earlier, last = streamed(server, route, stream_options={"include_usage": usage}, **fields)
        assert codes(last) == ["budget_ignored"]
        assert not any("warnings" in chunk for chunk in earlier)
