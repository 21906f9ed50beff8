"""The load steps to 1.5 times what full quality sustains, and back, under a latency goal."""

import itertools
import os
import random
import signal
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import looped
from benchmarks.sockets import Connections, body_of, encode, expect
from benchmarks.timing import THREADS, machine, markdown
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.random_model import write_random_model
from sut_runtime.text.tsv import read_rows
from sut_server.bench.targets import started_server
from sut_server.bench.workload import Workload

_CLIENTS = 64  # that find the sustained rate
_CALM, _PEAK = 0.4, 1.5  # times that rate
_TRIAL_S, _SETTLING_S = 8, 2
_BEFORE_S, _PEAK_S, _AFTER_S = 4, 30, 16
_ALLOWED_S = 10  # for the server to meet the goal
_SLICE_S = 4
# The goal is at least these times the p95 of the floor at the peak, and of full quality when calm.
_OVER_FLOOR, _OVER_CALM = 1.5, 2


class _Outcome(NamedTuple):
    sent_s: float  # since the run began
    latency_s: float
    threshold: float | None  # None if it was refused


class _Load:
    def __init__(self, port: int, workload: Workload, fields: dict[str, Any]) -> None:
        self._connections, self._workload, self._fields = Connections(port), workload, fields
        self._began = 0.0

    def sustained_rate(self) -> float:
        """Of clients that each ask again when they are answered."""
        self._began, outcomes = time.perf_counter(), []
        while time.perf_counter() - self._began < _TRIAL_S:
            while self._connections.open < _CLIENTS:
                self._connections.send(self._message(halting_threshold=1))
            outcomes += self._outcomes(self._connections.answers())
        outcomes += self._outcomes(self._connections.remaining())
        return len(outcomes) / (time.perf_counter() - self._began)

    def arriving(self, phases: Sequence[tuple[float, float]], **fields: Any) -> list[_Outcome]:
        """Each phase is a rate and its seconds. Requests arrive at random."""
        rng, moments, start_s = random.Random(0), [], 0.0
        for rate, seconds in phases:
            moments += [start_s + rng.uniform(0, seconds) for _ in range(round(rate * seconds))]
            start_s += seconds
        messages = [self._message(**fields) for _ in moments]
        self._began, outcomes = time.perf_counter(), []
        for moment, message in zip(sorted(moments), messages, strict=True):
            while (wait_s := self._began + moment - time.perf_counter()) > 0:
                outcomes += self._outcomes(self._connections.answers(wait_s))
            self._connections.send(message)
        return outcomes + self._outcomes(self._connections.remaining())

    def _message(self, **fields: Any) -> bytes:
        request = self._workload.request(1, **self._fields, **fields)
        return encode(f"/v1/{self._workload.route}", request)

    def _outcomes(self, answers: Iterable[tuple[float, bytes]]) -> list[_Outcome]:
        outcomes = []
        for sent_at, answer in answers:
            expect(answer, 200, 429)
            threshold = body_of(answer).get("halting_threshold")
            latency_s = time.perf_counter() - sent_at
            outcomes.append(_Outcome(sent_at - self._began, latency_s, threshold))
        return outcomes


def run(scratch: Path, data: Path) -> dict[str, str]:
    rows = [_row(scratch, *case) for case in _cases(scratch, data)]
    headings = ["Model", "Floor", "Peak, requests/s", "Goal", "p95 over goal", "Refused"]
    headings += [f"Mean threshold, by {_SLICE_S} s", "Full quality after"]
    headings += [f"Lowered after {_ALLOWED_S} s"]
    return {"goal": f"{markdown(headings, rows)}\n\n{machine()}"}


def _cases(scratch: Path, data: Path) -> Iterator[tuple[str, str, Workload, float, dict[str, Any]]]:
    write_random_model("base", base := scratch / "base")
    yield "the base shape", str(base), Workload(open_folder(base)), 0.4, {}
    sentences = [row.cells[0] for row in read_rows(data)]
    random.Random(0).shuffle(sentences)
    (shuffled := scratch / "shuffled.tsv").write_text("\n".join(sentences), "utf-8")
    workload = Workload(open_folder("en-de"), data=shuffled)
    yield "`en-de-cascade`", "en-de-cascade", workload, 0.2, {}
    ouro = looped.write_model(scratch / "ouro")
    workload = Workload(open_folder(ouro), input_tokens=2, output_tokens=12)
    yield "Ouro's layout", str(ouro), workload, 0.3, {"ignore_eos": True}


def _row(
    scratch: Path, name: str, model: str, workload: Workload, floor: float, fields: dict[str, Any]
) -> list[str]:
    (config := scratch / "sut.toml").write_text("")
    with started_server(model, {"threads": THREADS, "config": config}) as server:
        load = _Load(server.port, workload, fields)
        rate = load.sustained_rate()
        trials = (
            load.arriving([(_PEAK * rate, _TRIAL_S)], halting_threshold=floor),
            load.arriving([(_CALM * rate, _TRIAL_S)], halting_threshold=1),
        )
        floor_s, calm_s = (_p95(_between(own, _SETTLING_S, _TRIAL_S)) for own in trials)
        goal_s = max(_OVER_FLOOR * floor_s, _OVER_CALM * calm_s)
        config.write_text(f"latency_goal_ms = {1000 * goal_s}\nmin_halting_threshold = {floor}\n")
        os.kill(server.pid, signal.SIGHUP)
        phases = [(_CALM * rate, _BEFORE_S), (_PEAK * rate, _PEAK_S), (_CALM * rate, _AFTER_S)]
        outcomes = load.arriving(phases, halting_threshold=1)
    start_s, end_s = _BEFORE_S + _ALLOWED_S, _BEFORE_S + _PEAK_S
    slices = (_between(outcomes, at, at + _SLICE_S) for at in range(start_s, end_s, _SLICE_S))
    means = [statistics.fmean(o.threshold or 0 for o in own) for own in slices]
    lowered = sorted(o.sent_s for o in _between(outcomes, end_s, np.inf) if o.threshold != 1)
    gaps = itertools.pairwise([end_s, *lowered, np.inf])
    back_s = next(last for last, following in gaps if following - last >= _SETTLING_S)
    later = [o.threshold != 1 for o in _between(outcomes, end_s + _ALLOWED_S, np.inf)]
    return [
        name,
        f"{floor:g}",
        f"{_PEAK * rate:.0f}",
        f"{1000 * goal_s:.0f} ms",
        f"{_p95(_between(outcomes, start_s, end_s)) / goal_s:.2f}",
        str(sum(outcome.threshold is None for outcome in outcomes)),
        ", ".join(f"{mean:.2f}" for mean in means),
        f"{back_s - end_s:.1f} s",
        f"{sum(later)} of {len(later)}",
    ]


def _between(outcomes: list[_Outcome], start_s: float, end_s: float) -> list[_Outcome]:
    return [o for o in outcomes if start_s <= o.sent_s < end_s and o.threshold is not None]


def _p95(outcomes: list[_Outcome]) -> float:
    return float(np.percentile([outcome.latency_s for outcome in outcomes], 95))
