"""The engine on each backend, against the outputs of the SUT authors' code."""

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from sut_runtime.engine.messages import Beam, Forced, Sequence
from sut_runtime.model.macs import MacCounter
from tests.conformance import BEAM_RUNS, RUNS
from tests.models import make_engine

# Short sentences at spread thresholds. The interpreter takes a second for each tick.
TRITON_SUBSET = {(0, 0.999), (2, 0.1), (3, 0.5), (4, 1.0), (5, 0.9)}


def run_all(folder, backend, runs, **fields):
    fields = {"max_tokens": 201, "min_tokens": 2} | fields
    sequences = [
        Sequence(id=i, source_ids=s["source_ids"], threshold=t, **fields)
        for i, (s, t, _) in enumerate(runs)
    ]
    engine = make_engine(
        load_reference(folder), backend, max_batch=64, cache_tokens=16384, input_budget=128
    )
    return zip(runs, engine.run(sequences), strict=True)


@pytest.mark.parametrize("backend", ["torch", "native", "triton"])
def test_greedy_runs_match(conformance_model, backend):
    folder = open_folder(conformance_model)
    tokenizer = folder.load_tokenizer()
    runs = [r for r in RUNS if backend != "triton" or (r[0]["index"], r[1]) in TRITON_SUBSET]
    assert len(runs) == (5 if backend == "triton" else 120)
    for (sentence, _, expected), update in run_all(folder, backend, runs):
        output = update.output
        assert output.ids == expected["greedy_ids"]
        assert tokenizer.decode(output.ids) == expected["greedy_text"]
        assert update.input_steps == expected["encoder_steps"]
        assert output.steps == expected["decoder_steps"]
        assert output.logprobs == pytest.approx(expected["greedy_logprobs"], abs=1e-4)
        macs = MacCounter(folder.spec, len(sentence["source_ids"]), None)
        total = macs.source(update.input_steps) + macs.decoder(enumerate(output.steps), logits=True)
        assert total == expected["macs"]


def test_triton_matches_on_a_sentence_long_enough_for_relative_positions_to_clamp(
    conformance_model,
):
    """All positions at once: each one's likeliest token is the one that greedy search took."""
    (run,) = (run for run in RUNS if (run[0]["index"], run[1]) == (20, 0.1))
    (sentence, _, expected), ids = run, run[2]["greedy_ids"]
    assert min(len(sentence["source_ids"]), len(ids)) > 64
    fields = {"search": Forced(ids), "max_tokens": len(ids), "top_logprobs": 1}
    ((_, update),) = run_all(open_folder(conformance_model), "triton", [run], **fields)
    assert [top[0][0] for top in update.output.top] == ids
    assert update.input_steps == expected["encoder_steps"]
    assert update.output.steps == expected["decoder_steps"]
    assert update.output.logprobs == pytest.approx(expected["greedy_logprobs"], abs=1e-4)


@pytest.mark.parametrize("backend", ["torch", "native", "triton"])
def test_beam_runs_match(conformance_model, backend):
    runs = BEAM_RUNS[:1] if backend == "triton" else BEAM_RUNS
    assert len(BEAM_RUNS) == 48
    folder = open_folder(conformance_model)
    for (_, _, expected), update in run_all(folder, backend, runs, search=Beam(4, 0.6)):
        assert update.output.ids == expected["ids"]
        score = sum(update.output.logprobs) / len(expected["ids"]) ** 0.6
        assert score == pytest.approx(expected["score"], abs=1e-4)
