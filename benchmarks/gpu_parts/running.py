"""Runs each case in a process of its own, since a CUDA fault persists and a kernel may hang."""

import contextlib
import faulthandler
import multiprocessing
import os
import pkgutil
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_parts import cases, results
from benchmarks.gpu_parts.cases import Case, Mode

_KEPT_CHARACTERS = 6000  # from the end of a failed case's stderr
_LEAST_S = 3  # No case starts with less time than this before the deadline.


def run_cases(mode: Mode, names: list[str], log: Path, deadline_s: float) -> results.Run:
    """Runs the named cases, or else those that have not yet succeeded on this source and device."""
    deadline = time.monotonic() + deadline_s
    log.parent.mkdir(parents=True, exist_ok=True)
    if not _run_case("machine", cases.MACHINE, mode, log, deadline):
        raise SystemExit("cannot run here; see --help for what runs without a GPU")
    known, before = cases.for_mode(mode), results.latest_run(log)
    names = names or [name for name in known if not before.succeeded(name)]
    chosen = {name: known[name] for name in names}
    models = list(dict.fromkeys(model for case in chosen.values() for model in case.models))
    if models and mode != "accuracy":  # Triton's cache may be gone, so an earlier call is no help.
        chosen = {"compile": cases.COMPILE._replace(arguments=(models,))} | chosen
    for name, case in chosen.items():
        if deadline - time.monotonic() < _LEAST_S:
            print("The deadline has come. Another call goes on from here.")
            break
        _run_case(name, case, mode, log, deadline)
    return results.latest_run(log)


def _run_case(name: str, case: Case, mode: Mode, log: Path, deadline: float) -> bool:
    # The fork server imports torch once, which saves seconds in each case. It never starts CUDA.
    context, began = multiprocessing.get_context("forkserver"), time.monotonic()
    context.set_forkserver_preload(["torch"])
    with tempfile.NamedTemporaryFile("r", errors="replace") as stderr:
        process = context.Process(target=_work, args=(name, case, mode, log, stderr.name))
        process.start()
        assert process.pid is not None
        try:
            process.join(min(case.limit_s, deadline - time.monotonic()))
            status = process.exitcode
        finally:
            process.terminate()  # If it is still running, this makes it print its stack.
            process.join(2)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        seconds = time.monotonic() - began
        if status == 0:
            results.write(log, {"case": name, "seconds": seconds})
        else:
            cause = "ran out of time" if status is None else f"ended with status {status}"
            error = f"{stderr.read()[-_KEPT_CHARACTERS:]}It {cause} after {seconds:.0f} s."
            results.write(log, {"case": name, "error": error})
    return status == 0


def _work(name: str, case: Case, mode: Mode, log: Path, stderr: str) -> None:
    os.setpgid(0, 0)  # so that the processes that it starts end with it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Dumping gigabytes would use up the deadline.
    os.dup2(os.open(stderr, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    for row in pkgutil.resolve_name(f"{__package__}.{case.function}")(mode, *case.arguments):
        results.write(log, {"case": name} | row)
