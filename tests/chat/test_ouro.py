"""Ouro, against the outputs of its authors' code on a tiny random model."""

import itertools
import json
import shutil

import pytest

import sut_runtime
from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.folder import open_folder
from tests.chat.tiny import OURO
from tests.families.tiny import edit_json

CASES = json.loads((OURO / "expected.json").read_text("utf-8"))
SMALL = {"dtype": "float32", "max_batch": 4, "cache_tokens": 512, "input_budget": 32}
GREEDY = {"temperature": 0, "details": True}


def backends(*slow_cases):
    """Triton's interpreter takes only the shortest prompts."""
    fast = itertools.product(("torch", "native"), range(len(CASES)))
    return pytest.mark.parametrize(
        ("backend", "number"), [*fast, *(("triton", n) for n in slow_cases)]
    )


@backends(0)
def test_greedy_output_at_every_loop(backend, number):
    case, length = CASES[number], 3 if backend == "triton" else 12
    model = sut_runtime.load(OURO, backend=backend, **SMALL)
    reply = model.generate(case["prompt"], max_tokens=length, **GREEDY)
    (result,) = reply["results"]
    assert [token["id"] for token in result["input_tokens"]] == case["prompt_ids"]
    assert [token["id"] for token in result["output_tokens"]] == case["greedy_ids"][:length]
    logprobs = [token["logprob"] for token in result["output_tokens"]]
    assert logprobs == pytest.approx(case["greedy_logprobs"][:length], abs=1e-3)
    assert (reply["halting_threshold"], reply["usage"]["mean_steps"]) == (1, 4)
    assert reply["usage"]["macs"] == reply["usage"]["full_depth_macs"]


@backends(1)
def test_the_first_token_comes_from_the_loop_at_which_its_gate_stops_it(backend, number):
    case, remaining = CASES[number], 1
    model = sut_runtime.load(OURO, backend=backend, **SMALL)
    for expected in case["last_prompt_position"]:
        before, remaining = remaining, remaining * (1 - expected["halt"])
        # Just past what the last loop gave away, and just short of what this one does.
        for left in (0.99 * before + 0.01 * remaining, 0.01 * before + 0.99 * remaining)[
            backend == "triton" :
        ]:
            reply = model.generate(
                case["prompt"], max_tokens=1, halting_threshold=1 - left, **GREEDY
            )
            (result,) = reply["results"]
            (token,) = result["output_tokens"]
            assert (token["id"], token["steps"]) == (expected["top_id"], expected["loop"])
            assert token["logprob"] == pytest.approx(expected["top_logprob"], abs=1e-3)
            assert {token["steps"] for token in result["input_tokens"]} == {4}


def test_macs_follow_the_loops_that_ran():
    model, prompt = sut_runtime.load(OURO, **SMALL), "Once"

    def usage(**budget):
        return model.generate(prompt, max_tokens=5, ignore_eos=True, **budget)["usage"]

    full, lowest, one_loop = usage(), usage(halting_threshold=0), usage(max_steps=1)
    vocabulary, gate = 5 * 64 * 384, 5 * 64
    assert lowest["output_macs"] == one_loop["output_macs"] + gate
    assert full["output_macs"] - vocabulary == 4 * (one_loop["output_macs"] - vocabulary) + 3 * gate
    assert lowest["input_macs"] == full["input_macs"]
    assert lowest["full_depth_macs"] == full["macs"]


def test_it_is_calibrated_as_a_sut_is_and_its_own_code_is_never_needed(tmp_path, run):
    folder = shutil.copytree(OURO, tmp_path / "ouro")
    edit_json(folder / "config.json", auto_map={"AutoModel": "modeling_ouro.OuroModel"})
    (tmp_path / "text").write_text("Once upon a time there was a dog.\nHe liked to run.\n")
    status, _, log = run("calibrate", folder, "--data", tmp_path / "text")
    assert status == 0, log
    calibration = load_calibration(open_folder(folder))
    assert [calibration.points[at].output_steps for at in (0, -1)] == [1, 4]
    assert [point.max_steps for point in calibration.fixed_depth] == [1, 2, 3]
    reply = sut_runtime.load(folder).generate("Once", preset="fastest", max_tokens=2)
    assert reply["halting_threshold"] == calibration.presets.fastest
