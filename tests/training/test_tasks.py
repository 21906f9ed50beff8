"""Tasks with no languages, and the architectures beside the SUT: from training to serving."""

import random

import pytest
import torch

import sut_runtime
from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import SutError
from sut_runtime.text.corpus import Line, read_corpus
from sut_runtime.training import trainer
from sut_runtime.training.recipe import read_recipe
from sut_runtime.training.validation import Validation
from tests.server.running import serving
from tests.training.toy import TOY_SETTINGS, flags, weights
from tests.training.toy import run as train

SYMBOLS = ["(", "a.b", "%s", "100", "<s>", "Ü"]  # each would be split or protected in a document
SHAPE = {
    "model.tokenizer": "symbols",
    "model.width": 32,
    "model.head_width": 16,
    "model.ff_width": 32,
    "model.max_positions": 16,
    "model.max_distance": 2,
    "model.tie_output_embedding": False,
    "depth.steps": 3,
    **{key: value for key, value in TOY_SETTINGS.items() if key.startswith("schedule")},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The answer, a note, and the two halves of a text whose first symbol is the answer."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("task") / "first.tsv"
    texts = [rng.choices(SYMBOLS, k=4) for _ in range(600)]
    rows = [f"{a}\tnote\t{a} {b}\t{c} {d}\n" for a, b, c, d in texts]
    path.write_text("".join(rows), "utf-8")
    return path


@pytest.fixture(scope="module", params=["sut", "depth-adaptive"])
def task(request, data):
    out = data.with_name(request.param)
    settings = SHAPE | {"task": "translate", "metric": "exact", "schedule.updates": 150}
    settings |= {"data.train": [str(data)], "data.columns": "3+4,1"}
    train(out, settings | {"model.architecture": request.param, "schedule.matrix_rate": 0.005})
    return out


def test_a_task_is_calibrated_by_exact_match_and_served_in_one_piece(run, task, data):
    status, table, errors = run("calibrate", task, "--data", data, "--columns", "3+4,1")
    assert (status, "% exact" in table) == (0, True), errors
    calibration = load_calibration(open_folder(task))
    assert calibration.points[-1].exact > 95
    assert calibration.points[0].cost < calibration.points[-1].cost
    with serving(task, "en-de") as server:
        reply = server.post("translate", model=task.name, text="a.b 100 ; <s> (", preset="best")
        (result,) = reply["results"]
        assert (result["text"], result["warnings"], "source" in result) == ("a.b", [], False)
        assert reply["usage"]["input_tokens"] == 6
        assert server.post("translate", text="Hello")["model"] == "en-de"
        assert [entry["code"] for entry in server.http.get("/languages").json()] == ["en", "de"]


def test_a_task_refuses_what_is_for_languages_and_warns_of_an_unknown_symbol(task):
    model = sut_runtime.load(task, threads=1)
    for fields, complaint in (
        ({"target": "de"}, "takes no source or target"),
        ({"format": "html"}, "with no format"),
        ({"glossary": {"a": "b"}}, "with no glossary"),
        ({"min_confidence": 0.5}, "has no languages"),
    ):
        with pytest.raises(SutError, match=complaint):
            model.translate("( ( ; ( (", **fields)
    (warning,) = model.translate("( ; ((")["results"][0]["warnings"]
    assert (warning["code"], "'(('" in warning["message"]) == ("unknown_token", True)


def test_a_task_makes_up_no_answer_for_a_blank_text(task):
    reply = sut_runtime.load(task, threads=1).translate(["", "( ( ; ( (", " "], details=True)
    assert [result["text"] for result in reply["results"]] == ["", "(", " "]


def test_the_module_names_a_mistake_in_its_arguments(task):
    module, tokenizer = sut_runtime.load_module(task)
    source, inputs = tokenizer.source(["(", "("]), tokenizer.inputs(["", ""])
    for arguments, complaint in (
        ((None, inputs), "a source for each"),
        ((source, inputs[:1]), "a source for each"),
        ((source, inputs, 90), "from 0 to 1"),
        ((source, inputs, 1, 0), "at least 1"),
    ):
        with pytest.raises(ValueError, match=complaint):
            module(*arguments)


def test_the_module_and_the_trace_tell_the_same_story(task):
    module, tokenizer = sut_runtime.load_module(task)
    texts = ["Ü ( ; 100 %s", "%s ; ("]
    output = module(tokenizer.source(texts), tokenizer.inputs(["", ""]), thresholds=0.9)
    assert tokenizer.decode(module.logits(output.decoder.states).argmax(dim=1)[:1]) == "Ü"
    model = sut_runtime.load(task, dtype="float32", threads=1)
    result = model.translate(texts[0], halting_threshold=0.9, trace=True)["results"][0]
    first, record = result["output_tokens"][0], output.decoder.records[0]
    assert first["halts"][0] == pytest.approx(record.halt_logit[0].sigmoid().item(), abs=1e-3)
    assert first["steps"] == len(first["experts"]) == output.decoder.steps[0]
    assert [token["steps"] for token in result["input_tokens"]] == output.encoder.steps[:6].tolist()
    assert "halts" not in model.translate(texts[0], details=True)["results"][0]["input_tokens"][0]


def test_the_metric_chooses_the_weights(tmp_path, data, monkeypatch):
    """The first validation has more lines right, and the second the lower loss."""
    settings = SHAPE | {"task": "translate", "data.train": [str(data)], "data.columns": "3,1"}
    settings |= {"depth.gate_width": 0, "schedule.validate_every": 1, "schedule.decay_share": 0}

    def kept(name, metric, updates):
        results = iter([Validation(1, 2.0, 0, 0.9, [1]), Validation(1, 1.0, 0, 0.5, [1])])
        monkeypatch.setattr(trainer, "validate", lambda *_: next(results))
        chosen = {"metric": metric, "schedule.updates": updates}
        return train(tmp_path / name, settings | chosen)["embeddings.target"]

    first = kept("first", "loss", 1)
    assert torch.equal(kept("exact", "exact", 2), first)
    assert not torch.equal(kept("loss", "loss", 2), first)


@pytest.mark.parametrize("block", ["parallel", "simplified"])
def test_a_language_model_of_another_block_trains_and_serves(run, tmp_path, block):
    (text := tmp_path / "text.txt").write_text("".join(f"{n} a b c d e\n" for n in range(40)))
    settings = SHAPE | {"model.architecture": "transformer", "model.block": block}
    arguments = ["--task=generate", "--train", text, "--updates=80", *flags(settings)]
    assert run("train", "--out", tmp_path / "lm", *arguments, "--threads=1")[0] == 0
    reply = sut_runtime.load(tmp_path / "lm", threads=1).generate("3 a", temperature=0)
    assert reply["results"][0]["text"] == " b c d e"
    has_output = any("attention.output" in name for name in weights(tmp_path / "lm"))
    assert has_output == (block == "parallel")


def test_only_a_new_model_starts_with_random_relative_positions(tmp_path, data):
    def table(name, **settings):
        frozen = {"train_only": "embeddings", "schedule.updates": 1, "schedule.mix_lengths": True}
        frozen |= {"data.train": [str(data)], "data.columns": "3+4,1"}
        found = train(tmp_path / name, frozen | settings)
        return next(t for key, t in found.items() if key.startswith("enc") and "relative" in key)

    new = SHAPE | {"task": "translate"}
    assert not table("plain", **new).any()
    spread = table("spread", **new, **{"model.relative_spread": 2})
    assert 2 < spread.std() < 5
    assert torch.equal(table("tuned", init=str(tmp_path / "spread")), spread)


def test_columns_choose_and_join_cells(tmp_path):
    (path := tmp_path / "a.tsv").write_text("<\ta\tb\tnote\n")
    assert read_corpus("translate", [str(path)], columns="2+3, 1") == [Line("a ; b", "<")]
    for columns, complaint in (
        ("1,5", "line 1: --columns asks for column 5, but the line has 4"),
        ("0,1", "as 1,2"),
        (None, "--columns"),
    ):
        with pytest.raises(SutError, match=complaint):
            read_corpus("translate", [str(path)], columns=columns)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"source": "en"}, "both --source and --target"),
        ({"model.vocab_size": 500}, "not symbols"),
        ({"model.block": "simplified"}, "for language models"),
        ({"model.architecture": "transformer", "depth.gate_width": 4}, "a SUT's"),
        ({"model.architecture": "depth-adaptive", "model.experts": 2}, "dense"),
        (
            {"model.architecture": "depth-adaptive", "loss.step_price": 0.1, "loss.drawn_share": 1},
            "oracle_price",
        ),
        ({"task": "generate", "data.columns": None, "metric": "exact"}, "needs pairs"),
        ({"task": "generate"}, "--columns is for pairs"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(tmp_path, data, settings, complaint):
    usual = SHAPE | {"task": "translate", "data.train": [str(data)], "data.columns": "3,1"}
    with pytest.raises(SutError, match=complaint):
        trainer.train(read_recipe(None, usual | settings), tmp_path / "out", "cpu", 1)
    assert not (tmp_path / "out").exists()
