"""--max-loaded-models on a real server, and its policy with an engine that only keeps a list."""

import asyncio
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest

from sut_runtime.errors import ModelError
from sut_server.service.models import Models
from sut_server.service.residency import ModelUnavailableError, Residency
from sut_server.settings import Settings
from tests.cascades.made import TOY, by_length, write_cascade
from tests.server.command import fails
from tests.server.running import configured, reload, wait_until
from tests.server.variants import SCORE, signature, signature_of, write_broken, write_variant

NAMES = list("abcdef")
CONFIG = f"max_loaded_models = 2\nmodels = {[*NAMES, 'both', 'broken', 'stories']}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on-demand")
    for seed, name in enumerate(NAMES):
        write_variant(folder / name, seed)
    write_cascade(folder / "both", [folder / "a", "en-de"], [by_length(3)])
    write_broken(folder / "broken")
    return folder


@pytest.fixture(scope="module")
def lazy(folder):
    with configured(folder, CONFIG) as server:
        assert (loaded(server), " backend on " in server.log) == (set(), False)
        yield server


def loaded(server):
    return {s.labels["model"] for s in server.samples() if s.name == "sut_model_loaded" and s.value}


def test_a_model_loads_at_its_first_request_and_the_least_recently_used_goes(lazy):
    for name in "bcbd":
        lazy.post("score", model=name, **SCORE)
    entries = lazy.http.get("/v1/models").json()["data"]
    assert loaded(lazy) == {entry["id"] for entry in entries if entry["backend"]} == {"b", "d"}
    assert len(entries) == 9


def test_random_traffic_gets_each_models_own_answers(lazy, folder):
    expected = {name: signature_of(folder / name) for name in NAMES}
    expected["both"] = signature_of("en-de", halting_threshold=1)  # as a cascade scores
    assert len(set(expected.values())) == 7

    def ask(name):
        assert signature(lazy.post("score", model=name, **SCORE)) == expected[name]
        return len(loaded(lazy))

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(ask, random.Random(0).choices(list(expected), k=60))) == 2


@pytest.mark.parametrize(("name", "route"), [("e", "/v1/translate"), ("f", "/v1/translate/file")])
def test_a_request_waits_for_its_model_to_load_as_long_as_its_deadline_allows(lazy, name, route):
    def ask(**fields):
        if route == "/v1/translate":
            return lazy.http.post(route, json={"model": name, "text": "fox"} | fields)
        return lazy.http.post(route, data={"model": name} | fields, files={"file": ("a.md", "fox")})

    for other in "bc":
        lazy.post("score", model=other, **SCORE)
    with ThreadPoolExecutor(1) as pool, lazy.engine_paused():
        patient = pool.submit(ask)
        wait_until(lambda: lazy.metric("sut_requests_held") and len(loaded(lazy)) == 1)
        assert (ask(deadline_ms=50).status_code, patient.done()) == (504, False)
    assert (patient.result().status_code, loaded(lazy)) == (200, {"c", name})


def test_a_request_that_runs_two_jobs_on_a_model_is_answered(lazy):
    fields = {"model": "stories", "prompt": "Once", "echo": True, "logprobs": 1, "max_tokens": 2}
    assert lazy.post("completions", **fields)["choices"][0]["text"].startswith("Once")


def test_a_broken_model_fails_alone_and_no_other_name_is_loaded(lazy, folder):
    response = lazy.http.post("/v1/score", json=SCORE | {"model": "broken"})
    assert (response.status_code, response.json()["error"]["code"]) == (503, "model_unavailable")
    assert str(folder) not in response.text
    assert "model 'broken' did not load: " in lazy.log
    assert lazy.metric("sut_model_loads_total", model="broken", outcome="failed") == 1
    for name in ("en-de", str(folder / "a"), "both/en-de"):
        assert lazy.http.post("/v1/score", json=SCORE | {"model": name}).status_code == 404
    assert lazy.post("score", model="a", **SCORE)["results"]


def test_a_reload_tries_a_new_model_without_keeping_it(lazy):
    before = loaded(lazy)
    assert reload(lazy, CONFIG.replace("'f'", "'f=broken'")) == "model_failed"
    assert (reload(lazy, CONFIG.replace("'f'", "'f', 'g=a'")), loaded(lazy)) == ("ok", before)
    assert signature(lazy.post("score", model="g", **SCORE)) == signature(
        lazy.post("score", model="a", **SCORE)
    )


def test_after_a_restart_models_load_again(lazy):
    expected = signature(lazy.post("score", model="a", **SCORE))
    os.kill(lazy.engine_pid, signal.SIGKILL)
    wait_until(lambda: lazy.metric("sut_engine_restarts_total") and lazy.metric("sut_engine_ready"))
    assert loaded(lazy) == set()
    assert signature(lazy.post("score", model="a", **SCORE)) == expected


