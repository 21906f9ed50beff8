"""What files cost a server: awkward ones of under 100 KB, and ordinary ones of two sizes.

python -m benchmarks.input_costs [FORMAT ...]    (on Linux)
"""

import contextlib
import resource
import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import httpx
import psutil

from benchmarks.constructs import GRAMMARS, as_file, awkward, ordinary
from benchmarks.timing import markdown
from sut_runtime.formats.catalogue import FileFormat
from sut_server.bench.targets import OverHttp, started_server

_CAP_BYTES = 1 << 30  # on the data of each of the server's processes
_CHARACTERS = 99_000
_XML_CHARACTERS = (300_000, 1_500_000, 6_000_000)  # of Word files, which are then padded
_SEEDS = 12
_TABLE = "|1" * 256 + "|\n" + "|-" * 256 + "|\n" + "1\n" * 255 + "\n"
_KNOWN: dict[FileFormat, list[str]] = {
    "text": [
        "It costs $1,299.50, or 2.125 km at 17:45 on the 3rd. " * 1800,
        "1,234.5 " * 12_000,
        "very " * 19_000,
        "a\n" * 19_000,
        "and the long line of this paragraph is wrapped by an editor before it gets to the\n"
        * 1200,
    ],
    "markdown": [
        "+++\n" + "a." * 20000 + "b=1\n+++\n",
        _TABLE * 10,
        _TABLE * 60,
        "---\na: " + "[" * 2000 + "\n---\n",
    ],
    "docx": ["<w:p/>" * 500_000],
}


class Cost(NamedTuple):
    status: int
    processor_s: float  # of the server's own process, without the engine's
    added_mb: float  # at its peak, of all its processes
    health_s: float  # the slowest answer from /health meanwhile


def table(names: list[FileFormat]) -> str:
    rows = []
    for name in names:
        with capped_server() as server:
            small, large = (measure(server, name, ordinary(name, n)) for n in (300, 3000))
            assert small.status == large.status == 200
        with capped_server() as server:
            idle_mb = _resident_mb(server)
            costs = [measure(server, name, own, idle_mb) for own in awkward_files(name)]
        rows.append(
            [
                f"`{name}`",
                ", ".join(map(str, sorted({cost.status for cost in costs}))),
                f"{max(cost.added_mb for cost in costs):.0f} MB",
                f"{max(cost.health_s for cost in costs):.2f} s",
                f"{large.processor_s / small.processor_s:.1f}",
                f"{small.added_mb:.0f} MB, {large.added_mb:.0f} MB",
            ]
        )
    headings = ["Format", "Statuses", "Most memory added", "Slowest `/health`"]
    headings += ["Time for 3,000 sentences over 300", "Memory for 300 and 3,000"]
    return markdown(headings, rows)


def awkward_files(name: FileFormat) -> Iterator[bytes]:
    yield from (as_file(name, body) for body in _KNOWN.get(name, []))
    for seed in range(_SEEDS):
        if name == "docx":  # a zip archive may have anything before it, which buys it a budget
            yield awkward(name, seed, _XML_CHARACTERS[seed % 3]).rjust(_CHARACTERS)
        else:
            yield awkward(name, seed, _CHARACTERS)


@contextlib.contextmanager
def capped_server() -> Iterator[OverHttp]:
    """One that has loaded every parser."""
    with started_server("en-de", {"threads": 1}) as server:
        for process in _processes(server):
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (_CAP_BYTES, _CAP_BYTES))
        for name in GRAMMARS:
            measure(server, name, ordinary(name, 30))
        yield server


def measure(server: OverHttp, name: FileFormat, content: bytes, idle_mb: float = 0) -> Cost:
    """Give `idle_mb` for a series, in which memory that one request frees is used by the next."""
    url, done = f"http://127.0.0.1:{server.port}", threading.Event()
    probes, sizes = [0.0], [idle_mb or _resident_mb(server)]

    def probe() -> None:
        with httpx.Client(timeout=120) as client:
            while not done.wait(0.02):
                began = time.perf_counter()
                client.get(f"{url}/health")
                probes.append(time.perf_counter() - began)
                sizes.append(_resident_mb(server))

    process, prober = psutil.Process(server.pid), threading.Thread(target=probe)
    before = sum(process.cpu_times()[:2])
    prober.start()
    try:
        files, fields = {"file": ("a", content)}, {"format": name}
        reply = httpx.post(f"{url}/v1/translate/file", files=files, data=fields, timeout=400)
    finally:
        done.set()
        prober.join()
    processor_s = sum(process.cpu_times()[:2]) - before
    return Cost(reply.status_code, processor_s, max(sizes) - sizes[0], max(probes))


def _processes(server: OverHttp) -> list[psutil.Process]:
    root = psutil.Process(server.pid)
    return [root, *root.children(recursive=True)]


def _resident_mb(server: OverHttp) -> float:
    return float(sum(process.memory_info().rss for process in _processes(server))) / 1e6


if __name__ == "__main__":
    print(table([name for name in GRAMMARS if name in (sys.argv[1:] or GRAMMARS)]))
