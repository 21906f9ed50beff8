"""Clients that want more than their quotas, beside one that has none."""

import asyncio
import random
import re
import time
from collections import Counter
from pathlib import Path

from benchmarks.sockets import body_of, request
from benchmarks.timing import THREADS, markdown
from sut_server.bench.targets import started_server

_MINUTES = 3
_GREEDY_CONNECTIONS = 16
_QUOTAS = {"greedy": 1e11, "patient": 1e10}
_EARLY_S = 1.5  # Retry-After is rounded up to whole seconds, so this much sooner is too soon
_SENTENCES = ("Go.", "Where is the station?", "My friends are looking for the old house.")


class _Traffic:
    def __init__(self, port: int) -> None:
        self._port, self._rng, self._began = port, random.Random(0), time.monotonic()
        self.spent: list[tuple[str, float, int]] = []  # (client, seconds since the start, MACs)
        self.retries = Counter[tuple[str, bool]]()  # by when it came, and whether it was let in

    async def run(self) -> None:
        greedy = (self._keep_asking("greedy") for _ in range(_GREEDY_CONNECTIONS))
        await asyncio.gather(*greedy, self._keep_asking("free"), self._wait_as_told("patient"))

    @property
    def _elapsed_s(self) -> float:
        return time.monotonic() - self._began

    async def _keep_asking(self, client: str) -> None:
        while self._elapsed_s < 60 * _MINUTES:
            await self._ask(client)
            await asyncio.sleep(0.1)

    async def _wait_as_told(self, client: str) -> None:
        while self._elapsed_s < 60 * _MINUTES:
            if wait_s := await self._ask(client):
                due = time.monotonic() + wait_s
                if wait_s > _EARLY_S:
                    await asyncio.sleep(wait_s - _EARLY_S)
                    self.retries["early", not await self._ask(client)] += 1
                await asyncio.sleep(due - time.monotonic())
                self.retries["on time", not await self._ask(client)] += 1

    async def _ask(self, client: str) -> int:
        """Gives the Retry-After, or 0 if it was answered."""
        fields = {"text": self._rng.choices(_SENTENCES, k=self._rng.randint(1, 8))}
        status, answer = await request(self._port, "/v1/translate", fields, key=f"{client}-key")
        if status == 200:
            self.spent.append((client, self._elapsed_s, body_of(answer)["usage"]["macs"]))
            return 0
        if status != 429 or not (told := re.search(rb"retry-after: (\d+)", answer)):
            raise SystemExit(f"the server answered {status}")
        return int(told[1])

    def macs(self, client: str, start_s: float) -> int:
        """In the minute from then."""
        return sum(m for own, at, m in self.spent if own == client and 0 <= at - start_s < 60)


def run(scratch: Path) -> dict[str, str]:
    lines = ["clients.free = { key = 'free-key', priority = 'batch' }"]
    lines += [
        f"clients.{name} = {{ key = '{name}-key', macs_per_minute = {quota} }}"
        for name, quota in _QUOTAS.items()
    ]
    (config := scratch / "sut.toml").write_text("\n".join(lines))
    with started_server("en-de", {"threads": THREADS, "config": config}) as server:
        asyncio.run((traffic := _Traffic(server.port)).run())
        totals = [server.total(f"sut_{name}_total") for name in ("client_macs", "macs")]
    totals.append(sum(macs for *_, macs in traffic.spent))
    rows = [
        [
            "The clients' MACs, `sut_macs_total`, and the replies' `usage.macs`",
            ", ".join(f"{total:.0f}" for total in totals),
        ]
    ]
    for name, quota in _QUOTAS.items():
        shares = (traffic.macs(name, 60 * minute) / quota for minute in range(_MINUTES))
        most = max(traffic.macs(name, at) for own, at, _ in traffic.spent if own == name) / quota
        rows.append(
            [
                f"`{name}`: MACs over its quota in each minute; the most in any 60 s",
                f"{', '.join(f'{share:.3f}' for share in shares)}; {most:.3f}",
            ]
        )
    for when, text in (("on time", "at `Retry-After`"), ("early", f"{_EARLY_S} s before it")):
        let_in, refused = (traffic.retries[when, answered] for answered in (True, False))
        rows.append([f"Retries {text} that were answered", f"{let_in} of {let_in + refused}"])
    return {"quota": markdown(["Measure", "Result"], rows)}
