"""How Python's `load` and the commands fall back on a GPU, within their own process."""

import pytest

import sut_runtime
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import KernelError, ModelError
from sut_runtime.startup import open_engines
from tests import fake_gpu
from tests.cascades.made import TOY


@pytest.fixture
def gpu(monkeypatch):
    """Give each mode "wrong" or an error to raise. It returns the list of the modes tried."""

    def with_faults(**faults):
        tried = []

        def fault(mode, spec, read):
            tried.extend([] if mode in tried else [mode])
            if isinstance(faults.get(mode), Exception):
                raise faults[mode]
            return fake_gpu.wrong(read) if mode in faults else read

        monkeypatch.setattr("sut_runtime.engine.engine.choose_placement", fake_gpu.choosing(fault))
        return tried

    return with_faults


CAPTURE, BROKEN = RuntimeError("capture failed"), RuntimeError("CUDA error: illegal memory access")


@pytest.mark.parametrize(
    ("faults", "options", "modes"),
    [
        ({}, {}, ["graphs"]),
        ({"graphs": CAPTURE}, {}, ["graphs", "plain"]),
        ({"graphs": CAPTURE, "plain": "wrong"}, {}, ["graphs", "plain", "torch"]),
        ({"plain": KeyError("no compiler")}, {"cuda_graphs": False}, ["plain", "torch"]),
    ],
)
def test_the_first_step_that_passes_serves_and_each_other_is_a_warning(
    gpu, caplog, faults, options, modes
):
    def translate(**more):
        reply = sut_runtime.load(TOY, **fake_gpu.SMALL, **more).translate("red dog", raw=True)
        return reply["results"][0]["text"]

    expected, tried = translate(device="cpu", dtype="float32"), gpu(**faults)
    assert translate(**options) == expected
    assert tried == modes
    assert caplog.text.count("trying it without CUDA graphs") == ("graphs" in faults)
    assert caplog.text.count("trying it on the torch backend") == ("plain" in faults)
    assert caplog.text.count("model 'format-1' failed its start-up check") == len(faults)


@pytest.mark.parametrize(
    ("backend", "modes", "advice"),
    [
        ("triton", ["graphs"], "try --backend auto"),
        ("torch", ["torch"], "try --dtype float32"),
        ("auto", ["graphs", "plain", "torch"], "start again with --backend torch"),
    ],
)
def test_a_named_backend_is_never_swapped_and_the_last_failure_is_raised(
    gpu, backend, modes, advice
):
    tried = gpu(graphs=BROKEN, plain=BROKEN, torch=BROKEN)
    with pytest.raises(KernelError, match=f"illegal memory access.*{advice}"):
        sut_runtime.load(TOY, backend=backend, **fake_gpu.SMALL)
    assert tried == modes


def test_too_little_memory_is_no_reason_to_fall_back(gpu):
    tried = gpu(graphs=RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"))
    with pytest.raises(ModelError, match=r"it ran out \(CUDA out of memory\)"):
        sut_runtime.load(TOY, **fake_gpu.SMALL)
    assert tried == ["graphs"]


def test_only_the_model_that_failed_falls_back_but_all_are_opened_again(monkeypatch):
    opened = []

    def open_engine(folder, options, later):
        opened.append((folder.name, options.cuda_graphs))
        if opened[-1] == ("b", True):
            raise KernelError("wrong")

    monkeypatch.setattr("sut_runtime.engine.engine.choose_placement", fake_gpu.choosing(None))
    monkeypatch.setattr("sut_runtime.startup.open_engine", open_engine)
    open_engines({name: open_folder(TOY, name) for name in "abc"}, EngineOptions())
    assert opened == [("a", True), ("b", True), ("a", True), ("b", False), ("c", True)]
