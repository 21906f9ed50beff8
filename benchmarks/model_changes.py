"""Models come and go under load: by reloads of the config, and on demand."""

import contextlib
import os
import random
import shutil
import signal
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import safetensors.torch

import sut_runtime
from benchmarks.timing import THREADS, machine, markdown, seconds
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.random_model import write_random_model
from sut_runtime.errors import SutError
from sut_runtime.schema.replies import Reply
from sut_server.bench.memory import PeakMemory, memory_mb
from sut_server.bench.targets import OverHttp, started_server
from sut_server.bench.workload import Workload

_CLIENTS = 4
_RELOADS = 20
_MODELS, _LOADED, _TRAFFIC_S, _PARTS = 6, 2, 120, 4
_SENTENCE = {"model": "en-de", "text": "Where is the nearest station?"}
_WEIGHTS = "model.safetensors"

_Signature = tuple[tuple[str, float], ...]


class _Variants:
    """Random models of the base shape, each known by its reply to one request of four texts."""

    def __init__(self, scratch: Path, count: int) -> None:
        self.names = [f"m{number}" for number in range(count)]
        write_random_model("base", first := scratch / self.names[0])
        self._fields = Workload(open_folder(first), 8, 8).request(4)
        tensors = safetensors.torch.load_file(first / _WEIGHTS)
        for shift, name in enumerate(self.names[1:], start=1):
            shutil.copytree(first, scratch / name, ignore=shutil.ignore_patterns(_WEIGHTS))
            rolled = {key: tensor.roll(shift, -1) for key, tensor in tensors.items()}
            safetensors.torch.save_file(rolled, scratch / name / _WEIGHTS)
        self._authors = {
            _signature(sut_runtime.load(scratch / name).translate(**self._fields)): name
            for name in self.names
        }
        if len(self._authors) < count:
            raise SystemExit("two of the models give the same reply")

    def author(self, server: OverHttp, model: str) -> str:
        """Which of them answers a request for `model`; or else "mixed" or "failed"."""
        try:
            reply = server.send("translate", self._fields | {"model": model}).reply
        except SutError:
            return "failed"
        return self._authors.get(_signature(reply), "mixed")


def reloads(scratch: Path) -> dict[str, str]:
    variants, config = _Variants(scratch, 2), scratch / "sut.toml"
    broken = shutil.copytree(scratch / "m0", scratch / "broken") / _WEIGHTS
    os.truncate(broken, broken.stat().st_size // 2)
    plain = 'models = ["en-de", "swapped=m0"]'
    changes = [
        plain.replace("m0", "m1"),
        plain.replace("m0", "broken"),
        plain.replace('"]', '", "added=m1"]'),
        plain[:-1],  # not TOML
        plain,
    ]
    config.write_text(plain)
    outcomes, memory, authors = Counter[str](), [], list[str]()
    usual, reloading = list[float](), list[float]()
    with started_server(None, {"threads": THREADS, "config": config}) as server:

        def probe() -> None:
            latencies.append(seconds(lambda: server.send("translate", _SENTENCE)))
            time.sleep(0.02)

        def ask() -> None:
            authors.append(variants.author(server, "swapped"))

        latencies = usual
        with _repeating([probe, *[ask] * _CLIENTS]):
            time.sleep(10)
            memory.append(memory_mb(server.pid))
            latencies = reloading
            with PeakMemory(server.pid, 0.25) as peak:
                for _ in range(_RELOADS // len(changes)):
                    for content in changes:
                        config.write_text(content)
                        outcomes[_reload(server)] += 1
                        time.sleep(1)
                    time.sleep(2)
                    memory.append(memory_mb(server.pid))
    tally = Counter(authors)
    rows = [
        ["Reloads", ", ".join(f"{count} `{name}`" for name, count in outcomes.items())],
        ["Replies that are wholly one model's, or the other's", f"{tally['m0']}, {tally['m1']}"],
        ["Any other replies, and failures", f"{tally['mixed']}, {tally['failed']}"],
        ["Memory before, and after every fifth reload", _megabytes(memory)],
        ["Peak memory", _megabytes([peak.peak_mb])],
        ["A sentence on `en-de` before the reloads: median, slowest", _median_and_most(usual)],
        ["The same during them", _median_and_most(reloading)],
    ]
    return {"reloads": f"{markdown(['Measure', 'Result'], rows)}\n\n{machine()}"}


def on_demand(scratch: Path) -> dict[str, str]:
    variants, rng, right = _Variants(scratch, _MODELS), random.Random(0), list[bool]()
    paths = [str(scratch / name) for name in variants.names]
    with started_server(paths, {"threads": THREADS}) as server:
        for name in variants.names:
            variants.author(server, name)
        all_mb = memory_mb(server.pid)
    peaks = []
    with started_server(paths, {"threads": THREADS, "max_loaded_models": _LOADED}) as server:

        def ask() -> None:
            name = rng.choice(variants.names)
            right.append(variants.author(server, name) == name)

        with _repeating([ask] * _CLIENTS):
            for _ in range(_PARTS):
                with PeakMemory(server.pid, 0.25) as peak:
                    time.sleep(_TRAFFIC_S / _PARTS)
                peaks.append(peak.peak_mb)
        loads = server.total("sut_model_loads_total")
        load_s = server.total("sut_model_load_seconds_total") / loads
    rows = [
        ["Requests with their own model's reply", f"{sum(right)} of {len(right)}"],
        ["Loads, and the mean time of one", f"{loads:g}, {load_s:.2f} s"],
        [f"Peak memory, by {_TRAFFIC_S // _PARTS} s", _megabytes(peaks)],
        [f"Memory with all {_MODELS} loaded", _megabytes([all_mb])],
    ]
    return {"on-demand": f"{markdown(['Measure', 'Result'], rows)}\n\n{machine()}"}


@contextlib.contextmanager
def _repeating(works: list[Callable[[], None]]) -> Iterator[None]:
    """Each runs again and again in a thread of its own. An error in one is raised at the end."""
    stop = threading.Event()

    def repeat(work: Callable[[], None]) -> None:
        while not stop.is_set():
            work()

    with ThreadPoolExecutor(len(works)) as pool:
        futures = [pool.submit(repeat, work) for work in works]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def _reload(server: OverHttp) -> str:
    """Gives its outcome."""

    def counts() -> Counter[str]:
        samples = (s for s in server.metrics() if s.name == "sut_config_reloads_total")
        return Counter({sample.labels["outcome"]: int(sample.value) for sample in samples})

    before = counts()
    os.kill(server.pid, signal.SIGHUP)
    while not (grown := counts() - before):
        time.sleep(0.25)
    return next(iter(grown))


def _signature(reply: Reply) -> _Signature:
    return tuple((result["text"], round(result["logprob"], 3)) for result in reply["results"])


def _megabytes(amounts: list[float]) -> str:
    return f"{', '.join(f'{amount:.0f}' for amount in amounts)} MB"


def _median_and_most(latencies: list[float]) -> str:
    return f"{1000 * statistics.median(latencies):.0f} ms, {1000 * max(latencies):.0f} ms"
