import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sut_kernels.native import instruction_sets
from sut_server.service.metrics import budget_band
from tests.server.running import wait_until

LONG = {"prompt": ["Once"] * 40, "min_tokens": 500, "max_tokens": 500}


def test_the_bundled_translator_gives_german_and_a_lower_threshold_costs_less(server):
    texts = ["Where is the station?", "I am tired.", "We have a big house."]
    cheap, dear = (server.post("translate", text=texts, halting_threshold=t) for t in (0.3, 0.999))
    assert (dear["model"], dear["halting_threshold"]) == ("en-de", 0.999)
    assert [r["text"] for r in dear["results"]] == [
        "Wo ist der Bahnhof?",
        "Ich bin müde.",
        "Wir haben ein großes Haus.",
    ]
    assert cheap["usage"]["macs"] < 0.75 * dear["usage"]["macs"]
    assert (
        0
        < dear["timing"]["queue_ms"]
        < dear["timing"]["first_token_ms"]
        < dear["timing"]["total_ms"]
    )
    assert "output_tokens" not in dear["results"][0]


def test_the_bundled_language_model_tells_a_story(server):
    reply = server.post("generate", prompt="Once upon a time", temperature=0, max_tokens=8)
    assert reply["results"][0]["text"].startswith(", there was a ")
    assert reply["results"][0]["finish_reason"] == "length"


def test_score_prefers_the_right_translation(server):
    reply = server.post("score", text=["Thank you."] * 2, output=["Danke.", "Der Hund."])
    right, wrong = reply["results"]
    assert right["logprob"] > wrong["logprob"]
    assert right["logprob"] == pytest.approx(sum(t["logprob"] for t in right["output_tokens"]))


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("translate", {"text": ["I like big cats.", "", "The door is open."]}),
        ("translate", {"text": ["I like big cats."], "beam_size": 3}),
        ("generate", {"prompt": ["One day", ""], "seed": 1, "temperature": 5, "max_tokens": 200}),
        ("generate", {"prompt": ["One day"], "seed": 2, "stop": ["e w", "."], "top_k": 5}),
    ],
)
def test_a_streams_deltas_join_to_the_plain_reply(server, route, fields):
    with server.stream(route, **fields) as events:
        *deltas, reply, done = events
    plain = server.post(route, **fields)
    assert done == "[DONE]"
    assert (reply["results"], reply["usage"]) == (plain["results"], plain["usage"])
    for index, result in enumerate(reply["results"]):
        assert "".join(d["delta"] for d in deltas if d["index"] == index) == result["text"]


def test_a_request_sent_during_a_long_generation_finishes_before_it(server):
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(server.post, "generate", **LONG | {"prompt": ["Once"] * 10})
        wait_until(lambda: server.metric("sut_requests_running", model="stories"))
        server.post("generate", prompt="Tim", max_tokens=3)
        server.post("translate", text="Hello.")
        assert not long.done()
        assert long.result()["usage"]["output_tokens"] == 10 * 500


def test_a_client_that_leaves_frees_the_cache_and_is_not_charged(server):
    macs, cancelled = (
        server.metric("sut_macs_total"),
        server.metric("sut_requests_total", outcome="cancelled"),
    )
    work = server.metric("sut_expert_assignments_total", router="decoder.feed_forward")
    with server.stream("generate", **LONG, halting_threshold=1) as events:
        next(events)
        wait_until(lambda: server.metric("sut_kv_cache_usage_ratio"))
    wait_until(lambda: server.metric("sut_kv_cache_usage_ratio") == 0)
    assert server.metric("sut_requests_total", outcome="cancelled") == cancelled + 1
    assert server.metric("sut_macs_total") == macs
    work = server.metric("sut_expert_assignments_total", router="decoder.feed_forward") - work
    assert work < 0.5 * (40 * 500 * 6 * 2)


