"""More requests than the base shape can answer, with and without leave to lower the threshold."""

import asyncio
import random
import re
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.sockets import request
from benchmarks.timing import THREADS, markdown
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.random_model import write_random_model
from sut_server.bench.targets import started_server
from sut_server.bench.workload import Workload

_MAX_BATCH, _MAX_QUEUE = 32, 96  # small, so that the queue fills within the run
_SECONDS, _SETTLING_S = 25, 5


class _Outcome(NamedTuple):
    status: int
    sent_at: float
    ended_at: float
    threshold: float


class _Load:
    def __init__(self, port: int, workload: Workload) -> None:
        self._port, self._workload = port, workload

    async def send(self, **fields: Any) -> _Outcome:
        body, began = self._workload.request(1, halting_threshold=1, **fields), time.perf_counter()
        status, answer = await request(self._port, "/v1/translate", body)
        if status not in (200, 429):
            raise SystemExit(f"the server answered {status}")
        applied = re.search(rb'"halting_threshold":([\d.]+)', answer)
        return _Outcome(status, began, time.perf_counter(), float(applied[1]) if applied else 0)

    async def sustained(self) -> list[_Outcome]:
        """Two batches of clients, each of which asks again when it is answered."""
        outcomes, end = [], time.perf_counter() + _SECONDS

        async def client() -> None:
            while time.perf_counter() < end:
                outcomes.append(await self.send())

        await asyncio.gather(*(client() for _ in range(2 * _MAX_BATCH)))
        return outcomes

    async def arriving(self, rate: float, **fields: Any) -> list[_Outcome]:
        rng, tasks, began, due = random.Random(0), [], time.perf_counter(), 0.0
        while (due := due + rng.expovariate(rate)) < _SECONDS:
            await asyncio.sleep(began + due - time.perf_counter())
            tasks.append(asyncio.create_task(self.send(**fields)))
        return await asyncio.gather(*tasks)


def run(scratch: Path) -> dict[str, str]:
    write_random_model("base", model := scratch / "base")
    options = {"threads": THREADS, "max_batch": _MAX_BATCH, "max_queue": _MAX_QUEUE}
    with started_server(str(model), options) as server:
        load = _Load(server.port, Workload(open_folder(model)))
        runs = {"sustained": asyncio.run(load.sustained())}
        peak = _answers_per_second(runs["sustained"])
        for times, least in ((1.3, None), (1.3, 0.6), (3, None)):
            name = f"{times} times that" + (f", `min_halting_threshold` {least}" if least else "")
            runs[name] = asyncio.run(load.arriving(times * peak, min_halting_threshold=least))
    rows = []
    for name, outcomes in runs.items():
        answered = [outcome for outcome in outcomes if outcome.status == 200]
        rows.append(
            [
                name,
                f"{_answers_per_second(outcomes) / peak:.2f}",
                f"{1 - len(answered) / len(outcomes):.1%}",
                f"{np.percentile([o.ended_at - o.sent_at for o in answered], 99):.2f} s",
                f"{statistics.fmean(outcome.threshold for outcome in answered):.2f}",
            ]
        )
    rows[0][0] += f": {peak:.1f} requests/s"
    headings = ["Load", "Answers over sustained", "Refused", "p99 latency", "Mean threshold"]
    return {"overload": markdown(headings, rows)}


def _answers_per_second(outcomes: list[_Outcome]) -> float:
    began = min(outcome.sent_at for outcome in outcomes)
    ends = (outcome.ended_at - began for outcome in outcomes if outcome.status == 200)
    return sum(_SETTLING_S <= end < _SECONDS for end in ends) / (_SECONDS - _SETTLING_S)
