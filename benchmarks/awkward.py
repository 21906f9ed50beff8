"""Requests that are awkward on purpose, at the largest size that the default limits allow."""

import http.client
import json
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.timing import THREADS, markdown
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.messages import Output, Update
from sut_runtime.engine.options import EngineOptions
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.pipeline.plan import JobChain
from sut_runtime.pipeline.resolve import Submission, resolve
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import TranslateRequest
from sut_server.bench.targets import OverHttp, started_server
from sut_server.limits import Limits

Call = tuple[str, dict[str, Any]]

_LIMITS = Limits()
_ORDINARY = "My sister told me that the last train leaves at 22:45, so we ran. "
_PLAIN = (
    *"=*#~|·_-.([{<&`\\%$1aAé東 \n",
    *("\u0301\u0316", "🇩🇪", "👩\u200d", "```", "{{", "**", "www.", "<%", "a.", "1 ", "\u2066"),
)
_MARKUP: tuple[str, ...] = (
    "<b>",
    "</b>",
    "<br>",
    "<a ",
    '<a b="',
    "<!--",
    "<?",
    "<code>",
    "&amp;",
    "&",
    "<",
    "<p>",
)
_MARKUP += ("<script/>", "<svg><style></style>", "<noscript>")


def run() -> dict[str, str]:
    with started_server(["en-de", "stories"], {"threads": THREADS}) as server:
        rows = [_measure(server, name, groups) for name, groups in _kinds().items()]
    headings = ["Requests", "Statuses", "Slowest", "Slowest `/health`"]
    return {"awkward": markdown(headings, rows), "growth": _growth()}


def _filled(unit: str, characters: int = _LIMITS.max_characters) -> str:
    return f"a{unit * ((characters - 3) // len(unit))} a"


def _kinds() -> dict[str, list[list[Call]]]:
    """The calls of an inner list are sent together."""
    echo = {"prompt": ["a b c " * 120] * 3, "max_tokens": 0, "echo": True, "logprobs": 20}
    sampled = {"prompt": "Once", "max_tokens": 400, "min_tokens": 400, "top_logprobs": 20}
    auto = {"source": "auto", "target": "de"}
    return {
        f"One sign or short run of them over and over, {len(_PLAIN)} kinds": [
            [("/v1/translate", {"text": _filled(unit)})] for unit in _PLAIN
        ],
        f"The same in HTML, {len(_MARKUP)} kinds": [
            [("/v1/translate", {"text": _filled(unit), "format": "html"})] for unit in _MARKUP
        ],
        "More segments than the limit": [
            [("/v1/translate", {"text": _filled(unit)})] for unit in ("a\n", "[a](", "<?A")
        ],
        "Six runs of `=` at once, with `deadline_ms` 700, and 5 KB beside them": [
            [("/v1/translate", {"text": _filled("="), "deadline_ms": 700})] * 6
            + [("/v1/translate", {"text": _ORDINARY * 80})]
        ],
        "A list of a million items": [
            [("/v1/translate", {"text": [""] * 1_300_001})],
            [("/v1/completions", {"prompt": [[]] * 1_300_001})],
            [("/v1/completions", {"prompt": [[5] * 500] * 4000})],
            [("/translate", {"q": [""] * 1_300_001, **auto})],
        ],
        "Detecting the language of 4,096 texts": [
            [("/translate", {"q": ["Danke sehr"] * 4096, **auto})]
        ],
        "Replies just within the limit, and far over it": [
            *(
                [("/v1/generate", sampled | {"n": n, "stream": s})]
                for n, s in ((43, False), (43, True), (128, False))
            ),
            *([("/v1/completions", echo | {"n": n})] for n in (15, 128)),
        ],
    }


def _measure(server: OverHttp, name: str, groups: list[list[Call]]) -> list[str]:
    done, probes = threading.Event(), [0.0]

    def probe() -> None:
        while not done.wait(0.02):
            probes.append(_send(server.port, "/health", None)[1])

    answers: list[tuple[int, float]] = []
    with ThreadPoolExecutor(8) as pool:
        probing = pool.submit(probe)
        try:
            for group in groups:
                bodies = [
                    json.dumps(f, ensure_ascii=False, separators=(",", ":")) for _, f in group
                ]
                answers += pool.map(
                    lambda call, body: _send(server.port, call[0], body), group, bodies
                )
        finally:
            done.set()
        probing.result()
    statuses = ", ".join(map(str, sorted({status for status, _ in answers})))
    return [name, statuses, f"{max(spent for _, spent in answers):.1f} s", f"{max(probes):.2f} s"]


def _send(port: int, path: str, body: str | None) -> tuple[int, float]:
    connection, began = (
        http.client.HTTPConnection("127.0.0.1", port, timeout=120),
        time.perf_counter(),
    )
    try:
        connection.request("GET" if body is None else "POST", path, body and body.encode())
        response = connection.getresponse()
        response.read()
        return response.status, time.perf_counter() - began
    finally:
        connection.close()


def _growth() -> str:
    """The text layer alone, around a model that copies its source."""
    leg = Leg(ServedModel(open_folder("en-de"), EngineOptions()), "en", "de")

    def translate(unit: str, form: Any, characters: int) -> float:
        request = TranslateRequest(text=_filled(unit, characters), format=form)
        began = time.process_time()
        chain = JobChain(resolve([], Submission(request, leg), Bounds()), Bounds())
        job = chain.plan_next()
        for sequence in job.sequences:
            ids, ones = sequence.source_ids, [1] * len(sequence.source_ids)
            job.feed(Update(sequence.id, Output(ids, [0.0] * len(ids), ones), True, ones, 0, 0))
        chain.reply()
        return time.process_time() - began

    def peak_bytes(unit: str, form: str, characters: int) -> int:
        tracemalloc.start()
        translate(unit, form, characters)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    rows = []
    for name, units, form in (
        ("Ordinary sentences", [_ORDINARY], "text"),
        ("Ordinary HTML", [f"<p><b>Then</b> {_ORDINARY}</p>"], "html"),
        ("Awkward text, the worst kind", _PLAIN, "text"),
        ("Awkward HTML, the worst kind", _MARKUP, "html"),
    ):
        times, sizes = [], []
        for unit in units:
            small, large = (
                min(translate(unit, form, n) for _ in range(5)) for n in (10_000, 100_000)
            )
            times.append(large / small)
            sizes.append(peak_bytes(unit, form, 100_000) / peak_bytes(unit, form, 10_000))
        rows.append([name, f"{max(times):.1f}", f"{max(sizes):.1f}"])
    return markdown(["From 10,000 characters to 100,000", "Time grows by", "Memory grows by"], rows)
