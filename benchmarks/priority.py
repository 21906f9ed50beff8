"""One interactive sentence on `en-de`, alone and beside clients that send large requests."""

import itertools
import random
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.sockets import Connections, encode, expect
from benchmarks.timing import THREADS, machine, markdown
from sut_runtime.text.tsv import read_rows
from sut_server.bench.targets import OverHttp, started_server

_CLIENTS, _SENTENCES = 16, 32
_ROUNDS, _PHASE_S, _SETTLING_S = 5, 4.0, 0.7
_PROBES = 40  # different sentences
_MEAN_PAUSE_S = 0.05


class _Background:
    """Each client asks again when it is answered."""

    def __init__(self, port: int, sentences: list[str], priority: str | None) -> None:
        # The same requests each time, so that throughputs can be compared.
        starts = range(0, _SENTENCES * 4 * _CLIENTS, _SENTENCES)
        bodies = ({"text": sentences[at : at + _SENTENCES], "priority": priority} for at in starts)
        self._messages = itertools.cycle([encode("/v1/translate", body) for body in bodies])
        self._connections, self.stop = Connections(port), threading.Event()

    def run(self) -> float:
        """Sentences a second, until it is stopped."""
        began, ends = time.perf_counter(), []
        while not self.stop.is_set() or self._connections.open:
            while self._connections.open < _CLIENTS and not self.stop.is_set():
                self._connections.send(next(self._messages))
            for _, answer in self._connections.answers():
                expect(answer, 200)
                ends.append(time.perf_counter())
        return _SENTENCES * len(ends) / (ends[-1] - began)


def _probe(server: OverHttp, sentences: Iterator[str], pause_s: float) -> list[float]:
    rng, latencies, end = random.Random(0), [], time.perf_counter() + _PHASE_S
    while time.perf_counter() < end:
        time.sleep(rng.uniform(0, 2 * pause_s))
        began = time.perf_counter()
        server.send("translate", {"text": next(sentences)})
        latencies.append(time.perf_counter() - began)
    return latencies


def run(data: Path) -> dict[str, str]:
    sentences = [row.cells[0] for row in read_rows(data)]
    random.Random(0).shuffle(sentences)
    # Each case is the background's priority, and the pause between interactive requests.
    cases: dict[str, tuple[str | None, float | None]] = {
        "no priority, alone": (None, None),
        "`batch`, alone": ("batch", None),
        "no priority": (None, _MEAN_PAUSE_S),
        "`batch`": ("batch", _MEAN_PAUSE_S),
        "`batch`, and the sentences have no pauses": ("batch", 0),
    }
    idle: dict[float, list[float]] = {_MEAN_PAUSE_S: [], 0: []}
    latencies: dict[str, list[float]] = {name: [] for name in cases}
    rates: dict[str, list[float]] = {name: [] for name in cases}
    with started_server("en-de", {"threads": THREADS}) as server, ThreadPoolExecutor(1) as pool:
        probes = itertools.cycle(sentences[-_PROBES:])
        for _ in range(_ROUNDS):
            for pause, own in idle.items():  # the server meanwhile forgets the last contention
                own += _probe(server, probes, pause)
            for name, (priority, pause_s) in cases.items():
                background = _Background(server.port, sentences, priority)
                rate = pool.submit(background.run)
                time.sleep(_SETTLING_S if pause_s is not None else _PHASE_S)
                latencies[name] += [] if pause_s is None else _probe(server, probes, pause_s)
                background.stop.set()
                rates[name].append(rate.result())
    full_rate, rows = statistics.median(rates["no priority, alone"]), []
    for name, (_, pause_s) in cases.items():
        rate_now = statistics.median(rates[name])
        cells = ["", "", ""]
        if pause_s is not None:
            median, p95 = np.percentile(latencies[name], [50, 95])
            ratio = median / statistics.median(idle[pause_s])
            cells = [f"{1000 * median:.1f} ms", f"{ratio:.2f}", f"{1000 * p95:.1f} ms"]
        rows.append([name, *cells, f"{rate_now:.0f}", f"{rate_now / full_rate:.2f}"])
    headings = [
        "Large requests",
        "Median latency",
        "Over idle",
        "p95",
        "Their sentences/s",
        "Ratio",
    ]
    paused, unpaused = (1000 * statistics.median(own) for own in idle.values())
    foot = f"Idle, the median is {paused:.1f} ms, or {unpaused:.1f} ms with no pauses. {machine()}"
    return {"priority": f"{markdown(headings, rows)}\n\n{foot}"}
