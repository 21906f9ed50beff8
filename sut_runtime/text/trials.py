"""Trying a grammar in a small process of its own, before it is compiled in one that matters.

llguidance cannot be interrupted, and its own limits miss some grammars. A long chain of `$ref`
overflows its stack, and thousands of `patternProperties` keep it busy for minutes.
"""

import atexit
import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

from sut_runtime.errors import EngineError, GrammarError, TooLargeError
from sut_runtime.text.matchers import explained

TRIAL_SECONDS = 1.0  # of processor time
_MOST_IDLE = 2

_idle: list[subprocess.Popen[bytes]] = []  # A process takes far longer to start than a trial does.


def try_grammar(lark: str) -> None:
    """Raise `GrammarError` if it is faulty, or `TooLargeError` if it costs too much."""
    process, answer = _idle_process() or _start(), b""
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"{json.dumps(lark)}\n".encode())
            process.stdin.flush()
            answer = process.stdout.readline()
    finally:
        if answer and len(_idle) < _MOST_IDLE:
            _idle.append(process)
        else:
            _end(process)
    if answer:
        if complaint := json.loads(answer):
            raise GrammarError(explained(complaint))
    elif process.returncode == -signal.SIGPROF:
        raise TooLargeError(f"it takes over {TRIAL_SECONDS:g} s of processor time to compile")
    elif -process.returncode in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT):
        raise TooLargeError("it is nested too deeply, or takes too much memory to compile")
    else:
        raise EngineError(f"the process that tries grammars ended with status {process.returncode}")


def _idle_process() -> subprocess.Popen[bytes] | None:
    with contextlib.suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:
            _end(process)
        return process
    return None


def _start() -> subprocess.Popen[bytes]:
    program = Path(__file__).with_name("trial_process.py")
    return subprocess.Popen(
        [sys.executable, "-P", program, str(TRIAL_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for its parent, which needs it while it drains.
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    """Close its input, and wait for it."""
    process.communicate()


@atexit.register
def _end_idle() -> None:
    while process := _idle_process():
        _end(process)