def test_a_device_that_no_model_could_have_is_refused_at_the_start():
    assert "device must be" in fails(
        "serve", "en-de", "--port=0", "--max-loaded-models=1", "--device=tpu"
    )


class Shelf:
    """A residency of three models, with an engine's process that only keeps a list."""

    def __init__(self, limit):
        self.models = Models(Settings(models=[f"{name}={TOY}" for name in "abc"]))
        self.placements, self.loads, self.broken = {}, [], set()
        self.residency = Residency(self.models, self, mock.Mock(), limit)

    def require_ready(self):
        pass

    async def load(self, engine, folder, later):
        self.loads.append(engine)
        if engine in self.broken:
            raise ModelError("broken")
        self.placements[engine] = SimpleNamespace(cache_pages=9)

    def unload(self, engine):
        del self.placements[engine]

    def ask(self, name, **more):
        model = self.models.models["abc".index(name)]
        return asyncio.ensure_future(self.residency.acquire(model, self.models, **more))


async def settled(*tasks):
    await asyncio.sleep(0.05)
    return [task.done() for task in tasks]


def test_a_model_that_is_never_idle_cannot_keep_another_out(monkeypatch):
    async def main():
        shelf = Shelf(1)
        release_first = await shelf.ask("a")
        other = shelf.ask("b")
        await settled()
        later, own = shelf.ask("a"), shelf.ask("a", again=True)
        assert await settled(other, later, own) == [False, False, True]
        release_first()
        own.result()()
        release_other = await other
        assert (list(shelf.placements), later.done()) == (["b"], False)
        release_other()
        await later
        assert shelf.loads == ["a", "b", "a"]

    monkeypatch.setattr("sut_server.service.residency.PATIENCE_S", 0)
    asyncio.run(asyncio.wait_for(main(), 60))


@pytest.mark.parametrize("waiting_is_batch", [True, False])
def test_interactive_requests_do_not_wait_for_a_batch_file_to_give_up_its_model(
    monkeypatch, waiting_is_batch
):
    async def main():
        shelf = Shelf(1)
        release_file = await shelf.ask("a", low_priority=True)
        other = shelf.ask("b", low_priority=waiting_is_batch)
        await settled()
        interactive, next_file = shelf.ask("a"), shelf.ask("a", low_priority=True)
        assert await settled(other, interactive, next_file) == [False, True, False]
        release_file()
        later = shelf.ask("a")  # now it is interactive work alone that keeps the other model out
        assert await settled(other, later) == [False, False]
        interactive.result()()
        (await other)()
        await asyncio.gather(later, next_file)
        assert shelf.loads == ["a", "b", "a"]

    monkeypatch.setattr("sut_server.service.residency.PATIENCE_S", 0)
    asyncio.run(asyncio.wait_for(main(), 60))


@pytest.mark.parametrize("ending", ["the other model is idle", "the request leaves"])
def test_a_model_that_was_closed_in_vain_opens_again(monkeypatch, ending):
    async def main():
        shelf = Shelf(2)
        _, release_b = await shelf.ask("a"), await shelf.ask("b")
        newcomer = shelf.ask("c")
        await settled()
        later = shelf.ask("a")
        assert await settled(newcomer, later) == [False, False]
        if ending == "the request leaves":
            newcomer.cancel()
        else:
            release_b()
        await later
        await asyncio.wait([newcomer])
        assert "".join(shelf.loads) == ("ab" if newcomer.cancelled() else "abc")

    monkeypatch.setattr("sut_server.service.residency.PATIENCE_S", 0)
    asyncio.run(asyncio.wait_for(main(), 60))


def test_requests_share_one_load_and_one_failure():
    async def main():
        shelf = Shelf(1)
        shelf.broken.add("b")
        for release in await asyncio.gather(*(shelf.ask("a") for _ in range(5))):
            release()
        errors = await asyncio.gather(shelf.ask("b"), shelf.ask("b"), return_exceptions=True)
        errors += await asyncio.gather(shelf.ask("b"), return_exceptions=True)
        assert [type(error) for error in errors] == [ModelUnavailableError] * 3
        assert shelf.loads == ["a", "b"]

    asyncio.run(asyncio.wait_for(main(), 60))


def test_a_replaced_models_engine_goes_with_the_last_request_that_saw_it():
    async def main():
        shelf = Shelf(None)
        shelf.placements = dict.fromkeys("abc", SimpleNamespace(cache_pages=9))
        shelf.residency.on_engine_ready()
        new = Models(Settings(models=[f"a={TOY}", "b=stories"]), shelf.models)
        with shelf.residency.pinned(shelf.models):
            with shelf.residency.pinned(new):
                await shelf.residency.prepare(new)
                shelf.residency.switch_to(new)
            assert (len(shelf.loads), len(shelf.placements)) == (1, 4)
        assert list(shelf.placements) == ["a", *shelf.loads]

    asyncio.run(asyncio.wait_for(main(), 60))
