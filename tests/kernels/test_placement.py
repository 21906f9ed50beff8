import sys
from pathlib import Path

import pytest
import torch

from sut_kernels.native import instruction_sets
from sut_kernels.placement import UnavailableError, choose_placement


@pytest.fixture
def unbuilt(monkeypatch):
    monkeypatch.setitem(sys.modules, "sut_kernels.native", None)


def test_auto_takes_native_on_a_cpu():
    chosen = choose_placement("auto", "cpu", "auto")
    assert chosen.backend == "native"
    assert chosen.instruction_set == instruction_sets()[0]
    assert chosen.dtype == ("float32" if instruction_sets() == ["portable"] else "int8")


def test_a_variable_forces_an_instruction_set_and_one_that_is_lacking_is_refused(
    monkeypatch, caplog
):
    for name in instruction_sets():
        monkeypatch.setenv("SUT_INSTRUCTION_SET", name)
        assert choose_placement("auto", "cpu", "auto").instruction_set == name
    assert choose_placement("torch", "cpu", "auto").instruction_set is None
    assert "is for the native backend" in caplog.text
    monkeypatch.setenv("SUT_INSTRUCTION_SET", "avx1024")
    with pytest.raises(UnavailableError, match=r"'avx1024'; this CPU runs .*portable"):
        choose_placement("auto", "cpu", "auto")


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="reads Linux's list of features")
def test_every_instruction_set_that_the_cpu_has_is_found():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512_vnni": "avx512_vnni", "avx_vnni": "avx_vnni", "avx512": "avx512bw"}
    needs |= {"avx2": "avx2", "neon": "asimddp"}
    assert instruction_sets() == [*(name for name in needs if needs[name] in flags), "portable"]


@pytest.mark.usefixtures("unbuilt")
def test_without_the_extension_auto_falls_back_with_a_warning(caplog):
    assert choose_placement("auto", "cpu", "auto").backend == "torch"
    assert "was not built" in caplog.text


@pytest.mark.usefixtures("unbuilt")
@pytest.mark.parametrize(("backend", "dtype"), [("native", "auto"), ("auto", "int8")])
def test_without_the_extension_what_needs_it_is_refused(backend, dtype):
    with pytest.raises(UnavailableError):
        choose_placement(backend, "cpu", dtype)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("native", "cpu", "float16"), "float32, int8 or int4, not float16"),
        (("torch", "cpu", "int8"), "not int8"),
        (("triton", "cpu", "auto"), "needs a GPU, or TRITON_INTERPRET=1"),
        (("auto", "tpu", "auto"), "device must be"),
        (("auto", f"cuda:{torch.cuda.device_count()}", "auto"), "there is no cuda"),
    ],
)
def test_a_named_choice_is_refused_and_never_swapped(monkeypatch, arguments, complaint):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(UnavailableError, match=complaint):
        choose_placement(*arguments)


def test_the_interpreter_refuses_bfloat16(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(UnavailableError, match="bfloat16"):
        choose_placement("triton", "auto", "bfloat16")


def test_a_driver_that_is_too_old_is_named_in_one_line(monkeypatch, caplog):
    def init():
        raise RuntimeError(
            "The NVIDIA driver on your system is too old (found version 12040). Please update\nit."
        )

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    complaint = r"too old \(found version 12040\)\)\. .* CUDA 13\.0, which needs NVIDIA driver 580"
    with pytest.raises(UnavailableError, match=rf"^[^\n]*{complaint}[^\n]*--device cpu$"):
        choose_placement("auto", "cuda", "auto")
    assert choose_placement("auto", "auto", "auto").device.type == "cpu"
    assert "driver 580" in caplog.text


@pytest.mark.parametrize(
    ("capability", "overflows", "dtype"),
    [((7, 5), True, "float32"), ((7, 5), False, "float16"), ((8, 0), True, "bfloat16")],
)
def test_a_model_that_overflows_float16_gets_bfloat16_only_on_a_card_that_has_it(
    monkeypatch, capability, overflows, dtype
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert choose_placement("auto", "auto", "auto", overflows_float16=overflows).dtype == dtype
