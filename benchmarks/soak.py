"""Many requests of every kind to the bundled models, a tenth of them abandoned."""

import asyncio
import random
import time
from collections import Counter
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from benchmarks.sockets import request
from benchmarks.timing import THREADS, markdown
from sut_server.bench.memory import memory_mb
from sut_server.bench.targets import started_server

_REQUESTS, _ROUNDS, _CLIENTS = 50_000, 10, 24
_BAD_REQUESTS = 500
_SUBJECTS = ("I", "We", "They", "My friends", "The children")
_ACTIONS = ("like", "have seen", "don't want", "are looking for", "will buy")
_OBJECTS = ("the old house", "a red car", "your dog", "this book", "box {}", "www.example.org/{}")


def _mixed(rng: random.Random) -> tuple[str, dict[str, Any], int]:
    """A route, its fields, and the status that they should get."""
    words = [rng.choice(choices) for choices in (_SUBJECTS, _ACTIONS, _OBJECTS)]
    text = " ".join(words).format(rng.randrange(10**6)) + "."
    story = {"prompt": text, "max_tokens": rng.randint(1, 10)}
    kinds: list[tuple[str, dict[str, Any], int]] = [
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


async def _round(port: int, rng: random.Random, count: int, tally: Counter[str]) -> None:
    numbers = iter(range(count))

    async def client() -> None:
        for _ in numbers:
            (route, fields, expected), leaves = _mixed(rng), rng.random() < 0.1
            status, answer = await request(
                port, route, fields, rng.uniform(0.001, 0.02) if leaves else None
            )
            whole = status == expected and (b"[DONE]" in answer or not fields.get("stream"))
            tally["abandoned" if leaves else "answered" if whole else "lost"] += 1

    await asyncio.gather(*(client() for _ in range(_CLIENTS)))
    await asyncio.sleep(0.5)


async def _bad_requests(port: int, numbers: range) -> None:
    for n in numbers:
        await request(port, f"/bad/{n}")
        await request(port, "/v1/translate", {"text": "Go.", "model": f"bad{n}"})
        await request(port, "/v1/translate", {"text": "Go.", "halting_threshold": 2 + n})
        await request(port, "/v1/translate", {"text": "Go.", "halting_threshold": 1 / (1 + n)})


def _samples(port: int) -> list[Sample]:
    page = asyncio.run(request(port, "/metrics"))[1].partition(b"\r\n\r\n")[2].decode()
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def run() -> dict[str, str]:
    rng, tally, memory, began = random.Random(0), Counter[str](), [], time.perf_counter()
    with started_server(["en-de", "stories"], {"threads": THREADS}) as server:
        for _ in range(_ROUNDS):
            asyncio.run(_round(server.port, rng, _REQUESTS // _ROUNDS, tally))
            memory.append(memory_mb(server.pid))
        seconds, samples = time.perf_counter() - began, _samples(server.port)
        asyncio.run(_bad_requests(server.port, range(1)))
        series = len(_samples(server.port))
        asyncio.run(_bad_requests(server.port, range(1, 1 + _BAD_REQUESTS)))
        added = len(_samples(server.port)) - series

    def total(name: str) -> str:
        return f"{sum(sample.value for sample in samples if sample.name == f'sut_{name}'):g}"

    rows = [
        [
            "Answered, abandoned, lost",
            f"{tally['answered']}, {tally['abandoned']}, {tally['lost']}",
        ],
        ["Requests that the server counted", f"{total('requests_total')} in {seconds:.0f} s"],
        [
            "Memory after the first tenth, and the most after that",
            f"{memory[0]:.0f} MB, {max(memory[1:]):.0f} MB",
        ],
        [
            "Cache reserved, and requests held, at the end",
            f"{total('kv_cache_usage_ratio')}, {total('requests_held')}",
        ],
        [f"Series added by {_BAD_REQUESTS} each of bad paths, models and thresholds", str(added)],
    ]
    return {"soak": markdown(["Measure", "Result"], rows)}
