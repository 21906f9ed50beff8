"""A cascade of real engines, in this process."""

import itertools

import pytest

import sut_runtime
from sut_runtime import SutError
from sut_runtime.engine.scheduler import Load
from tests.cascades.made import LONG, SHORT, STAGES, TEXT, TOY, by_output, write_cascade


@pytest.fixture(scope="module")
def cascade(chain):
    return sut_runtime.load(chain)


@pytest.fixture(scope="module")
def alone(tiny_model):
    models = {"format-1": TOY, "en-de": "en-de", "t5": tiny_model("t5")}
    return {name: sut_runtime.load(model) for name, model in models.items()}


def assert_idle(model):
    assert {e.scheduler.load() for e in model._engines.engines.values()} == {Load(0, 0, 0.0)}


@pytest.mark.parametrize(("threshold", "stage"), [(0, "format-1"), (1, "t5")])
@pytest.mark.parametrize("raw", [False, True])
def test_the_ends_of_the_range_are_the_first_and_the_last_stage(
    cascade, alone, threshold, stage, raw
):
    fields = {"text": ["red dog", SHORT], "halting_threshold": threshold, "raw": raw}
    ours, theirs = (m.translate(**fields, details=True) for m in (cascade, alone[stage]))
    assert ours["results"] == theirs["results"]
    assert ours["usage"]["macs"] == theirs["usage"]["macs"]
    assert (ours["model"], ours["halting_threshold"]) == ("chain", threshold)


@pytest.mark.parametrize("beam_size", [1, 3])
def test_a_segment_is_what_its_stage_gives_alone_and_every_run_is_paid_for(
    cascade, alone, beam_size
):
    fields = {"halting_threshold": 0.5, "beam_size": beam_size}
    reply = cascade.translate(TEXT, segments=True, details=True, **fields)
    (result,), macs, tokens = reply["results"], 0, 0
    assert [segment["model"] for segment in result["segments"]] == STAGES
    for number, segment in enumerate(result["segments"]):
        source = TEXT[segment["source_start"] : segment["source_end"]]
        own = alone[segment["model"]].translate(source, **fields)
        assert result["text"][segment["start"] : segment["end"]] == own["results"][0]["text"]
        # The toy always runs, and en-de only for what it keeps.
        ran = {"format-1", segment["model"]}
        macs += sum(alone[name].translate(source, **fields)["usage"]["macs"] for name in ran)
        tokens += own["usage"]["output_tokens"]
        placed = [t for t in result["output_tokens"] if t["segment"] == number and t["end"]]
        assert all(segment["start"] <= t["start"] <= t["end"] <= segment["end"] for t in placed)
        assert placed or own["results"][0]["text"] == source  # a model's nonsense is not shown
    assert (reply["usage"]["macs"], reply["usage"]["output_tokens"]) == (macs, tokens)
    assert_idle(cascade)


def test_full_depth_is_the_last_stages_cost_or_an_estimate_of_it(cascade, alone):
    ran = cascade.translate(LONG, halting_threshold=0.5)["usage"]
    assert ran["macs"] > ran["full_depth_macs"] == alone["t5"].translate(LONG)["usage"]["macs"]
    length = len(alone["t5"]._served[0].tokenizer.encode(SHORT, "source").ids) + 1
    as_long = alone["t5"].translate(SHORT, min_tokens=length, max_tokens=length)["usage"]["macs"]
    for threshold in (0, 0.5):
        usage = cascade.translate(SHORT, halting_threshold=threshold)["usage"]
        assert usage["full_depth_macs"] == as_long


def test_a_segment_never_goes_back_as_the_threshold_rises(cascade):
    texts, order = ["red dog sees cat", "big cat", SHORT, "Go.", LONG], ["format-1", "en-de", "t5"]
    stages = []
    for step in range(2, 11):
        results = cascade.translate(texts, halting_threshold=step / 10, segments=True)["results"]
        stages.append([order.index(result["segments"][0]["model"]) for result in results])
    assert len(set(map(tuple, stages))) > 3
    for lower, higher in itertools.pairwise(stages):
        assert all(a <= b for a, b in zip(lower, higher, strict=True))


def test_an_output_that_runs_on_moves_on_unless_the_request_cut_it(tmp_path, tiny_model):
    models, trusting = [tiny_model("marian"), "en-de"], [by_output(bias=-9.0)]
    cascade = sut_runtime.load(write_cascade(tmp_path / "c", models, trusting))

    def stage(halting_threshold=0.5, **fields):
        fields |= {"halting_threshold": halting_threshold, "segments": True}
        (result,) = cascade.translate(SHORT, **fields)["results"]
        return result["segments"][0]["model"], result["finish_reason"] == "stop"

    assert stage() == ("en-de", True)
    assert stage(max_tokens=3) == stage(halting_threshold=0) == ("marian", False)


@pytest.mark.parametrize(
    "fields",
    [
        {"text": TEXT},
        {"text": [SHORT, "red dog", "", LONG], "raw": True},
        {"text": TEXT, "beam_size": 2, "n_best": 2},
        {"text": f"<p>red <b>dog</b></p><p>Where is <i>Tom</i>? {LONG}</p>", "format": "html"},
    ],
    ids=["text", "raw", "beam", "html"],
)
def test_a_stream_sends_only_what_is_kept(cascade, fields):
    *deltas, reply = cascade.translate(stream=True, halting_threshold=0.5, **fields)
    assert reply["results"] == cascade.translate(halting_threshold=0.5, **fields)["results"]
    for index, result in enumerate(reply["results"]):
        assert "".join(d["delta"] for d in deltas if d["index"] == index) == result["text"]


@pytest.mark.parametrize("raw", [False, True])
def test_the_last_stage_streams_token_by_token(tmp_path, raw):
    cascade = sut_runtime.load(write_cascade(tmp_path / "c", [TOY, "en-de"], [by_output(bias=9.0)]))
    *deltas, _ = cascade.translate(SHORT, stream=True, raw=raw, halting_threshold=0.5)
    assert [delta["delta"] for delta in deltas][:3] == ["Wo", " ist", " der"]


def test_an_abort_or_a_deadline_stops_every_stage(cascade):
    stream = cascade.translate("\n".join([TEXT] * 100), stream=True, halting_threshold=0.5)
    engines = cascade._engines.engines.values()
    while not all(engine.scheduler.busy for engine in engines):
        next(stream)
    stream.close()
    assert_idle(cascade)
    with pytest.raises(TimeoutError):
        cascade.translate([TEXT] * 300, halting_threshold=0.5, deadline_ms=1)
    assert_idle(cascade)


def test_the_last_stage_scores(cascade, alone):
    ours, theirs = (
        model.score(text=SHORT, output="Wo?", halting_threshold=0)
        for model in (cascade, alone["t5"])
    )
    warnings = [reply["results"][0].pop("warnings") for reply in (ours, theirs)]
    assert (ours["results"], ours["usage"]) == (theirs["results"], theirs["usage"])
    assert ours["halting_threshold"] == 1
    assert "the largest model scores" in warnings[0][-1]["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_steps": 2}, "max_steps cannot be used with 'chain/t5'"),
        ({"target": "fr"}, "there is en to de"),
        ({"preset": "fast"}, "sut calibrate"),
        ({"min_confidence": 0.5}, "sut calibrate"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(cascade, fields, cause):
    with pytest.raises(SutError, match=cause):
        cascade.translate(SHORT, **fields)
