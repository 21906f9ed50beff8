"""What can be known of the Triton backend without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import KernelInterface

import sut_kernels
from benchmarks.gpu_parts.machine_code import clobbers
from sut_kernels.state import EMITTING, LIVE, STOPPED
from sut_runtime.engine.messages import Sequence
from tests.models import (
    enter_rows,
    layered_spec,
    make_engine,
    random_reference,
    reference_run,
    rotary_spec,
    small_spec,
)

ROOT = Path(__file__).parents[2]
# .ci/run installs it. Newer ones lack the fault of `wgmma`, so they cannot show that we avoid it.
OLDEST_TRITON = ROOT / ".venv" / "oldest-triton"


def compiling(architecture, *arguments):
    """In a process of its own, since TRITON_INTERPRET is read when a kernel is defined."""
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    if architecture == "sm_90":
        environment["PYTHONPATH"] = str(OLDEST_TRITON)
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("architecture", "shapes", "dtype"),
    [
        ("sm_90", "sut-base simplified", "float16"),
        pytest.param("sm_90", "flan-t5-base ouro-1.4b", "bfloat16", marks=pytest.mark.slow),
        pytest.param("sm_80", "opus-mt", "float16", marks=pytest.mark.slow),
    ],
)
def test_a_ladder_compiles_with_no_spill_and_no_hazard(architecture, shapes, dtype):
    chosen = ["--compile-only", architecture, "--dtype", dtype]
    chosen += [f"--shape={shape}" for shape in shapes.split()]
    done = compiling(architecture, "benchmarks/gpu.py", *chosen)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    registers = dict(re.findall(r"(\w+): .*registers=(\d+)", done.stdout))
    sources = (Path(sut_kernels.__file__).parent / "triton_backend").glob("*.py")
    defined = {n for path in sources for n in re.findall(r"def (\w+_kernel)\(", path.read_text())}
    for_chat = {"_splits_kernel", "_join_kernel", "_exit_kernel"}
    unused = {
        "sut-base simplified": for_chat,
        "flan-t5-base ouro-1.4b": {"_route_kernel", "_values_kernel"},
        "opus-mt": for_chat | {"_route_kernel", "_values_kernel"},
    }[shapes]
    assert set(registers) == defined - unused
    assert "0" not in registers.values()


@pytest.mark.skipif(
    not (OLDEST_TRITON.exists() or os.environ.get("CI")), reason="needs the oldest Triton"
)
def test_the_hazard_is_found_in_a_kernel_that_has_it():
    done = compiling("sm_90", "-m", "tests.kernels.faulty_kernel")
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 0


def test_the_hazard_is_a_write_to_a_register_that_a_product_still_reads():
    product = "HGMMA.64x128x16.F32 R24, R88, gdesc[UR4], R24, gsb0"
    write = "F2FP.F16.F32.PACK_AB R89, R5, R4"
    assert clobbers([write, product, "WARPGROUP.DEPBAR.LE gsb0, 0x1"])
    assert clobbers(["SHFL.BFLY PT, R89, R5, 0x2, 0x1f", product, "WARPGROUP.DEPBAR.LE gsb0, 0x1"])
    assert not clobbers([write, product, "WARPGROUP.DEPBAR.LE gsb0, 0x0"])
    assert not clobbers([write.replace("R89", "R92"), product, "WARPGROUP.DEPBAR.LE gsb0, 0x1"])


def engine_with_rows(count, **spec):
    reference = random_reference(small_spec(translator=False, heads=1, **spec))
    engine = make_engine(reference, "triton", max_batch=count)
    enter_rows(engine, [4 + row % 49 for row in range(count)], last_position=1)
    return engine


def test_no_halted_token_is_sent_to_an_expert():
    engine = engine_with_rows(48, steps=6)
    rows = engine.buffers.state.stacks["decoder"].rows
    plan = engine.backend.stacks["decoder"].layers[0][0].plan
    for live in (48, 30, 10, 0):
        rows.status[live:48] = STOPPED
        rows.raw[live:48] = float("nan")
        engine.backend.tick("decoder", 48)
        buckets = zip(plan.buckets.tolist(), plan.sizes.tolist(), strict=True)
        pairs = [pair for bucket, size in buckets for pair in bucket[:size]]
        assert sorted(pairs) == list(range(live * plan.top_k))
        assert rows.status[:live].eq(LIVE).all()
        assert rows.raw[:live].isfinite().all()


@pytest.mark.parametrize("bound", [1, 16, 500])
def test_a_llama_layer_takes_at_most_eight_launches(monkeypatch, bound):
    """The model has long contexts and norms on its heads, which is the most that a layer does."""
    launches, counts = [], []

    class CountOperations(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            launches.extend([] if func.is_view else [func])
            return func(*args, **(kwargs or {}))

    monkeypatch.setattr(
        KernelInterface, "__getitem__", lambda kernel, _: lambda *_, **__: launches.append(kernel)
    )
    for layers in (1, 3):
        reference = random_reference(rotary_spec(max_positions=2048, layers=layers))
        backend = make_engine(reference, "triton", input_budget=500).backend
        launches.clear()
        with CountOperations():
            backend.tick("decoder", bound)
        counts.append(len(launches))
    assert 0 < (counts[1] - counts[0]) / 2 <= 8


class HostReadError(AssertionError):
    pass


class NoHostMethods(TorchFunctionMode):
    NAMES = frozenset(
        {"item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__int__", "__index__"}
    )

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in self.NAMES and not called_by_triton():
            raise HostReadError(func.__name__)
        return func(*args, **(kwargs or {}))


class NoDataDependentShapes(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        masks = "index" in func.__name__ and any(
            isinstance(arg, list) and any(getattr(i, "dtype", None) == torch.bool for i in arg)
            for arg in args
        )
        depends = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if masks or (depends and "index" not in func.__name__):
            raise HostReadError(func.__name__)
        return func(*args, **(kwargs or {}))


def called_by_triton():
    """The interpreter itself moves a kernel's arguments to the host."""
    return sys._getframe(2).f_globals["__name__"].startswith("triton.")


