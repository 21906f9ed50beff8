"""SIGHUP, on a real server."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cascades.made import by_length, write_cascade
from tests.server.running import configured, reload, wait_until
from tests.server.variants import SCORE, signature, signature_of, write_broken, write_variant

PLAIN = 'models = ["en-de", "toy=one"]'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reloads")
    for seed, name in enumerate(("one", "two")):
        write_variant(folder / name, seed)
    write_broken(folder / "broken")
    return folder


@pytest.fixture(scope="module")
def shared_server(folder):
    with configured(folder, PLAIN) as server:
        yield server


@pytest.fixture
def live(shared_server):
    assert reload(shared_server, PLAIN) == "ok"
    return shared_server


def names(server):
    return [entry["id"] for entry in server.http.get("/v1/models").json()["data"]]


def test_a_request_ends_on_the_model_that_it_began_with_even_if_that_is_removed(live):
    fields = {"model": "en-de", "text": ["Where is the station?", "I am tired."]}
    expected = live.post("translate", **fields)["results"]
    with ThreadPoolExecutor(1) as pool:
        with live.engine_paused():
            running = pool.submit(live.post, "translate", **fields)
            wait_until(lambda: live.metric("sut_requests_held"))
            assert reload(live, 'models = ["toy=one"]') == "ok"
            assert names(live) == ["toy"]
            assert live.http.post("/v1/translate", json=fields).status_code == 404
        assert running.result()["results"] == expected
    assert "removed=en-de" in live.log
    gauges = ("sut_model_info", "sut_model_loaded", "sut_requests_running")
    assert {s.labels["model"] for s in live.samples() if s.name in gauges} == {"toy"}


def test_files_that_change_in_place_are_a_new_model_and_broken_ones_are_not(live, folder):
    path = write_variant(folder / "changing", 2)
    assert reload(live, 'models = ["toy=changing"]') == "ok"
    new = signature_of(write_variant(path, 3))
    assert signature(live.post("score", **SCORE)) != new
    assert (reload(live), signature(live.post("score", **SCORE))) == ("ok", new)
    write_broken(path)
    assert (reload(live), signature(live.post("score", **SCORE))) == ("model_failed", new)


def test_a_cascade_outlives_the_model_whose_engine_it_shared(live, folder):
    def by_stage():
        fields = {"model": "both", "text": "red fox", "segments": True}
        return [live.post("translate", **fields, halting_threshold=t)["results"] for t in (0, 1)]

    write_cascade(folder / "both", [folder / "one", "en-de"], [by_length(3)])
    assert reload(live, 'models = ["en-de", "toy=one", "both"]') == "ok"
    expected = by_stage()
    assert [result["segments"][0]["model"] for (result,) in expected] == ["one", "en-de"]
    assert "both/one: " not in live.log
    assert reload(live, 'models = ["toy=two", "both"]') == "ok"
    assert by_stage() == expected


@pytest.mark.parametrize(
    ("change", "outcome", "cause"),
    [
        ("models = [", "bad_config", "not valid TOML"),
        ("max_qeue = 1", "bad_config", "did you mean 'max_queue'?"),
        ("glossaries.a = 'gone.tsv'", "bad_config", "gone.tsv"),
        ("api_keys_file = 'gone.txt'", "bad_config", "gone.txt"),
        ("max_batch = 4\nlog_level = 'debug'", "needs_restart", "log_level, max_batch needs"),
        ("models = ['toy=two', 'gone']", "model_failed", "no model"),
        ("models = ['toy=two', 'broken']", "model_failed", "truncated or damaged"),
        ("models = ['toy=two']\npreset = 'fast'", "model_failed", "needs a calibration"),
    ],
)
def test_a_reload_that_is_refused_changes_nothing_and_says_why(live, change, outcome, cause):
    before, logged = live.post("score", model="toy", **SCORE), len(live.log)
    assert reload(live, f"max_texts = 1\nclients.a.key = 'k'\n{change}") == outcome
    (line,) = (line for line in live.log[logged:].splitlines() if "ERROR" in line)
    assert cause in line
    assert (live.metric("sut_config_last_reload_successful"), names(live)) == (0, ["en-de", "toy"])
    assert live.post("score", model="toy", **SCORE)["results"] == before["results"]
    assert reload(live, PLAIN) == "ok"
    assert live.metric("sut_config_last_reload_successful") == 1


def test_budgets_limits_and_the_goal_change_and_change_back(live):
    def state():
        threshold = live.post("translate", text="Go.")["halting_threshold"]
        status = live.http.post("/v1/translate", json={"text": ["a", "b"]}).status_code
        return threshold, status, live.metric("sut_latency_goal_seconds")

    before = state()
    options = "halting_threshold = 0.25\nmax_texts = 1\nlatency_goal_ms = 5000"
    assert (reload(live, f"{options}\n{PLAIN}"), state()) == ("ok", (0.25, 413, 5))
    assert (reload(live, PLAIN), state()) == ("ok", before)


def test_a_glossary_is_read_again_and_a_bad_one_changes_nothing(live, folder):
    def translate():
        fields = {"model": "en-de", "text": "Where is the station?", "glossary": "rail"}
        return live.http.post("/v1/translate", json=fields).text

    (terms := folder / "terms.tsv").write_text("station\tHaltepunkt\n")
    assert reload(live, f"glossaries.rail = 'terms.tsv'\n{PLAIN}") == "ok"
    assert "Haltepunkt" in translate()
    terms.write_text("station\tGleisanlage\n")
    assert (reload(live), "Gleisanlage" in translate()) == ("ok", True)
    terms.write_text("station Haltepunkt\n")
    assert (reload(live), "Gleisanlage" in translate()) == ("bad_config", True)
    assert "terms.tsv, line 1: no tab" in live.log
    assert (reload(live, PLAIN), "there is no glossary 'rail'" in translate()) == ("ok", True)


def test_keys_change_a_quota_is_remembered_and_the_server_never_falls_open(folder, tmp_path):
    def status(key):
        headers = {"authorization": f"Bearer {key}"}
        return server.http.post("/v1/score", json=SCORE, headers=headers).status_code

    models = f"models = ['{folder}/one']\n"
    with configured(tmp_path, models) as server:
        assert status("any") == 200
        assert reload(server, models + "clients.a = { key = 'old', macs_per_minute = 10 }") == "ok"
        assert [status(key) for key in ("any", "old", "old")] == [401, 200, 429]
        assert "securitySchemes" in server.http.get("/openapi.json").json()["components"]
        assert reload(server, models + "clients.a = { key = 'new', macs_per_minute = 10 }") == "ok"
        assert [status(key) for key in ("old", "new")] == [401, 429]
        (tmp_path / "keys").write_text("plain\n")
        assert reload(server, models + "api_keys_file = 'keys'\nclients.a.key = 'new'") == "ok"
        assert [status(key) for key in ("plain", "new")] == [200, 200]
        assert reload(server, models) == "ok"
        assert [status(key) for key in ("plain", "new")] == [401, 401]
        assert "no API key is left" in server.log
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_restarted_engine_has_the_reloaded_models_and_a_reload_mends_one_that_is_stuck(tmp_path):
    def answer():
        response = server.http.post("/v1/score", json=SCORE)
        return response.is_success and signature(response.json())

    first, second = (write_variant(tmp_path / name, seed) for seed, name in enumerate("ab"))
    with configured(tmp_path, "models.toy = 'a'") as server:
        assert reload(server, "models.toy = 'b'") == "ok"
        new = signature_of(write_variant(second, 5))
        os.kill(server.engine_pid, signal.SIGKILL)
        wait_until(lambda: f"the weights in {second} have changed" in server.log)
        assert f"{first} " not in server.log
        assert reload(server) == "ok"
        assert wait_until(answer) == new
