"""Prometheus metrics. Every label takes its values from a fixed set, or from the settings."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Literal, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from sut_runtime.engine.fallback import FALLBACKS
from sut_runtime.errors import ModelError
from sut_runtime.jobs.job import Job
from sut_runtime.registry.catalogue import Catalogue
from sut_runtime.registry.served_cascade import ServedCascade
from sut_runtime.schema.replies import Timing
from sut_server.clients import NO_CLIENT
from sut_server.engine_process import protocol
from sut_server.service.admission import Admission
from sut_server.service.bulk_histogram import BulkHistogram
from sut_server.service.quota import Quota

NO_MODEL = "none"  # the `model` label of a request that failed before one was chosen

ReloadOutcome = Literal["ok", "bad_config", "needs_restart", "model_failed"]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_FINE_SECONDS = [step / 10**power for power in (3, 2, 1, 0, -1) for step in (1, 1.5, 2, 3, 5, 7)]
_MACS = [step * 10.0**power for power in range(5, 10) for step in (1, 1.5, 2, 3, 4, 5, 7)]
_STEPS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 1)


def budget_band(threshold: float | None) -> str:
    if threshold is None or threshold >= 0.8:
        return "high"
    return "medium" if threshold >= 0.4 else "low"


class Metrics:
    def __init__(self, admission: Admission) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._models: list[str] = []
        self._engines: set[str] = set()  # each engine by the name of its model
        self._clients: list[str] = []
        self._routes: list[str] = []
        self._outcomes: list[str] = []

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"sut_{name}_total", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"sut_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(f"sut_{name}", text, labels, registry=registry, buckets=buckets)

        def seconds(name: str, text: str) -> Histogram:
            return histogram(f"{name}_seconds", text, _SECONDS, "model", "budget")

        self._macs = counter("macs", "Multiply-accumulates of answered requests", "model", "phase")
        self._full_macs = counter(
            "full_depth_macs", "The same tokens at full depth", "model", "phase"
        )
        self._tokens = counter("tokens", "Tokens of answered requests", "model", "phase")
        self._cached = counter("cached_tokens", "Input tokens whose keys were reused", "model")
        self._draft_macs = counter("draft_macs", "MACs of drafts and of rejected rows", "model")
        self._draft_tokens = counter("draft_tokens", "Tokens that drafts proposed", "model")
        self._accepted = counter("accepted_draft_tokens", "Those that were kept", "model")
        self._requests = counter(
            "requests", "Requests, by how they ended", "model", "route", "outcome"
        )
        self._assignments = counter(
            "expert_assignments", "Rows sent to an expert", "model", "router", "expert"
        )
        self._stage_segments = counter(
            "cascade_segments", "Segments that a cascade's stage wrote", "model", "stage"
        )
        self._stage_macs = counter(
            "cascade_macs", "A stage's MACs, also for segments that moved on", "model", "stage"
        )
        self._degraded = counter("degraded_requests", "Answered at a lowered threshold", "model")
        self._restarts = counter("engine_restarts", "Times that the engine was replaced")
        self._loads = counter("model_loads", "Loads after the start", "model", "outcome")
        self._load_seconds = counter("model_load_seconds", "The time that they took", "model")
        self._reloads = counter("config_reloads", "Reloads, by how they ended", "outcome")
        self._client_macs = counter("client_macs", "MACs of a client's answered requests", "client")
        self._client_tokens = counter("client_tokens", "Their tokens, in and out", "client")
        self._client_requests = counter(
            "client_requests", "A client's requests, by how they ended", "client", "outcome"
        )
        self._quota_used = gauge("client_quota_used_ratio", "In the last minute", "client")
        self._latency = histogram(
            "latency_seconds",
            "From arrival to the end of an answered request",
            _FINE_SECONDS,
            "priority",
        )
        self._macs_per_token = histogram(
            "macs_per_token", "A request's MACs per token", _MACS, "model", "phase", "budget"
        )
        self._steps = BulkHistogram(
            "sut_token_steps", "Steps that a token ran", _STEPS, ("model", "phase")
        )
        registry.register(self._steps)
        self._threshold = histogram(
            "halting_threshold", "The threshold applied", _THRESHOLDS, "model"
        )
        self._duration = seconds("request_duration", "From arrival to reply")
        self._queue = seconds("queue", "From arrival to admission")
        self._first_token = seconds("time_to_first_token", "From arrival to the first token")
        self._per_token = seconds("time_per_output_token", "Per output token after the first")
        self._running = gauge("requests_running", "Requests with a sequence in the batch", "model")
        self._waiting = gauge("requests_waiting", "Requests with none in it yet", "model")
        self._cache = gauge("kv_cache_usage_ratio", "Share of the cache that is reserved", "model")
        self._loaded = gauge("model_loaded", "1 while its weights are in memory", "model")
        self._info = gauge(
            "model_info", "What is being served", "model", "digest", "backend", "device", "dtype"
        )
        self._fallback = gauge("model_fallback", "1 if it has fallen back to this", "model", "to")
        held = gauge("requests_held", "Requests that count towards --max-queue")
        held.set_function(lambda: admission.held)
        overload = gauge("overload_ratio", "How far thresholds are being lowered")
        overload.set_function(lambda: admission.pressure)
        goal = gauge("latency_goal_seconds", "The goal for interactive p95 latency; 0 with none")
        goal.set_function(lambda: admission.goal.goal_s if admission.goal else 0)
        p95 = gauge("latency_goal_p95_seconds", "The recent p95 that is being held to the goal")
        p95.set_function(lambda: admission.goal.p95_s if admission.goal else 0)
        self._ready = gauge("engine_ready", "1 while it is up and loaded")
        self._reload_ok = gauge("config_last_reload_successful", "0 from a refused reload on")
        self._reload_ok.set(1)
        for outcome in get_args(ReloadOutcome):
            self._reloads.labels(outcome)

    def expect_models(self, catalogue: Catalogue) -> None:
        """Start each model's counters at 0, so that rate() sees the first request.

        The counters of a model that has gone stay, so that no sum falls.
        """
        self._models = [model.name for model in catalogue.models]
        engines = {model.name for model in catalogue.engines.values()}
        for gauge in (self._running, self._waiting, self._cache):
            for name in engines - self._engines:
                gauge.labels(name)
            for name in self._engines - engines:
                gauge.remove(name)
        self._engines = engines
        self.expect_outcomes(self._routes, self._outcomes)
        drafts = self._draft_macs, self._draft_tokens, self._accepted
        for model in catalogue.models:
            for total in (self._load_seconds, self._degraded, self._cached, *drafts):
                total.labels(model.name)
            for outcome in ("ok", "failed"):
                self._loads.labels(model.name, outcome)
            for total in (self._macs, self._full_macs, self._tokens):
                for phase in ("input", "output"):
                    total.labels(model.name, phase)
            for stage in model.folder.config.stages if isinstance(model, ServedCascade) else ():
                self._stage_segments.labels(model.name, stage.name)
                self._stage_macs.labels(model.name, stage.name)

    def expect_clients(self, names: Iterable[str], quotas: Mapping[str, Quota]) -> None:
        self._clients = [NO_CLIENT, *names]
        for name in self._clients:
            self._client_macs.labels(name)
            self._client_tokens.labels(name)
        self._quota_used.clear()
        for name, quota in quotas.items():
            self._quota_used.labels(name).set_function(
                functools.partial(getattr, quota, "used_ratio")
            )
        self.expect_outcomes(self._routes, self._outcomes)

    def expect_outcomes(self, routes: Iterable[str], outcomes: Iterable[str]) -> None:
        """Start these counters at 0, or rate() would miss the first burst of errors."""
        self._routes, self._outcomes = list(routes), list(outcomes)
        for labels in itertools.product([NO_MODEL, *self._models], self._routes, self._outcomes):
            self._requests.labels(*labels)
        for pair in itertools.product(self._clients, self._outcomes):
            self._client_requests.labels(*pair)

    def record_outcome(self, model: str, route: str, client: str, outcome: str) -> None:
        self._requests.labels(model, route, outcome).inc()
        self._client_requests.labels(client, outcome).inc()

    def record_latency(self, priority: str, seconds: float) -> None:
        self._latency.labels(priority).observe(seconds)

    def record_job(self, job: Job, timing: Timing, client: str) -> None:
        """A request that needs several jobs, as a pivot does, has each under its own model."""
        model, costs = job.model.name, job.tally.costs
        threshold = job.threshold if job.model.halts else None
        band = budget_band(threshold)
        for phase, cost in costs.items():
            self._macs.labels(model, phase).inc(cost.macs)
            self._full_macs.labels(model, phase).inc(cost.full_depth_macs)
            self._tokens.labels(model, phase).inc(len(cost.steps))
            if cost.steps:
                self._macs_per_token.labels(model, phase, band).observe(cost.macs / len(cost.steps))
            self._steps.observe_all((model, phase), cost.steps)
        self._client_macs.labels(client).inc(sum(cost.macs for cost in costs.values()))
        self._client_tokens.labels(client).inc(sum(len(cost.steps) for cost in costs.values()))
        self._cached.labels(model).inc(costs["input"].cached_tokens)
        self._draft_macs.labels(model).inc(job.tally.draft_macs)
        self._draft_tokens.labels(model).inc(job.tally.draft_tokens)
        self._accepted.labels(model).inc(job.tally.accepted_draft_tokens)
        if isinstance(job.model, ServedCascade):
            for stage, macs in job.tally.stage_macs.items():
                self._stage_macs.labels(model, stage).inc(macs)
            for stage, passages in job.tally.stage_passages.items():
                self._stage_segments.labels(model, stage).inc(passages)
        if threshold is not None:
            self._threshold.labels(model).observe(threshold)
        if job.degraded_from is not None:
            self._degraded.labels(model).inc()
        self._duration.labels(model, band).observe(timing["total_ms"] / 1000)
        self._queue.labels(model, band).observe(timing["queue_ms"] / 1000)
        self._first_token.labels(model, band).observe(timing["first_token_ms"] / 1000)
        if (later_tokens := len(costs["output"].steps) - 1) > 0:
            decoding_s = (timing["total_ms"] - timing["first_token_ms"]) / 1000
            self._per_token.labels(model, band).observe(decoding_s / later_tokens)

    def record_statuses(self, statuses: list[tuple[str, protocol.Status]]) -> None:
        """Record every engine's load. While a model is being replaced, two have its name."""
        for name in self._engines:
            loads = [status.load for model, status in statuses if model == name]
            self._running.labels(name).set(sum(load.running for load in loads))
            self._waiting.labels(name).set(sum(load.waiting for load in loads))
            self._cache.labels(name).set(max((load.cache_usage for load in loads), default=0))
        for name, status in statuses:
            for router, counts in status.assignments.items():
                for expert, count in enumerate(counts):
                    if count:
                        self._assignments.labels(name, router, str(expert)).inc(count)

    def record_placements(
        self, catalogue: Catalogue, placements: dict[str, protocol.Placed], loaded: Set[str]
    ) -> None:
        """Record where each model runs. `loaded` names the models that are in memory."""
        self._info.clear()
        self._loaded.clear()
        self._fallback.clear()
        for model in catalogue.models:
            self._loaded.labels(model.name).set(model.name in loaded)
        for model in dict.fromkeys([*catalogue.models, *catalogue.engines.values()]):
            if all(member.engine in placements for member in model.members):
                *_, place = places = [placements[member.engine] for member in model.members]
                taken = protocol.furthest_fallback(places)
                for fallback in FALLBACKS:
                    self._fallback.labels(model.name, fallback).set(fallback == taken)
                with contextlib.suppress(ModelError):  # its files changed before they were hashed
                    self._info.labels(
                        model.name, model.folder.digest, place.backend, place.device, place.dtype
                    ).set(1)
        for model in catalogue.engines.values():
            for name, stack in model.spec.stacks.items():
                for router, routing in stack.block.routers.items():
                    for expert in range(routing.experts):  # an idle expert must show as 0
                        self._assignments.labels(model.name, f"{name}.{router}", str(expert))

    def record_load(self, model: str, seconds: float | None) -> None:
        """Count a load of `model`. `seconds` is None if it failed."""
        self._loads.labels(model, "failed" if seconds is None else "ok").inc()
        self._load_seconds.labels(model).inc(seconds or 0)

    def record_reload(self, outcome: ReloadOutcome) -> None:
        self._reloads.labels(outcome).inc()
        self._reload_ok.set(outcome == "ok")

    def record_ready(self) -> None:
        self._ready.set(1)

    def record_restart(self) -> None:
        self._restarts.inc()

    def clear_load(self) -> None:
        self._ready.set(0)
        self.record_statuses([])