def test_a_tick_reads_nothing_back_to_the_host():
    engine = engine_with_rows(3, steps=1, pre_norm=True, final_norm=True)
    rows = engine.buffers.state.stacks["decoder"].rows
    with NoHostMethods(), NoDataDependentShapes():
        engine.backend.tick("decoder", 3)
        waiting = rows.status[:3].clone()
        engine.backend.emit(3)
    assert waiting.eq(EMITTING).all()
    assert rows.status[:3].ne(EMITTING).all()


def test_a_sweep_of_unshared_layers_reads_nothing_back_to_the_host():
    engine = make_engine(random_reference(layered_spec()), "triton")
    engine.scheduler.add([Sequence(id=0, source_ids=[5, 9], max_tokens=2, min_tokens=3)])
    backend, calls = engine.backend, []

    class Guarded:
        def __getattr__(self, call):
            def guarded(*arguments):
                with NoHostMethods(), NoDataDependentShapes():
                    getattr(backend, call)(*arguments)
                calls.append(call)

            return guarded

    engine.runner.backend = Guarded()
    engine.step()
    assert calls[:4] == ["tick", "project_source", "tick", "emit"]


@pytest.mark.parametrize(
    "read",
    [
        torch.Tensor.tolist,
        torch.Tensor.nonzero,
        torch.Tensor.bincount,
        lambda x: x[x > 0],
        lambda x: int(x[0]),
    ],
)
def test_the_guard_against_host_reads_catches_them(read):
    with NoHostMethods(), NoDataDependentShapes(), pytest.raises(HostReadError):
        read(torch.arange(3))


@pytest.mark.parametrize("spec", [small_spec(steps=2), layered_spec()], ids=["looped", "layered"])
def test_float16_is_close_to_the_reference(spec):
    reference = random_reference(spec)
    sequence = Sequence(id=0, source_ids=[5, 9, 30, 2], max_tokens=3, min_tokens=3)
    (update,) = make_engine(reference, "triton", "float16").run([sequence])
    _, _, log_probs = reference_run(reference, sequence, update.output.ids)
    expected = [log_probs[i, token].item() for i, token in enumerate(update.output.ids)]
    assert update.output.logprobs == pytest.approx(expected, abs=0.02)
