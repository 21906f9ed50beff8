"""Prometheus metrics. Every label takes its values from a fixed set."""

import itertools
from collections.abc import Iterable, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from sut_runtime.jobs.job import Job
from sut_runtime.jobs.replies import Reply
from sut_runtime.jobs.served import ServedModel
from sut_server.engine_process import protocol
from sut_server.service.admission import Admission

NO_MODEL = "none"  # the `model` label of a request that failed before one was chosen

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_MACS = [step * 10.0**power for power in range(5, 10) for step in (1, 1.5, 2, 3, 4, 5, 7)]
_STEPS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 1)


def budget_band(threshold: float | None) -> str:
    return (
        "high" if threshold is None or threshold >= 0.8 else "medium" if threshold >= 0.4 else "low"
    )


class Metrics:
    def __init__(self, models: list[ServedModel], admission: Admission) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._models = models

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"sut_{name}_total", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"sut_{name}", text, ("model", *labels), registry=registry)

        def histogram(name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(
                f"sut_{name}", text, ("model", *labels), registry=registry, buckets=buckets
            )

        def seconds(name: str, text: str) -> Histogram:
            return histogram(f"{name}_seconds", text, _SECONDS, "budget")

        self._macs = counter("macs", "Multiply-accumulates of answered requests", "model", "phase")
        self._full_macs = counter(
            "full_depth_macs", "The same tokens at full depth", "model", "phase"
        )
        self._tokens = counter("tokens", "Tokens of answered requests", "model", "phase")
        self._requests = counter(
            "requests", "Requests, by how they ended", "model", "route", "outcome"
        )
        self._assignments = counter(
            "expert_assignments", "Rows sent to an expert", "model", "router", "expert"
        )
        self._degraded = counter("degraded_requests", "Answered at a lowered threshold", "model")
        self._restarts = counter("engine_restarts", "Times that the engine was replaced")
        self._macs_per_token = histogram(
            "macs_per_token", "A request's MACs per token", _MACS, "phase", "budget"
        )
        self._steps = histogram("token_steps", "Steps that a token ran", _STEPS, "phase")
        self._threshold = histogram("halting_threshold", "The threshold applied", _THRESHOLDS)
        self._duration = seconds("request_duration", "From arrival to reply")
        self._queue = seconds("queue", "From arrival to admission")
        self._first_token = seconds("time_to_first_token", "From arrival to the first token")
        self._per_token = seconds("time_per_output_token", "Per output token after the first")
        self._running = gauge("requests_running", "Requests with a sequence in the batch")
        self._waiting = gauge("requests_waiting", "Requests with none in it yet")
        self._cache = gauge("kv_cache_usage_ratio", "Share of the cache that is reserved")
        self._info = gauge(
            "model_info", "What is being served", "digest", "backend", "device", "dtype"
        )
        for name, text, read in (
            ("requests_held", "Requests that count towards --max-queue", lambda: admission.held),
            ("overload_ratio", "How far thresholds are being lowered", lambda: admission.pressure),
        ):
            Gauge(f"sut_{name}", text, registry=registry).set_function(read)
        self._ready = Gauge("sut_engine_ready", "1 while it is up and loaded", registry=registry)

        self.clear_load()
        for model in models:  # so that rate() sees the first request
            self._degraded.labels(model.name)
            for total in (self._macs, self._full_macs, self._tokens):
                for phase in ("input", "output"):
                    total.labels(model.name, phase)

    def expect_outcomes(self, routes: Iterable[str], outcomes: Iterable[str]) -> None:
        """Start their counts at 0, or rate() would miss the first burst of errors."""
        models = [NO_MODEL, *(model.name for model in self._models)]
        for labels in itertools.product(models, routes, outcomes):
            self._requests.labels(*labels)

    def record_outcome(self, model: str, route: str, outcome: str) -> None:
        self._requests.labels(model, route, outcome).inc()

    def record_reply(self, job: Job, reply: Reply) -> None:
        """After a pivot the reply is for two jobs, and each is recorded under its own model."""
        model, timing = job.model.name, reply["timing"]
        threshold = job.threshold if job.model.spec.halts else None
        band = budget_band(threshold)
        for phase, cost in job.costs.items():
            self._macs.labels(model, phase).inc(cost.macs)
            self._full_macs.labels(model, phase).inc(cost.full_depth_macs)
            self._tokens.labels(model, phase).inc(len(cost.steps))
            if cost.steps:
                self._macs_per_token.labels(model, phase, band).observe(cost.macs / len(cost.steps))
            steps = self._steps.labels(model, phase)
            for count in cost.steps:
                steps.observe(count)
        if threshold is not None:
            self._threshold.labels(model).observe(threshold)
        if job.degraded_from is not None:
            self._degraded.labels(model).inc()
        self._duration.labels(model, band).observe(timing["total_ms"] / 1000)
        self._queue.labels(model, band).observe(timing["queue_ms"] / 1000)
        self._first_token.labels(model, band).observe(timing["first_token_ms"] / 1000)
        if (later_tokens := len(job.costs["output"].steps) - 1) > 0:
            decoding_s = (timing["total_ms"] - timing["first_token_ms"]) / 1000
            self._per_token.labels(model, band).observe(decoding_s / later_tokens)

    def record_status(self, model: str, status: protocol.Status) -> None:
        self._running.labels(model).set(status.load.running)
        self._waiting.labels(model).set(status.load.waiting)
        self._cache.labels(model).set(status.load.cache_usage)
        for router, counts in status.assignments.items():
            for expert, count in enumerate(counts):
                if count:
                    self._assignments.labels(model, router, str(expert)).inc(count)

    def record_placements(self, placements: dict[str, protocol.Placed]) -> None:
        self._info.clear()
        self._ready.set(1)
        for model in self._models:
            place = placements[model.name]
            self._info.labels(
                model.name, model.folder.digest, place.backend, place.device, place.dtype
            ).set(1)
            for name, stack in model.spec.stacks.items():
                for router, routing in stack.block.routers.items():
                    for expert in range(routing.experts):  # an idle expert must show as 0
                        self._assignments.labels(model.name, f"{name}.{router}", str(expert))

    def record_restart(self) -> None:
        self._restarts.inc()

    def clear_load(self) -> None:
        self._ready.set(0)
        for model in self._models:
            for gauge in (self._running, self._waiting, self._cache):
                gauge.labels(model.name).set(0)
