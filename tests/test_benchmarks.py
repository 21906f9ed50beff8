"""That the benchmarks run and count correctly. Nothing here looks at how long anything took."""

import json

import pytest
import sacrebleu
import torch

import sut_runtime
from benchmarks import knob
from sut_kernels.tensors import tensor_shapes
from sut_runtime.model.random_weights import named_spec, random_tensor
from sut_runtime.model.reference import ReferenceModel
from tests.conformance import SENTENCES
from tests.server.command import refusal


@pytest.mark.parametrize(
    ("model", "load"),
    [("en-de", ()), ("stories", ("--concurrency", 3)), ("en-de", ("--rate", 50))],
    ids=["offline", "concurrency", "rate"],
)
def test_sut_bench_sweeps_thresholds_into_a_table_json_and_a_plot(tmp_path, run, model, load):
    sizes = ("--requests", 4, "--sentences", 2, "--input-tokens", 5, "--output-tokens", 7)
    files = ("--json", tmp_path / "out.json", "--plot", tmp_path / "out.png")
    status, table, log = run(
        "bench", model, *load, *sizes, *files, "--halting-threshold", 1, "--halting-threshold", 0
    )
    assert status == 0, log
    cheap, dear = json.loads((tmp_path / "out.json").read_text())["measurements"]
    assert (cheap["mean_steps"], dear["mean_steps"]) == (1, 6)
    tokens_per_s = dear["gmacs_per_s"] * 1e9 / dear["macs_per_token"]
    assert dear["output_tokens_per_s"] / tokens_per_s == pytest.approx(7 / 12)
    assert dear["first_token_ms"] <= dear["p50_ms"] <= dear["p99_ms"]
    assert dear["peak_memory_mb"] > 50
    assert "p99" in table
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_sut_bench_refuses_two_kinds_of_load(run):
    assert "not both" in refusal(run, "bench", "--rate", 1, "--concurrency", 1)


def test_the_knob_tables_score_each_budget_and_give_halting_no_more_macs(tmp_path):
    sources, references = ([s[key] for s in SENTENCES[:8]] for key in ("source", "reference"))
    data = tmp_path / "pairs.tsv"
    data.write_text("".join(f"{s}\t{r}\n" for s, r in zip(sources, references, strict=True)))
    budgets, rivals = (
        [row[2:-2].split(" | ") for row in table.splitlines()[2:]]
        for table in knob.run(data).values()
    )
    model = sut_runtime.load("en-de", dtype="int8", device="cpu", threads=1)

    def measure(**budget):
        reply = model.translate(sources, **budget)
        texts = [result["text"] for result in reply["results"]]
        return sacrebleu.corpus_bleu(texts, [references]).score, reply["usage"]["macs"]

    (fastest,) = (row for row in budgets if "`fastest`" in row[1])
    bleu, macs = measure(preset="fastest")
    assert float(fastest[2]) == pytest.approx(bleu, abs=0.06)
    assert float(fastest[4]) == pytest.approx(macs / measure(halting_threshold=1)[1], abs=0.006)
    assert [row[0] for row in rivals] == ["2", "3", "4"]
    for steps, _, _, threshold, *_ in rivals:
        allowed = measure(halting_threshold=1, max_steps=int(steps))[1]
        spent = measure(halting_threshold=float(threshold) - 0.0005)[1]  # it is printed rounded
        assert 0.9 * allowed < spent <= allowed


@torch.no_grad()
def test_the_random_base_model_spreads_its_routing_and_its_steps_follow_the_threshold():
    spec = named_spec("base")
    model = ReferenceModel(spec)
    model.load_state_dict({name: random_tensor(spec, name) for name in tensor_shapes(spec)})
    untied_output = spec.decoder.vocab_size * spec.decoder.width
    assert sum(p.numel() for p in model.parameters()) - untied_output == 65_793_024  # the paper's
    ids = torch.randint(4, 37000, (8, 6), generator=torch.Generator().manual_seed(0))
    records = model(ids, ids).decoder.records
    touched = [len(p[5::6].topk(4).indices.unique()) for r in records for p in r.router_log_probs]
    assert sum(touched) / len(touched) >= 16
    steps = model(ids[:3], ids[:3], torch.tensor([0.6, 0.8, 1.0])).decoder.steps
    assert steps.tolist() == [2] * 6 + [3] * 6 + [6] * 6
