"""More requests than the base shape can answer, with and without leave to lower the threshold."""

import random
import re
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.sockets import Connections, encode, expect
from benchmarks.timing import THREADS, markdown
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.random_model import write_random_model
from sut_server.bench.targets import started_server
from sut_server.bench.workload import Workload

_MAX_BATCH, _MAX_QUEUE = 32, 96  # small, so that the queue fills within the run
_SUSTAINED_S, _SETTLING_S = 9, 3
# Times the sustained rate, `min_halting_threshold`, seconds, and how often it is run.
_LOADS = ((1.3, None, 25, 1), (1.3, 0.6, 25, 1), (3, None, 12, 5))
_APPLIED = re.compile(rb'"halting_threshold":([\d.]+)')


class _Outcome(NamedTuple):
    status: int
    sent_at: float
    ended_at: float
    threshold: float


class _Load:
    def __init__(self, port: int, workload: Workload) -> None:
        self._connections, self._workload = Connections(port), workload

    def sustained(self) -> list[_Outcome]:
        """Two batches of clients, each of which asks again when it is answered."""
        outcomes, end = [], time.perf_counter() + _SUSTAINED_S
        while time.perf_counter() < end:
            while self._connections.open < 2 * _MAX_BATCH:
                self._connections.send(self._message())
            outcomes += self._outcomes(self._connections.answers())
        return outcomes + self._outcomes(self._connections.remaining())

    def arriving(self, rate: float, seconds: float, **fields: Any) -> list[_Outcome]:
        messages = [self._message(**fields) for _ in range(round(rate * seconds))]
        rng = random.Random(0)
        moments = sorted(rng.uniform(0, seconds) for _ in messages)
        outcomes, began = [], time.perf_counter()
        for moment, message in zip(moments, messages, strict=True):
            while (wait_s := began + moment - time.perf_counter()) > 0:
                outcomes += self._outcomes(self._connections.answers(wait_s))
            self._connections.send(message)
        return outcomes + self._outcomes(self._connections.remaining())

    def _message(self, **fields: Any) -> bytes:
        return encode("/v1/translate", self._workload.request(1, halting_threshold=1, **fields))

    def _outcomes(self, answers: Iterable[tuple[float, bytes]]) -> list[_Outcome]:
        outcomes = []
        for sent_at, answer in answers:
            status = expect(answer, 200, 429)
            applied = _APPLIED.search(answer)
            threshold = float(applied[1]) if applied else 0
            outcomes.append(_Outcome(status, sent_at, time.perf_counter(), threshold))
        return outcomes


def run(scratch: Path) -> dict[str, str]:
    """A machine's speed drifts, so each run is compared with sustained runs before and after it."""
    write_random_model("base", model := scratch / "base")
    options = {"threads": THREADS, "max_batch": _MAX_BATCH, "max_queue": _MAX_QUEUE}
    with started_server(str(model), options) as server:
        load = _Load(server.port, Workload(open_folder(model)))
        sustained = load.sustained()
        peaks, rows = [_answers_per_second(sustained)], []
        for times, least, seconds, repeats in _LOADS:
            outcomes, ratios = [], []
            for _ in range(repeats):
                latest = load.arriving(times * peaks[-1], seconds, min_halting_threshold=least)
                peaks.append(_answers_per_second(load.sustained()))
                ratios.append(_answers_per_second(latest) / statistics.fmean(peaks[-2:]))
                outcomes += latest
            name = f"{times} times that" + (f", `min_halting_threshold` {least}" if least else "")
            rows.append(_row(name, ratios, outcomes))
    first = _row(f"sustained: {statistics.fmean(peaks):.1f} requests/s", [1], sustained)
    headings = ["Load", "Answers over sustained", "Refused", "p99 latency", "Mean threshold"]
    return {"overload": markdown(headings, [first, *rows])}


def _row(name: str, ratios: list[float], outcomes: list[_Outcome]) -> list[str]:
    answered = [outcome for outcome in outcomes if outcome.status == 200]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return [
        name,
        f"{statistics.fmean(ratios):.2f}{spread}",
        f"{1 - len(answered) / len(outcomes):.1%}",
        f"{np.percentile([o.ended_at - o.sent_at for o in answered], 99):.2f} s",
        f"{statistics.fmean(outcome.threshold for outcome in answered):.2f}",
    ]


def _answers_per_second(outcomes: list[_Outcome]) -> float:
    """The slope of the count of answers, which come a batch at a time, while requests arrive."""
    sent = [outcome.sent_at for outcome in outcomes]
    ends = np.sort([outcome.ended_at for outcome in outcomes if outcome.status == 200])
    moments = np.linspace(min(sent) + _SETTLING_S, max(sent), 1000)
    return float(np.polyfit(moments - moments[0], ends.searchsorted(moments), 1)[0])
