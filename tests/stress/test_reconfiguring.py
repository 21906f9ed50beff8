"""What a config file sets, under load: models that come and go, and clients' quotas."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_server.bench.memory import memory_mb
from tests.server.running import configured, reload, serving
from tests.server.variants import SCORE, signature, signature_of, write_broken, write_variant
from tests.stress.load import repeating
from tests.tools import FUZZ_SCALE

NAMES = list("abc")
PLAIN = 'clients.free.key = "free-key"\nmodels = ["en-de", "swapped=a"]'
SENTENCES = ("Go.", "Where is the station?", "My friends are looking for the old house.")
QUOTA = 2e9  # MACs a minute, which pay for about ten requests


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Variants of en-de, which are 8 MB each, so that copies left in memory would show."""
    folder = tmp_path_factory.mktemp("variants")
    for seed, name in enumerate(NAMES):
        write_variant(folder / name, seed, open_folder("en-de").path)
    write_broken(folder / "broken")
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    signatures = {name: signature_of(folder / name) for name in NAMES}
    assert len(set(signatures.values())) == len(NAMES)
    return signatures


@pytest.fixture(scope="module")
def shared_server(folder):
    with configured(folder, PLAIN) as server:
        server.http.headers["authorization"] = "Bearer free-key"
        yield server


@pytest.fixture
def live(shared_server):
    assert reload(shared_server, PLAIN) == "ok"
    return shared_server


def test_no_request_fails_or_mixes_two_models_while_they_are_swapped(live, expected):
    def answer():
        return signature(live.post("score", model="swapped", **SCORE))

    def ask():
        assert answer() in (expected["a"], expected["b"])
        assert live.post("translate", model="en-de", text="Go.")["results"]

    def memory_after(rounds):
        for _ in range(rounds):
            for config, outcome, served in (
                (PLAIN.replace("=a", "=b"), "ok", "b"),
                (PLAIN.replace("=a", "=broken"), "model_failed", "b"),
                (PLAIN.replace('"]', '", "added=c"]'), "ok", "a"),
                (PLAIN[:-1], "bad_config", "a"),
                (PLAIN, "ok", "a"),
            ):
                assert (reload(live, config), answer()) == (outcome, expected[served])
        return memory_mb(live.process.pid)

    with repeating(ask, ask):
        warm_mb = memory_after(1)
        assert memory_after(3 * FUZZ_SCALE) < warm_mb + 40
    assert live.metric("sut_model_loads_total", model="en-de") == 0
    assert live.metric("sut_engine_restarts_total") == 0


def test_models_on_demand_give_their_own_answers_and_give_their_memory_back(folder, expected):
    rng = random.Random(0)
    with serving(*(folder / name for name in NAMES), "--max-loaded-models", 1) as server:

        def ask(name):
            assert signature(server.post("score", model=name, **SCORE)) == expected[name]

        def memory_after(rounds):
            with ThreadPoolExecutor(4) as pool:
                for _ in range(rounds):
                    list(pool.map(ask, rng.sample(NAMES * 2, 6)))
            return memory_mb(server.process.pid)

        warm_mb = memory_after(1)
        assert memory_after(5 * FUZZ_SCALE) < warm_mb + 40
        assert server.metric("sut_model_loads_total", outcome="ok") > 10 * FUZZ_SCALE


def translate_as(server, client, texts):
    headers = {"authorization": f"Bearer {client}-key"}
    return server.http.post("/v1/translate", json={"text": texts}, headers=headers)


def with_quota(client):
    return f"{PLAIN}\nclients.{client} = {{ key = '{client}-key', macs_per_minute = {QUOTA} }}"


def test_a_greedy_client_gets_its_quota_and_no_more_and_the_accounts_agree(live):
    def ask(seed):
        client, rng = "greedy" if seed % 8 else "free", random.Random(seed)
        response = translate_as(live, client, rng.choices(SENTENCES, k=rng.randint(1, 8)))
        if (client, response.status_code) == ("greedy", 429):
            assert response.json()["error"]["code"] == "quota_exceeded"
            assert int(response.headers["retry-after"]) >= 1
        else:
            spent[client].append(response.raise_for_status().json()["usage"]["macs"])

    assert reload(live, with_quota("greedy")) == "ok"
    spent, before = {"greedy": [], "free": []}, live.metric("sut_macs_total")
    began = time.monotonic()
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(ask, range(200 * FUZZ_SCALE)))
    minutes_begun = 1 + (time.monotonic() - began) // 60
    # A request's cost is known only at its end, so the last ones to be let in may go over.
    assert QUOTA <= sum(spent["greedy"]) < minutes_begun * QUOTA + 2 * max(spent["greedy"])
    assert live.metric("sut_client_macs_total", client="greedy") == sum(spent["greedy"])
    total = before + sum(map(sum, spent.values()))
    assert live.metric("sut_client_macs_total") == live.metric("sut_macs_total") == total


@pytest.mark.skipif(FUZZ_SCALE == 1, reason="waits a minute; set FUZZ_SCALE")
def test_a_client_that_waits_as_long_as_it_is_told_is_answered(live):
    assert reload(live, with_quota("patient")) == "ok"
    while (response := translate_as(live, "patient", SENTENCES)).is_success:
        pass
    time.sleep(int(response.headers["retry-after"]))
    assert translate_as(live, "patient", SENTENCES).is_success
