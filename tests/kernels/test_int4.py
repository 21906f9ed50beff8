"""Four-bit weights. check_ops.cpp holds the product itself to plain loops."""

import pytest
import torch

import sut_runtime
from sut_kernels.native import instruction_sets
from sut_kernels.spec import TopK
from sut_runtime.engine.messages import Forced, Sequence
from sut_runtime.errors import SutError
from tests.kernels.batches import WIDE, varied_sequences
from tests.models import make_engine, random_reference, rotary_spec, small_spec

SPECS = {
    "sut": small_spec(translator=False, **WIDE),
    "rotary": rotary_spec(),
    "mixture": rotary_spec(routing=TopK(experts=3, top_k=3, router_width=0)),
}


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_int4_gives_the_same_bits_in_any_batch_and_on_every_x86_set(spec, monkeypatch):
    reference, sequences = random_reference(spec), varied_sequences(spec, 20)
    alone = make_engine(reference, "native", "int4", threads=1)
    expected = [alone.run([sequence])[0].output for sequence in sequences]
    for name in instruction_sets()[:-1]:
        monkeypatch.setenv("SUT_INSTRUCTION_SET", name)
        engine = make_engine(reference, "native", "int4", threads=3, input_budget=500)
        assert [update.output for update in engine.run(sequences)] == expected


@pytest.mark.parametrize("instruction_set", instruction_sets())
@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
def test_int4_loses_more_than_int8_but_follows_float32(spec, instruction_set, monkeypatch):
    monkeypatch.setenv("SUT_INSTRUCTION_SET", instruction_set)
    reference = random_reference(spec)
    sequence = Sequence(id=0, prompt_ids=[5], max_tokens=40, search=Forced(list(range(10, 50))))
    exact, eight, four = (
        torch.tensor(make_engine(reference, "native", dtype).run([sequence])[0].output.logprobs)
        for dtype in ("float32", "int8", "int4")
    )
    assert (eight - exact).std() < (four - exact).std() < 0.35 * exact.std()


def test_a_bundled_language_model_runs_in_int4():
    model = sut_runtime.load("stories", dtype="int4")
    (result,) = model.generate(prompt="Once upon a", max_tokens=1, temperature=0)["results"]
    assert result["text"] == " time"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("en-de", {}, "int4 is for language models, and 'en-de' is a translator"),
        ("stories", {"backend": "torch"}, "the torch backend runs .*, not int4"),
        ("stories", {"backend": "triton"}, "the triton backend runs .*, not int4"),
    ],
)
def test_int4_is_refused_by_name(model, options, message):
    with pytest.raises(SutError, match=message):
        sut_runtime.load(model, dtype="int4", **options)