@pytest.mark.parametrize(
    ("route", "fields", "status", "param"),
    [
        ("translate", {}, 400, "text"),
        ("translate", {"text": 5}, 400, "text"),
        ("translate", {"text": ["a", None]}, 400, "text"),
        ("translate", {"text": "\ud800"}, 400, "text"),
        ("translate", {"text": "a", "treshold": 1}, 400, "treshold"),
        *(
            ("translate", {"text": "a", "halting_threshold": t}, 400, "halting_threshold")
            for t in (-0.1, 1.1, "0.5", True, float("nan"), 10**400)
        ),
        ("translate", {"text": "a", "halting_threshold": 1, "preset": "best"}, 400, "preset"),
        ("translate", {"text": "a", "max_steps": 0}, 400, "max_steps"),
        ("translate", {"text": "a", "max_tokens": 1.5}, 400, "max_tokens"),
        ("translate", {"text": "a", "max_tokens": 10**30}, 413, "max_tokens"),
        ("translate", {"text": "a", "min_tokens": 5000}, 413, "min_tokens"),
        ("translate", {"text": "a", "min_tokens": 9, "max_tokens": 8}, 400, "min_tokens"),
        ("translate", {"text": "a", "raw": True, "format": "html"}, 400, "format"),
        (
            "translate",
            {"text": "a", "halting_threshold": 0, "min_halting_threshold": 1},
            400,
            "min_halting_threshold",
        ),
        ("translate", {"text": "a", "n_best": 2}, 400, "n_best"),
        ("translate", {"text": "a", "beam_size": 1000}, 400, "beam_size"),
        ("translate", {"text": "a", "target": "fr"}, 400, "target"),
        ("translate", {"text": "a", "model": "stories"}, 400, "model"),
        ("translate", {"text": "a", "model": "absent"}, 404, "model"),
        ("translate", {"text": ["a", "a " * 300], "raw": True, "stream": True}, 413, "text"),
        ("generate", {"prompt": "a " * 600}, 413, "prompt"),
        ("generate", {"prompt": "a " * 400, "max_tokens": 200}, 413, "max_tokens"),
        ("generate", {"prompt": "a", "temperature": -1}, 400, "temperature"),
        ("generate", {"prompt": "a", "top_p": 0}, 400, "top_p"),
        ("generate", {"prompt": "a", "stop": [""]}, 400, "stop"),
        ("generate", {"prompt": "a", "beam_size": 2}, 400, "beam_size"),
        ("score", {"output": "a"}, 400, "text"),
        ("score", {"text": ["a", "b"], "output": "a"}, 400, "output"),
        ("score", {"prompt": "a", "output": ""}, 400, "output"),
        ("score", {"text": "a", "output": "a " * 300}, 413, "output"),
    ],
)
def test_an_invalid_request_names_its_field_and_never_reaches_the_engine(
    server, route, fields, status, param
):
    work = server.metric("sut_expert_assignments_total")
    response = server.http.post(f"/v1/{route}", content=json.dumps(fields))
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, param)
    assert param in error["message"]
    assert server.metric("sut_expert_assignments_total") == work


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"{", 400),
        (b"[]", 400),
        (b"\xff\xfe\xfd", 400),
        (b"[" * 100_000, 413),
        (b" " * 5_000_000, 413),
    ],
    ids=["empty", "cut", "list", "binary", "nested", "huge"],
)
def test_a_bad_body_is_refused(server, body, status):
    response = server.http.post("/v1/translate", content=body)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


def test_unknown_routes_and_methods_answer_in_the_error_shape(server):
    assert server.http.get("/v1/nothing").json()["error"]["code"] == "not_found"
    assert server.http.get("/v1/translate").json()["error"]["code"] == "method_not_allowed"


def test_models_are_listed_and_chosen_by_name_or_language(server):
    listing = server.http.get("/v1/models").json()
    assert listing["object"] == "list"
    assert [(m["id"], m["task"]) for m in listing["data"]] == [
        ("en-de", "translate"),
        ("stories", "generate"),
        ("fox", "translate"),
    ]
    fox = listing["data"][2]
    assert fox["directions"] == [{"source": "en", "target": "de"}]
    assert [model["demonstration"] for model in listing["data"]] == [True, True, False]
    assert fox["instruction_set"] == instruction_sets()[0]
    assert (fox["backend"], fox["dtype"], fox["max_steps"], fox["halting_threshold"]) == (
        "native",
        "float32",
        6,
        0.999,
    )
    assert server.metric("sut_model_info", model="fox", digest=fox["digest"]) == 1
    assert server.post("translate", text="A fox.", source="EN", target="de")["model"] == "en-de"
    assert (
        server.post("translate", text="A fox.", model="fox")["results"][0]["text"] == "Ein Fuchs."
    )


def test_probes_and_documentation_answer(server):
    assert [server.http.get(path).status_code for path in ("/health", "/ready", "/docs")] == [
        200
    ] * 3
    assert server.http.head("/health").status_code == 200
    route = server.http.get("/openapi.json").json()["paths"]["/v1/translate"]["post"]
    fields = route["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert fields["halting_threshold"]["anyOf"][0] == {"type": "number", "minimum": 0, "maximum": 1}


def test_metrics_follow_the_replies(server):
    def totals():
        names = ("macs_total", "tokens_total", "token_steps_count")
        by_phase = [
            server.metric(f"sut_{n}", model="fox", phase=p)
            for n in names
            for p in ("input", "output")
        ]
        return [*by_phase, server.metric("sut_full_depth_macs_total", model="fox")]

    before = totals()
    routed = server.metric(
        "sut_expert_assignments_total", model="fox", router="encoder.feed_forward"
    )
    reply = server.post(
        "translate", model="fox", text="A fox.", halting_threshold=0.1, details=True
    )
    names = ("input_macs", "output_macs", *["input_tokens", "output_tokens"] * 2, "full_depth_macs")
    assert [b - a for a, b in zip(before, totals(), strict=True)] == [
        reply["usage"][n] for n in names
    ]
    routed = (
        server.metric("sut_expert_assignments_total", model="fox", router="encoder.feed_forward")
        - routed
    )
    assert routed == 2 * sum(token["steps"] for token in reply["results"][0]["input_tokens"])
    for name in (
        "macs_per_token",
        "request_duration_seconds",
        "queue_seconds",
        "time_to_first_token_seconds",
        "time_per_output_token_seconds",
    ):
        assert server.metric(f"sut_{name}_count", model="fox", budget="low") > 0
    assert server.metric("sut_halting_threshold_bucket", model="fox", le="0.1") > 0
    assert server.metric("sut_requests_total", model="fox", route="/v1/translate", outcome="ok") > 0
    assert [budget_band(t) for t in (0.39, 0.4, 0.79, 0.8, None)] == [
        "low",
        "medium",
        "medium",
        "high",
        "high",
    ]
