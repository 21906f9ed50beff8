"""benchmarks/gpu.py, as far as a CPU can show that it works. Nothing here looks at a time."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

from benchmarks import pages
from benchmarks.gpu_parts import accuracy, bundled, cases, engines, loads, peer, results, tables
from benchmarks.gpu_parts.shapes import SHAPES
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import Weights
from sut_runtime.families.granite import GraniteMoe
from sut_runtime.families.llama import Llama
from sut_runtime.families.m2m100 import M2M100
from sut_runtime.families.marian import Marian
from sut_runtime.families.t5 import T5
from tests.interpreter import interpreting

ABSENT = ("fastapi", "pydantic", "safetensors", "sentencepiece", "sentencex", "transformers")
PEERS = [name for name in cases.for_mode("gpu") if "transformers" in name]


def command(*arguments, **variables):
    return subprocess.run(
        [sys.executable, pages.ROOT / "benchmarks" / "gpu.py", *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
        capture_output=True,
        text=True,
    )


def read(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def write(log, *rows):
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return log


def header(date, source="abc", mode="gpu"):
    versions = {"device": "NVIDIA X", "torch": "2", "triton": "3"}
    return {"case": "machine", "source": source, "mode": mode, "date": date} | versions


@pytest.mark.slow
def test_a_rehearsal_needs_only_torch_outlives_a_crash_and_a_hang_and_resumes(tmp_path):
    variables = interpreting(tmp_path)
    start = tmp_path / "sitecustomize.py"  # Every process of the command runs this first.
    start.write_text(f"{start.read_text()}\nimport sys; sys.modules |= dict.fromkeys({ABSENT})")
    done = command("--tiny", "--out", tmp_path / "out", **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    first, *rows = read(log := tmp_path / "out" / "gpu.jsonl")
    assert (first["source"], first["torch"]) == (results.source_hash(), torch.__version__)
    ended = [row["case"] for row in rows if "seconds" in row]
    assert ended == ["machine", "compile", *cases.for_mode("gpu")]
    errors = {row["case"]: row["error"] for row in rows if "error" in row}
    assert list(errors) == ["crash", "hang"]
    assert "Segmentation fault" in errors["crash"]
    assert "in crash" in errors["crash"]
    assert "ran out of time" in errors["hang"]
    assert {"case": "crash", "measure": "drill"} in rows
    assert [row["pairs"] for row in rows if "pairs" in row] == [128, 96, 64, 32]
    for heading in ("Shape", "One stream", "Against the CPU's", "Rows halted", "`native`", "Check"):
        assert f"\n| {heading}" in done.stdout

    kept = [row for row in rows if not (row["case"] == "memory" and "seconds" in row)]
    write(log, first, *kept, {"case": "hang", "seconds": 1})
    assert command("--tiny", "--out", log.parent, **variables).returncode == 0
    again = dict.fromkeys(row["case"] for row in read(log)[len(kept) + 2 :])
    assert set(again) == {"machine", "crash", "memory", *PEERS}


def test_a_recorded_run_gives_the_docs_their_ratios_and_a_later_call_its_start(
    tmp_path, monkeypatch
):
    page = shutil.copy(pages.ROOT / "docs" / "gpu.md", tmp_path / "gpu.md")
    monkeypatch.setattr(pages, "PAGES", [page])
    monkeypatch.setattr(results, "RECORDED", tmp_path / "results")
    load = {"model": "m"} | loads.Load(32, 25, 25)._asdict()
    halted = {"case": "experts", "measure": "experts", "torch_us": 900, "accurate": True}
    stream = {"model": "m", "token_ms": 1, "gb_per_s": 1500, "accurate": True}
    log = write(
        tmp_path / "gpu.jsonl",
        header("2027-01-01 10:00:00", source="older"),
        {"case": "llama", "seconds": 1},
        header("2027-01-01 11:00:00"),
        {"case": "t5", "measure": "speed", **load, "ms": 40, "accurate": False},
        {"case": "t5", "measure": "stream", **stream},
        {"case": "t5", "seconds": 1},
        {"case": "memory", "measure": "bandwidth", "kind": "rated", "gb_per_s": 3000},
        halted | {"halted": 0, "us": 200},
        halted | {"halted": 0.75, "us": 60},
        {"case": "experts", "error": "Traceback\nIt ran out of time."},
        header("2027-01-01 12:00:00"),
        {"case": "t5-transformers", "measure": "peer", **load, "compiled": False, "ms": 260},
        {"case": "t5-transformers", "seconds": 1},
    )
    for _ in range(2):
        tables.rewrite_docs(results.record(log))
    assert len(list(results.RECORDED.iterdir())) == 3
    text = page.read_text()
    assert "| 40.0 (failed its check) | 20,000 | 6.5 |  |" in text
    assert "| 50% of 3,000 |" in text
    assert "| 75% | 60.0 | 0.30 |" in text
    assert "| `experts` | It ran out of time. |" in text
    later = results.latest_run(write(log, header("2027-01-02 10:00:00")))
    assert list(filter(later.succeeded, cases.for_mode("gpu"))) == ["t5", "t5-transformers"]


def test_a_rehearsal_cannot_be_recorded(tmp_path):
    done = command("--record", write(tmp_path / "gpu.jsonl", header("2027", mode="tiny")))
    assert done.returncode == 1
    assert "from a GPU" in done.stderr


def test_the_source_hash_follows_the_kernels_and_not_the_results(tmp_path):
    hashes = []
    for name in ("kernels/a/b.py", "benchmarks/gpu.py", "benchmarks/results/a.jsonl", "docs/a.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
        hashes.append(results.source_hash(tmp_path))
    assert hashes[0] != hashes[1] == hashes[2] == hashes[3]


@pytest.mark.parametrize("shape", ["t5-base", "llama-3.2-1b", "granite-3.1-1b-a400m"])
def test_the_accuracy_check_passes_a_right_engine_and_fails_one_wrong_matrix(shape):
    spec = loads.spec_of(shape, "tiny")
    weights, sequences = engines.random_weights(spec), loads.Load(3, 4, 6).for_engine(spec)
    reference = accuracy.reference_of(spec, dict(weights))

    def is_accurate():
        engine = engines.start(spec, weights, backend="torch", dtype="bfloat16")
        return accuracy.judge(reference, sequences, engine.run(sequences))["accurate"]

    assert is_accurate()
    name = "decoder.layers.0.feed_forward.down.weight"
    weights[name] = -weights[name]
    assert not is_accurate()


def test_the_stored_en_de_is_the_bundled_one():
    folder, stored = open_folder("en-de"), json.loads(bundled.STORED.read_text())
    assert SHAPES["en-de"] == folder.spec
    expected = Weights(folder)
    assert all(tensor.equal(expected(name)) for name, tensor in bundled.read_weights().items())
    assert bundled.translated_on_a_cpu([sentence["text"] for sentence in stored]) == stored


def test_a_translation_that_differs_at_no_near_tie_is_flagged(tmp_path, monkeypatch):
    sentence = json.loads(bundled.STORED.read_text())[0]
    sentence["1"].pop()
    monkeypatch.setattr(bundled, "STORED", write(tmp_path / "stored.json", [sentence]))
    rows = list(bundled.compare("tiny", "en-de", "float32", {"backend": "native"}))
    assert [(row["others"], row["accurate"]) for row in rows] == [(1, False), (0, True)]


@pytest.mark.parametrize("name", PEERS)
def test_transformers_runs_the_same_loads(name):
    shape, *others = cases.for_mode("tiny")[name].arguments
    rows = peer.measure("tiny", shape, *others)
    timed = [loads.Load(*map(row.get, loads.Load._fields)) for row in rows]
    assert timed == loads.compared_loads(loads.spec_of(shape, "tiny"), "tiny")


@pytest.mark.parametrize(
    ("shape", "family"),
    [("t5-base", T5), ("llama-3.2-1b", Llama), ("granite-3.1-1b-a400m", GraniteMoe)],
)
def test_transformers_is_given_the_same_shape(shape, family):
    config = peer.config_of(SHAPES[shape]) | {"eos_token_id": 1}
    assert family(config).spec.stacks == SHAPES[shape].stacks


def test_a_token_reads_the_decoders_matrices_and_only_its_own_experts():
    assert engines.bytes_per_token(SHAPES["llama-3.2-1b"]) == pytest.approx(2 * 1.236e9, rel=0.001)
    granite = SHAPES["granite-3.1-1b-a400m"]
    assert engines.bytes_per_token(granite) == pytest.approx(2 * 428e6, rel=0.002)


def test_the_shapes_are_those_that_the_families_give():
    t5 = {"d_model": 768, "num_heads": 12, "num_layers": 12}
    flan = t5 | {"d_ff": 2048, "feed_forward_proj": "gated-gelu"}

    def bart(width, layers, **fields):
        sizes = {"layers": layers, "attention_heads": width // 64, "ffn_dim": 4 * width}
        stacks = {f"{s}_{k}": v for s in ("encoder", "decoder") for k, v in sizes.items()}
        return stacks | {"d_model": width, "scale_embedding": True} | fields

    ids = ("vocab_size", "decoder_start_token_id", "eos_token_id", "pad_token_id")
    opus = dict(zip(ids, (58101, 58100, 0, 58100), strict=True), max_position_embeddings=512)
    nllb = dict(zip(ids, (256206, 2, 2, 1), strict=True))
    assert SHAPES["t5-base"] == T5(t5 | {"d_ff": 3072}).spec
    assert SHAPES["flan-t5-base"] == T5(flan).spec
    assert SHAPES["opus-mt"] == Marian(bart(512, 6, activation_function="swish", **opus)).spec
    assert SHAPES["nllb-600m"] == M2M100(bart(1024, 12, activation_function="relu", **nllb)).spec
