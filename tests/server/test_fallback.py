"""How a server falls back when a model fails on a GPU. Most tests have threads for processes."""

import asyncio
import contextlib
import re
import signal
import socket
import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from sut_kernels.placement import Placement
from sut_runtime import startup
from sut_runtime.engine.scheduler import Load
from sut_runtime.errors import KernelError, ModelError, SutError
from sut_server.engine_process import loader, supervisor, worker
from sut_server.service.residency import ModelUnavailableError
from sut_server.service.service import Service
from sut_server.settings import Settings
from tests import fake_gpu
from tests.cascades.made import TOY, by_length, write_cascade
from tests.server.running import serving

MODES = ("graphs", "plain", "torch")


def test_a_server_tries_each_step_in_a_new_process_and_says_where_it_ended(tmp_path):
    flags = ("--input-budget", 8, "--cache-tokens", 512)
    with serving(f"toy={TOY}", *flags, **fake_gpu.in_engine_processes(tmp_path)) as server:
        tried = dict(re.findall(r"process (\d+) tries (\w+)", server.log))
        assert tuple(tried.values()) == MODES
        assert re.search(r"WARNING model 'toy' failed .* trying it without CUDA graphs", server.log)
        assert re.search(r"WARNING .*status 70 while it loaded 'toy'; .* torch backend", server.log)
        assert server.post("translate", text="red dog")["results"][0]["text"] == "rot Hund"
        (entry,) = server.http.get("/v1/models").json()["data"]
        assert (entry["backend"], entry["fallback"]) == ("torch", "torch_backend")
        assert entry["limits"]["max_batch"] == 256
        assert server.metric("sut_model_fallback", model="toy", to="torch_backend") == 1
        assert server.metric("sut_model_fallback") == 1
        assert server.metric("sut_engine_restarts_total") == 0


class Machine:
    """The worker's code in threads. `faults` says what befalls each model in each mode."""

    def __init__(self):
        self.faults, self.tried, self.processes = {}, [], 0

    def start(self):
        self.processes += 1
        self.socket, self._theirs = socket.socketpair()
        self._status, self._killed = -signal.SIGKILL, threading.Event()
        threading.Thread(target=self._run, args=[self._theirs.dup()], daemon=True).start()
        return self

    def kill(self):
        self._killed.set()
        with contextlib.suppress(OSError):
            self._theirs.shutdown(socket.SHUT_RDWR)
        self._theirs.close()
        return self._status

    def open_engine(self, folder, options, later):
        mode = "torch" if options.backend == "torch" else MODES[not options.cuda_graphs]
        self.tried.append((self.processes, folder.name, mode))
        if (fault := self.faults.get((folder.name, mode))) is None:
            return IdleEngine(mode)
        if isinstance(fault, int):  # the status with which the process dies
            self._status = fault
            self.kill()
        elif fault == "hangs":
            self._killed.wait()
        raise fault if isinstance(fault, Exception) else KernelError("wrong")

    def _run(self, theirs):
        with contextlib.suppress(ConnectionError):
            worker.run(worker.Connection(theirs.detach()))


class IdleEngine:
    pages, take_assignments = 9, dict

    def __init__(self, mode):
        self.placement = Placement(mode, "cuda:0", "float16")
        self.scheduler = SimpleNamespace(busy=False, load=lambda: Load(0, 0, 0.0))


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr("sut_runtime.engine.engine.choose_placement", fake_gpu.choosing(None))
    monkeypatch.setattr(supervisor, "EngineProcess", machine.start)
    monkeypatch.setattr(supervisor, "_FIRST_BACKOFF_S", 0.001)
    for module in (startup, loader):
        monkeypatch.setattr(module, "open_engine", machine.open_engine)
    monkeypatch.setattr(loader, "return_free_memory", lambda: None)
    for name in ("gc", "sys", "configure_logging", "return_free_memory"):  # They are process-wide.
        monkeypatch.setattr(worker, name, mock.Mock())
    return machine


