import sys

import pytest
import torch

from sut_kernels.native import instruction_set
from sut_kernels.placement import UnavailableError, choose_placement


@pytest.fixture
def unbuilt(monkeypatch):
    monkeypatch.setitem(sys.modules, "sut_kernels.native", None)


def test_auto_takes_native_on_a_cpu():
    chosen = choose_placement("auto", "cpu", "auto")
    assert chosen.backend == "native"
    assert chosen.dtype == ("int8" if instruction_set() == "avx2" else "float32")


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
        (("native", "cpu", "float16"), "float32 or int8, not float16"),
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
