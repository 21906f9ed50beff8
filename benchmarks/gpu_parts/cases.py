"""The cases, from the most telling to the least, so that a deadline cuts off what matters least.

A case is a function that takes the mode and the case's arguments, and yields rows of results.
"""

import signal
import time
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

# "tiny" rehearses on a CPU with tiny models. "accuracy" has the full shapes on a CPU.
Mode = Literal["gpu", "tiny", "accuracy"]
Row = dict[str, Any]
Model = tuple[str, str]  # a shape and a dtype


class Case(NamedTuple):
    function: str  # as module:name, since only the case's own process imports it
    limit_s: float
    arguments: tuple[Any, ...] = ()
    models: tuple[Model, ...] = ()  # Their kernels are compiled before any case runs.


def _on_triton(function: str, limit_s: float, model: Model, *more: Any) -> Case:
    return Case(function, limit_s, (*model, *more), (model,))


_SUT, _T5 = ("sut-base", "float16"), ("t5-base", "bfloat16")
_LLAMA, _GRANITE = ("llama-3.2-1b", "bfloat16"), ("granite-3.1-1b-a400m", "bfloat16")
_EN_DE = ("en-de", "float16")
_ALL = (_EN_DE, _SUT, _T5, _GRANITE, _LLAMA)

MACHINE = Case("machine:describe", 120)
COMPILE = Case("precompiling:precompile", 120)
_CASES = {
    "kernel": Case("products:one_kernel", 45),
    "en-de": _on_triton("bundled:compare", 90, _EN_DE),
    "experts": Case("products:experts", 45),
    "memory": Case("machine:bandwidth", 30),
    "sut": _on_triton("engines:measure", 90, _SUT),
    "t5": _on_triton("engines:measure", 90, _T5),
    "llama": _on_triton("engines:measure", 120, _LLAMA),
    "granite": _on_triton("engines:measure", 120, _GRANITE),
    "t5-transformers": Case("peer:measure", 90, _T5),
    "llama-transformers": Case("peer:measure", 75, _LLAMA),
    "granite-transformers": Case("peer:measure", 75, _GRANITE),
    "start-up": Case("start_up:check", 150, _ALL, _ALL),
    "en-de-float32": _on_triton("bundled:compare", 60, ("en-de", "float32")),
    "en-de-no-graphs": _on_triton("bundled:compare", 45, _EN_DE, {"cuda_graphs": False}),
    "en-de-torch": Case("bundled:compare", 45, (*_EN_DE, {"backend": "torch"})),
    "tests": Case("suite:run_tests", 150),
    "tiles": Case("products:sweep", 90),
    "native": Case("threads:measure", 150),
    "llama-transformers-compiled": Case("peer:measure", 150, (*_LLAMA, True)),
}
# A rehearsal starts with these, to show that the other cases still run after them.
DRILLS = {"crash": Case("cases:crash", 60), "hang": Case("cases:hang", 1)}
_CHECK_ACCURACY = ("kernel", "en-de", "sut", "t5", "llama", "granite", "start-up", "en-de-float32")
_CPU_LIMIT_S = 900


def for_mode(mode: Mode) -> dict[str, Case]:
    if mode == "gpu":
        return _CASES
    on_a_cpu = {name: case._replace(limit_s=_CPU_LIMIT_S) for name, case in _CASES.items()}
    return DRILLS | on_a_cpu if mode == "tiny" else {n: on_a_cpu[n] for n in _CHECK_ACCURACY}


def crash(mode: Mode) -> Iterable[Row]:
    yield {"measure": "drill"}
    signal.raise_signal(signal.SIGSEGV)


def hang(mode: Mode) -> Iterable[Row]:
    yield {"measure": "drill"}
    time.sleep(_CPU_LIMIT_S)
