"""Cascades with gates that are set by the test, and a small dev set for fitting real ones."""

import itertools
import math
import random

from sut_runtime.checkpoints.calibration import Point
from sut_runtime.checkpoints.cascade_folder import CascadeConfig, StageConfig, stage_address
from sut_runtime.checkpoints.estimates import Estimate, Gate, Term
from sut_runtime.checkpoints.folder import open_folder
from tests.stored import FORMAT_1
from tests.training.toy import WORDS

TOY = FORMAT_1  # it knows six words, and costs a hundredth of en-de

EASY = "Where is the station?"
HARD = "The committee's amendments to the fiscal framework were ratified despite dissent."

# A text, and the stage of the `chain` fixture that writes each of its sentences.
SHORT, LONG = "Where is the station?", "My sister told me that the last train has already left."
TEXT = f"red dog sees cat\n{SHORT}\t{LONG}\n\n  big cat"
STAGES = ["format-1", "en-de", "t5", "format-1"]

# A value for every field that a calibration point must have.
NUMBERS = {name: 1.0 for name, field in Point.model_fields.items() if field.is_required()}

_SUBJECTS = {
    "Tom": "Tom",
    "Mary": "Maria",
    "My brother": "Mein Bruder",
    "My sister": "Meine Schwester",
    "The teacher": "Der Lehrer",
    "Our neighbor": "Unser Nachbar",
    "The boy": "Der Junge",
    "Your mother": "Deine Mutter",
}
_PREDICATES = {
    "is very tired.": "ist sehr müde.",
    "drinks coffee every day.": "trinkt jeden Tag Kaffee.",
    "lives in Boston.": "wohnt in Boston.",
    "has a new car.": "hat ein neues Auto.",
    "is reading a book.": "liest ein Buch.",
    "speaks French.": "spricht Französisch.",
    "plays tennis on Sundays.": "spielt sonntags Tennis.",
    "needs more money.": "braucht mehr Geld.",
}
EVERYDAY_PAIRS = [
    (f"{subject} {predicate}", f"{_SUBJECTS[subject]} {_PREDICATES[predicate]}")
    for subject, predicate in itertools.product(_SUBJECTS, _PREDICATES)
]
TOY_PAIRS = [
    (" ".join(words), " ".join(map(WORDS.get, words))) for words in itertools.permutations(WORDS, 3)
][::2]


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return path


def estimate(bias=0.0, **weights):
    terms = {name: Term(weight=weight, low=-99, high=99) for name, weight in weights.items()}
    return Estimate(bias=bias, terms=terms)


def by_output(**weights):
    """The stage always runs."""
    return Gate(from_source=estimate(), from_output=estimate(**weights), judged_up_to=99)


def by_length(longest):
    """At threshold 0.5, the stage runs for sources of up to so many tokens, and is believed."""
    loss = estimate(-math.log1p(longest + 0.5), length=1.0)
    return Gate(from_source=loss, from_output=estimate(99.0), judged_up_to=-99)


def write_cascade(path, models, gates):
    """Its tolerance falls evenly from 2 to -2."""
    folders = [open_folder(model) for model in models]
    stages = [
        StageConfig(name=f.name, digest=f.digest, gate=gate, **stage_address(str(model), path))
        for model, f, gate in zip(models, folders, [*gates, None], strict=True)
    ]
    config = CascadeConfig(source="en", target="de", stages=stages, tolerances=[2.0, -2.0])
    path.mkdir()
    (path / "config.json").write_bytes(config.to_json())
    return path


def shifted(pairs, start):
    """A reference is missing, so those after it are each one line early."""
    pairs = random.Random(0).sample(pairs, len(pairs))
    targets = [target for _, target in pairs]
    del targets[start]
    return list(zip((source for source, _ in pairs), targets, strict=False))
