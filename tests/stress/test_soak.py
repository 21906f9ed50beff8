"""Many requests of every kind at once, a tenth of which their clients abandon."""

import random
import select
from concurrent.futures import ThreadPoolExecutor

from sut_server.bench.memory import memory_mb
from tests.server.running import wait_until
from tests.tools import FUZZ_SCALE

SUBJECTS = ("I", "We", "They", "My friends", "The children")
ACTIONS = ("like", "have seen", "don't want", "are looking for", "will buy")
OBJECTS = ("the old house", "a red car", "your dog", "this book", "box {}", "www.example.org/{}")


def random_request(rng):
    """A route, its fields, and the status that they should get."""
    words = [rng.choice(choices) for choices in (SUBJECTS, ACTIONS, OBJECTS)]
    text = " ".join(words).format(rng.randrange(10**6)) + "."
    story = {"prompt": text, "max_tokens": rng.randint(1, 10)}
    kinds = [
        ("/v1/translate", {"text": text}, 200),
        ("/v1/translate", {"text": [text, f"- Go.\n- {text}"], "stream": True}, 200),
        ("/v1/translate", {"text": f"<p><b>Yes</b>, {text}</p>", "format": "html"}, 200),
        ("/v1/translate", {"text": text, "beam_size": 2, "details": True}, 200),
        ("/v1/translate", {"text": text, "beam_size": 0}, 400),
        ("/v1/generate", story | {"stop": ".", "stream": True}, 200),
        ("/v1/score", {"text": text, "output": "Ja."}, 200),
        ("/v1/completions", story | {"top_p": 0.9}, 200),
        ("/translate", {"q": text, "source": "en", "target": "de"}, 200),
    ]
    route, fields, status = rng.choice(kinds)
    return route, {"halting_threshold": rng.random(), **fields}, status


def test_every_request_is_answered_and_counted_and_leaves_nothing_behind(capped_server):
    server, count = capped_server, 500 * FUZZ_SCALE

    def ask(seed):
        route, fields, status = random_request(rng := random.Random(seed))
        if seed % 10 == 0:
            with server.send(route, **fields) as connection:
                select.select([connection], [], [], rng.uniform(0.001, 0.02))
            return
        response = server.http.post(route, json=fields)
        assert response.status_code == status, (route, fields, response.text)
        if fields.get("stream"):
            assert response.text.rstrip().endswith("data: [DONE]")

    def memory_after(seeds):
        with ThreadPoolExecutor(24) as pool:
            list(pool.map(ask, seeds))
        server.wait_until_idle()  # no request is held, and no page of the cache is reserved
        return memory_mb(server.process.pid)

    counted = server.metric("sut_requests_total")
    warm_mb = memory_after(range(count // 5))
    assert memory_after(range(count // 5, count)) < warm_mb + 30
    wait_until(lambda: server.metric("sut_requests_total") == counted + count)
    assert server.metric("sut_requests_total", outcome="error") == 0


def test_no_path_model_or_threshold_that_a_client_makes_up_adds_a_series(capped_server):
    def series_after(numbers):
        for n in numbers:
            assert capped_server.http.get(f"/bad/{n}").status_code == 404
            for fields, status in (
                ({"model": f"bad{n}"}, 404),
                ({"halting_threshold": 2 + n}, 400),
                ({"halting_threshold": 1 / (1 + n)}, 200),
            ):
                response = capped_server.http.post("/v1/translate", json={"text": "Go.", **fields})
                assert response.status_code == status
        return len(capped_server.samples())

    # The first few thresholds fall in each class of budget, and those classes are labels.
    assert series_after(range(5)) == series_after(range(5, 5 + 5 * FUZZ_SCALE))
