"""The ways to give a model a draft: flags, a config file, Python and the commands."""

import json

import pytest

import sut_runtime
from sut_runtime.checkpoints.cascade_folder import open_model, with_draft
from sut_runtime.engine.messages import DraftWork, Output, Update
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import ModelError, SutError
from sut_runtime.registry.catalogue import serve
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import GenerateRequest
from sut_server.service.models import Models
from sut_server.settings import Settings
from tests.cascades.made import by_length, write_cascade
from tests.documents.fake import plan_job
from tests.server.running import configured, reload, serving

GREEDY = {"prompt": "The quick brown fox", "max_tokens": 32, "temperature": 0}
TEXT = {"text": "the red dog sees the big cat", "raw": True, "max_tokens": 24, "min_tokens": 24}


@pytest.fixture
def pair(chat_model):
    return chat_model("with_draft")


@pytest.fixture
def cascade(tiny_model, tmp_path):
    large, small = tiny_model("t5_with_draft")
    return write_cascade(tmp_path / "both", [small, large], [by_length(0)])


def text(reply):
    return reply["results"][0]["text"]


def test_a_reload_adds_changes_and_removes_a_draft_of_a_model_loaded_on_demand(
    pair, chat_model, tiny_model, cascade, tmp_path
):
    (large, small), other, (t5, _) = pair, chat_model("qwen3"), tiny_model("t5_with_draft")
    base = f'max_loaded_models = 1\n[models]\nbig = "{large}"\nt5 = "{t5}"\n'

    def drafted_by(draft):
        return f'{base}[drafts]\nbig = "{draft}"\n'

    with configured(tmp_path, base) as server:

        def at_zero():
            return text(server.post("generate", model="big", halting_threshold=0, **GREEDY))

        def t5_proposals():  # this also unloads `big`
            return server.post("translate", model="t5", **TEXT)["usage"]["draft_tokens"]

        alone = at_zero()
        for draft in (small, other):
            assert reload(server, drafted_by(draft)) == "ok"
            expected = text(sut_runtime.load(draft).generate(**GREEDY))
            assert at_zero() == expected != alone
            assert t5_proposals() == 0
            assert server.metric("sut_model_loaded") == 1
            reply = server.post("generate", model="big", **GREEDY)
            assert (text(reply), reply["usage"]["draft_macs"] > 0) == (alone, True)
        assert reload(server, drafted_by(chat_model("llama_2"))) == "model_failed"
        assert "'llama_2' cannot be the draft of 'big'" in server.log
        assert at_zero() == expected
        assert reload(server, base) == "ok"
        assert at_zero() == alone
        # A cascade drafts its last stage, whose engine is running already.
        assert t5_proposals() == 0
        assert reload(server, f'{base}both = "{cascade}"') == "ok"
        assert t5_proposals() > 0
        assert reload(server, base) == "ok"
        assert t5_proposals() == 0


def test_a_ceiling_lowers_a_drafted_models_default_and_hides_no_warning(pair):
    large, small = pair
    flags = ("--draft", f"big={small}", "--max-halting-threshold", 0.5)
    with serving(f"big={large}", small, *flags) as server:
        assert server.post("generate", model="big", **GREEDY)["halting_threshold"] == 0.5
        (result,) = server.post("generate", model="small", preset="fast", **GREEDY)["results"]
        assert result["warnings"][-1]["code"] == "budget_ignored"


def test_a_draft_needs_no_name_if_there_is_one_model(pair):
    large, small = map(str, pair)
    (model,) = Models(Settings(models=(large,), drafts=(small,))).models
    assert model.folder.draft.name == "small"
    for drafts, complaint in (
        ((small,), "say which model .* NAME is one of large, en-de"),
        ((f"huge={small}",), "say which model"),
        ((f"large={small}",) * 2, "'large' is given two drafts"),
    ):
        with pytest.raises(SutError, match=complaint):
            Models(Settings(models=(large, "en-de"), drafts=drafts))


def test_a_draft_that_cannot_work_is_refused_by_name(pair, chat_model, tiny_model, cascade):
    large, t5 = pair[0], tiny_model("t5")
    for model, draft, complaint in (
        (large, chat_model("llama_2"), "'llama_2' .* of 'large': it has another vocabulary"),
        (pair[1], large, "it is larger than the model"),
        (large, t5, "'t5' .* of 'large': they are not for the same task"),
        (large, "stories", "'stories' .* of 'large': the draft halts by itself"),
        ("en-de", t5, "'t5' .* of 'en-de': the model halts by itself"),
        (cascade, t5, "'t5' .* of 'both': each must be a single model"),
        (t5, cascade, "'both' .* of 't5': each must be a single model"),
    ):
        with pytest.raises(ModelError, match=complaint):
            sut_runtime.load(model, draft=draft)


def test_python_loads_a_model_with_its_draft(pair):
    large, small = pair
    model, messages = sut_runtime.load(large, draft=small), [{"role": "user", "content": "dog"}]
    for threshold, alone in ((1, large), (0, small)):
        fields = {"max_tokens": 24, "seed": 2}
        expected = sut_runtime.load(alone).chat(messages, draft=False, **fields)
        assert text(model.chat(messages, halting_threshold=threshold, **fields)) == text(expected)


@pytest.mark.parametrize(("threshold", "charged"), [(1, 0), (0.3, 1000)])
def test_a_job_that_is_abandoned_pays_for_drafts_only_under_threshold_one(pair, threshold, charged):
    model = serve(with_draft(open_model(pair[0]), pair[1]), EngineOptions())
    request = GenerateRequest(prompt="dog", halting_threshold=threshold)
    job = plan_job(Leg(model), request)
    job.feed(
        Update(job.sequences[0].id, Output(), False, [], 0, 0, draft_work=DraftWork(macs=1000))
    )
    assert job.spent_macs() == charged


def test_the_commands_take_a_draft_or_warn_that_the_threshold_needs_one(
    pair, tiny_model, run, monkeypatch, tmp_path
):
    (lines := tmp_path / "lines.txt").write_text("red dog\nbig cat\n")
    greedy = ("--temperature", 0, "--max-tokens", 8)
    for (large, small), command in (
        (pair, ("generate", "The fox", *greedy, "--model")),
        (pair, ("chat", *greedy)),
        (tiny_model("t5_with_draft"), ("translate", lines, "--raw", "--max-tokens", 8, "--model")),
    ):

        def ran(*arguments, command=command):
            with lines.open() as stdin:
                monkeypatch.setattr("sys.stdin", stdin)
                status, output, errors = run(*command, *arguments)
            assert status == 0, errors
            return output, errors.count("changed nothing")

        draft_alone, _ = ran(small)
        assert ran(large, "--draft", small, "--halting-threshold", 0) == (draft_alone, 0)
        output, warnings = ran(large, "--halting-threshold", 0)
        assert (output != draft_alone, warnings) == (True, 1)


def test_a_benchmark_takes_a_draft_and_refuses_a_threshold_without_one(pair, run, tmp_path):
    large, small = pair
    options = ("--requests", 1, "--halting-threshold", 0.5, "--json", tmp_path / "out")
    assert "has only one cost" in run("bench", large, *options)[2]
    assert run("bench", large, "--draft", small, *options)[0] == 0
    (measured,) = json.loads((tmp_path / "out").read_text())["measurements"]
    assert measured["halting_threshold"] == 0.5
