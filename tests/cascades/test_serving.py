"""A cascade behind the server."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cascades.made import LONG, SHORT, STAGES, TEXT
from tests.server.running import serving, wait_until


@pytest.fixture(scope="module")
def server(chain):
    with serving(chain, "small=en-de", "--max-queue", 4) as running:
        yield running


def test_a_stage_that_is_also_served_alone_is_loaded_once(server):
    loaded = re.findall(r"(\S+): native backend", server.log)
    assert sorted(loaded) == ["chain/format-1", "chain/t5", "small"]
    entry = server.http.get("/v1/models/chain").json()
    assert (entry["family"], entry["halting_threshold"]) == ("cascade", 1)
    assert [stage["name"] for stage in entry["stages"]] == ["format-1", "en-de", "t5"]
    assert entry["directions"] == [{"source": "en", "target": "de"}]
    assert entry["limits"]["max_input_tokens"] == 64


def test_the_metrics_are_the_sums_of_the_replies(server):
    def totals():
        names = ("sut_macs_total", "sut_cascade_macs_total", "sut_full_depth_macs_total")
        by_stage = {s: server.metric("sut_cascade_segments_total", stage=s) for s in STAGES}
        return Counter({name: server.metric(name, model="chain") for name in names} | by_stage)

    before, fields = totals(), {"text": [TEXT, SHORT], "segments": True}
    with ThreadPoolExecutor(3) as pool:
        replies = list(
            pool.map(
                lambda t: server.post("translate", halting_threshold=t, **fields), (0, 0.5, 0.6, 1)
            )
        )
    expected = Counter(
        segment["model"] for r in replies for one in r["results"] for segment in one["segments"]
    )
    for name in ("sut_macs_total", "sut_cascade_macs_total"):
        expected[name] = sum(reply["usage"]["macs"] for reply in replies)
    expected["sut_full_depth_macs_total"] = sum(r["usage"]["full_depth_macs"] for r in replies)
    assert totals() - before == expected


def test_streams_and_libretranslate_give_the_same_text(server):
    (result,) = server.post("translate", text=TEXT, halting_threshold=0.5)["results"]
    with server.stream("translate", text=TEXT, halting_threshold=0.5) as events:
        *deltas, _, _ = events
    assert "".join(delta["delta"] for delta in deltas) == result["text"]
    fields = {"q": TEXT, "source": "en", "target": "de", "halting_threshold": 0.5}
    assert server.http.post("/translate", json=fields).json()["translatedText"] == result["text"]
    cheap = server.http.post("/translate", json=fields | {"halting_threshold": 0}).json()
    assert cheap["translatedText"] != result["text"]


def test_a_client_that_leaves_and_a_deadline_free_every_stage(server):
    many = {"text": [f"{SHORT}\n{LONG}"] * 1000, "halting_threshold": 0.5}
    with server.send("translate", **many):
        wait_until(lambda: server.metric("sut_requests_running", model="chain/t5"))
    late = server.http.post("/v1/translate", json=many | {"deadline_ms": 50})
    assert late.status_code == 504
    server.wait_until_idle()


def test_overload_lowers_a_cascade_with_no_calibration_only_to_0(server):
    with ThreadPoolExecutor(4) as pool, server.engine_paused():
        sent = []
        for count, least in enumerate((0, 0, 0.2, 0), start=1):
            fields = {"text": SHORT, "halting_threshold": 0.8, "min_halting_threshold": least}
            sent.append(pool.submit(server.post, "translate", **fields))
            wait_until(lambda count=count: server.metric("sut_requests_held") == count)
    applied = [(r["halting_threshold"], r.get("degraded_from")) for r in (f.result() for f in sent)]
    assert applied == [(0.8, None), (0.8, None), (0.8, None), (0, 0.8)]
