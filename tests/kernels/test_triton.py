"""What can be known of the Triton backend without a GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import sut_kernels
from sut_kernels.state import EMITTING, LIVE, STOPPED
from sut_runtime.engine.messages import Sequence
from tests.models import layered_spec, make_engine, random_reference, reference_run, small_spec

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("architecture", [80, pytest.param(90, marks=pytest.mark.slow)])
def test_every_kernel_compiles_in_both_half_precisions(architecture):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.compile_kernels", str(architecture)]
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    sources = (Path(sut_kernels.__file__).parent / "triton_backend").glob("*.py")
    defined = sorted(
        n for path in sources for n in re.findall(r"def (\w+_kernel)\(", path.read_text())
    )
    assert len(defined) >= 9
    assert json.loads(done.stdout) == {"float16": defined, "bfloat16": defined}


def engine_with_rows(count, temperature=None, **spec):
    """`count` one-token sequences, entered by hand."""
    reference = random_reference(small_spec(translator=False, heads=1, **spec))
    engine = make_engine(reference, "triton", max_batch=count)
    buffers, rows = engine.buffers, list(range(count))
    buffers.decoder.kv_slots.host[:, :2] = [[2 * row, 2 * row + 1] for row in rows]
    tokens = [4 + row % 49 for row in rows]
    buffers.decoder.enter(rows, Sequence(id=0, max_tokens=2), rows, tokens, 0, temperature)
    buffers.tables_changed = True
    buffers.push()
    return engine


def test_the_tile_count_falls_as_tokens_halt_and_no_halted_token_is_in_a_tile():
    engine = engine_with_rows(48, steps=6)
    rows = engine.buffers.state.stacks["decoder"].rows
    plan = engine.backend.stacks["decoder"].layers[0][0].plan
    counts = []
    for live in (48, 30, 10, 0):
        rows.status[live:48] = STOPPED
        rows.raw[live:48] = float("nan")
        engine.backend.tick("decoder", 48)
        tiles = plan.tiles[: plan.tile_count.item()].tolist()
        pairs = [
            p for e, first, size in tiles for p in plan.buckets[e, first : first + size].tolist()
        ]
        assert sorted(pairs) == list(range(live * plan.top_k))
        assert rows.status[:live].eq(LIVE).all()
        assert rows.raw[:live].isfinite().all()
        counts.append(len(tiles))
    assert counts == sorted(set(counts), reverse=True)
    assert counts[-1] == 0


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
    engine = engine_with_rows(3, temperature=1.0, steps=1, pre_norm=True, final_norm=True)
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
    engine.step()
    engine.buffers.push()
    with NoHostMethods(), NoDataDependentShapes():
        engine.backend.tick("decoder", 1)
    assert engine.buffers.state.stacks["decoder"].rows.status[0] == EMITTING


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
