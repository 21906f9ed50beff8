"""A batching engine as arithmetic, with a clock of its own, for the latency goal to steer."""

import heapq
import math
import random
from typing import NamedTuple

from sut_server.service.latency_goal import LatencyGoal


class Answer(NamedTuple):
    arrived_at: float
    latency_s: float
    level: float


class SimulatedEngine(NamedTuple):
    """A tick takes `fixed_s`, and `row_s` for each request in it."""

    fixed_s: float
    row_s: float
    ticks: object  # of a request, from its level and a random number generator
    max_batch: int = 128

    def sustained_rate(self, clients=64):
        rng = random.Random(0)
        ticks = sum(self.ticks(0, rng) for _ in range(1000)) / 1000
        return clients / (ticks * (self.fixed_s + clients * self.row_s))

    def run(self, phases, goal_s=None, level=0, seed=0):
        """Each phase is a rate and its seconds. With no goal, every request has `level`."""
        rng, arrivals, now = random.Random(seed), [], 0.0
        for rate, seconds in phases:
            arrivals += [now + rng.uniform(0, seconds) for _ in range(round(rate * seconds))]
            now += seconds
        arrivals.sort(reverse=True)
        now, tick, running, waiting, answers = 0.0, 0, [], [], []
        goal = LatencyGoal(goal_s or 1, lambda: now)
        while arrivals or running or waiting:
            if not (running or waiting):
                now = max(now, arrivals[-1])
            while arrivals and arrivals[-1] <= now:
                waiting.append((arrivals.pop(), goal.level if goal_s else level))
                goal.begin(waiting[-1], waiting[-1][0])
            while waiting and len(running) < self.max_batch:
                request = waiting.pop(0)
                heapq.heappush(running, (tick + self.ticks(request[1], rng), request))
            tick, now = tick + 1, now + self.fixed_s + self.row_s * len(running)
            while running and running[0][0] <= tick:
                _, request = heapq.heappop(running)
                goal.end(request)
                answers.append(Answer(request[0], now - request[0], request[1]))
        return answers


def p95(answers, start_s, end_s):
    latencies = sorted(a.latency_s for a in answers if start_s <= a.arrived_at < end_s)
    return latencies[int(0.95 * len(latencies))]


ENGINES = {
    # A random model's tokens all run the same number of steps, so its cost falls in jumps.
    "stairs": SimulatedEngine(
        0.001, 0.00011, lambda level, _: 25 * min(math.ceil(6.6 - 5.3 * level), 6)
    ),
    "smooth": SimulatedEngine(
        0.0003, 0.00002, lambda level, rng: rng.randint(4, 20) * (6 - 4 * level)
    ),
    # A request is either cheap or dear, and the level moves the share of each.
    "cascade": SimulatedEngine(
        0.008, 0.001, lambda level, rng: rng.randint(5, 20) if rng.random() < 0.1**level else 1
    ),
    "slow": SimulatedEngine(
        0.006, 0.0012, lambda level, _: 16 * min(math.ceil(4.6 - 4.1 * level), 4)
    ),
}