def run_service(machine, then=None, **options):
    """Start the engine, and give the fallbacks that the metric shows after `then` has run."""

    async def main():
        service = Service(Settings.from_options({"models": [f"a={TOY}"]} | options))
        running = asyncio.create_task(service.supervisor.run(machine.start()))
        ready = asyncio.create_task(service.supervisor.first_ready.wait())
        async with asyncio.timeout(30):
            await next(asyncio.as_completed([running, ready]))
            if then is not None:
                await then(service)
        running.cancel()
        samples = (s for family in service.metrics.registry.collect() for s in family.samples)
        taken = (s.labels for s in samples if s.name == "sut_model_fallback" and s.value)
        return {labels["model"]: labels["to"] for labels in taken}

    return asyncio.run(main())


async def ask(service, name):
    models = service.residency.current
    model = next(model for model in models.models if model.name == name)
    (await service.residency.acquire(model, models))()
    assert all(member.engine in service.supervisor.placements for member in model.members)


@pytest.mark.parametrize("fault", ["wrong", -signal.SIGSEGV, "hangs"])
def test_a_failed_check_a_crash_or_a_hang_costs_only_that_model_its_graphs(
    machine, monkeypatch, fault
):
    if fault == "hangs":
        monkeypatch.setattr(supervisor, "_LOADING_TIMEOUTS", 1)
    machine.faults["b", "graphs"] = fault
    shown = run_service(machine, models=[f"a={TOY}", f"b={TOY}"], hang_timeout=1)
    assert shown == {"b": "no_cuda_graphs"}
    assert machine.tried == [
        *[(1, "a", "graphs"), (1, "b", "graphs")],
        *[(2, "a", "graphs"), (2, "b", "plain")],
    ]


def test_a_restart_keeps_the_fallback(machine):
    async def restart(service):
        machine.kill()
        while machine.processes < 3 or not service.supervisor.ready:
            await asyncio.sleep(0.01)

    machine.faults["a", "graphs"] = "wrong"
    assert run_service(machine, restart) == {"a": "no_cuda_graphs"}
    assert [mode for _, _, mode in machine.tried] == ["graphs", "plain", "plain"]


@pytest.mark.parametrize(
    ("backend", "fault", "modes", "complaint"),
    [
        ("auto", "wrong", MODES, "wrong; try --dtype float32"),
        ("triton", "wrong", ("graphs",), "wrong; try --backend auto"),
        ("triton", -signal.SIGSEGV, ("graphs",), "status -11 while it loaded 'a'"),
        ("auto", ModelError("damaged weights"), ("graphs",), "damaged weights$"),
        ("auto", -signal.SIGKILL, ("graphs",), "status -9$"),
    ],
)
def test_with_no_step_to_take_the_server_does_not_start(machine, backend, fault, modes, complaint):
    machine.faults = {("a", mode): fault for mode in MODES}
    with pytest.raises(SutError, match=complaint):
        run_service(machine, backend=backend)
    assert tuple(mode for _, _, mode in machine.tried) == modes


@pytest.mark.parametrize("fault", ["wrong", -signal.SIGSEGV])
def test_a_request_for_a_model_on_demand_waits_through_its_fallbacks(machine, tmp_path, fault):
    cascade = write_cascade(tmp_path / "both", [TOY, "en-de"], [by_length(3)])
    machine.faults = {("both/en-de", mode): fault for mode in MODES[:2]}
    options = {"models": [str(cascade)], "max_loaded_models": 1}
    shown = run_service(machine, lambda service: ask(service, "both"), **options)
    assert shown == {"both": "torch_backend", "both/en-de": "torch_backend"}
    # The first stage was lost with the first process, so it is loaded again.
    assert [(process, mode) for process, _, mode in machine.tried] == [
        *[(1, "graphs"), (1, "graphs"), (2, "plain"), (3, "torch"), (3, "graphs")]
    ]


def test_a_model_that_fails_every_step_on_demand_is_not_tried_again(machine, monkeypatch):
    async def ask_for_both(service):
        for _ in range(2):
            with pytest.raises(ModelUnavailableError):
                await ask(service, "a")
            await service.supervisor.wait_for_restart()
        await ask(service, "b")

    monkeypatch.setattr("sut_server.service.residency._RETRY_S", 0)
    machine.faults = {("a", mode): "wrong" for mode in MODES}
    options = {"models": [f"a={TOY}", f"b={TOY}"], "max_loaded_models": 2}
    assert run_service(machine, ask_for_both, **options) == {}
    assert machine.tried == [*((n + 1, "a", m) for n, m in enumerate(MODES)), (4, "b", "graphs")]
