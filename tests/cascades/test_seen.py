"""The record of a translator's training text, from `sut train` to the gate that reads it."""

import shutil

import pytest

import sut_runtime
from sut_runtime import SutError
from sut_runtime.checkpoints.folder import model_files, open_folder
from sut_runtime.text.corpus import Line
from sut_runtime.text.seen import SEEN_FILE, SeenText
from tests.cascades.made import TOY, by_output, write_cascade, write_pairs
from tests.training.toy import TOY_SETTINGS, run

TWICE = [Line("Red dog sees cat", "rot Hund sieht Katze")] * 2


def test_it_knows_what_it_saw_twice_in_each_language():
    seen = SeenText().extended([*TWICE, Line("big cat", "gross Katze")])
    assert seen.shares("red DOG sees cat", "source") == (1, 1)
    assert seen.shares("red cat", "source") == (1, 2 / 3)
    assert seen.shares("big cat", "source") == (1 / 2, 1 / 3)
    assert seen.shares("rot Katze", "target") == (1, 2 / 3)
    assert seen.shares("red cat", "target") == seen.shares("", "source") == (0, 0)
    assert SeenText().shares("red", "source") == (0, 0)


def test_training_writes_it_and_fine_tuning_adds_to_it(tmp_path):
    def settings(name, pair):
        data = [str(write_pairs(tmp_path / name, [pair] * 2))]
        return {"data.train": data, "data.dev": data, "schedule.updates": 1}

    first, tuned = tmp_path / "first", tmp_path / "tuned"
    run(first, TOY_SETTINGS | settings("a.tsv", ("red dog", "rot Hund")))
    run(tuned, {"init": str(first)} | settings("b.tsv", ("big cat", "gross Katze")))
    for folder, expected in ((first, [(1, 1), (0, 0)]), (tuned, [(1, 1), (1, 1)])):
        seen = SeenText.read(folder)
        assert [seen.shares(text, "source") for text in ("red dog", "big cat")] == expected
    assert SEEN_FILE in model_files(open_folder(tuned))  # So a calibrated copy keeps it.


@pytest.fixture
def cascade(tmp_path):
    """At 0.5 the toy keeps only what has no unseen pair of words."""
    toy = shutil.copytree(TOY, tmp_path / "toy")
    (toy / SEEN_FILE).write_bytes(SeenText().extended(TWICE).to_bytes())
    gate = by_output(bias=-0.1, unseen_pairs=1.0)
    return write_cascade(tmp_path / "both", [toy, "en-de"], [gate])


@pytest.mark.parametrize("raw", [False, True])
def test_a_gate_passes_on_what_its_stage_never_saw(cascade, raw):
    texts = ["red dog sees cat", "red cat sees dog"]
    reply = sut_runtime.load(cascade).translate(
        texts, halting_threshold=0.5, segments=True, raw=raw
    )
    assert [result["segments"][0]["model"] for result in reply["results"]] == ["toy", "en-de"]


def test_a_damaged_or_lost_record_is_named(cascade):
    record = cascade.with_name("toy") / SEEN_FILE
    record.write_bytes(b"odd")
    with pytest.raises(SutError, match=f"{SEEN_FILE}: damaged"):
        sut_runtime.load(cascade)
    record.unlink()
    with pytest.raises(SutError, match=f"stage 'toy' .* has lost its {SEEN_FILE}"):
        sut_runtime.load(cascade)
