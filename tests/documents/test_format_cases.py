"""Files that translators commonly damage, through a real pretrained model."""

import re

import pytest

import sut_runtime
from tests.documents.cases import assert_holds, read_cases
from tests.tools import hub_model

DELETED = 'msgid "One file was deleted"\nmsgid_plural "%d files were deleted"\nmsgstr[0] ""\n'


@pytest.fixture(scope="module")
def model():
    return sut_runtime.load(hub_model("google-t5/t5-small"), threads=1)


@pytest.fixture
def translate(model):
    def translated(text, form, target="de"):
        return model.translate(text, format=form, target=target)["results"][0]["text"]

    return translated


@pytest.mark.parametrize("case", read_cases("formats.jsonl"), ids=lambda case: case["kind"])
def test_a_file_keeps_its_syntax_and_loses_its_english(model, case):
    assert_holds(case, model)


def test_the_french_singular_that_zero_takes_too_shows_its_count(translate):
    assert 'msgstr[0] "%d fichier a été supprimé"' in translate(DELETED, "po", "fr")


def test_only_the_third_romanian_form_has_de(translate):
    forms = re.findall(r'msgstr\[\d\] "(\S+ \S+)', translate(DELETED, "po", "ro"))
    assert forms == ["Un dosar", "%d dosare", "%d de"]


@pytest.mark.parametrize(
    ("target", "branch"),
    [("de", "other {Es ist Ihr #. Geburtstag.}"), ("fr", "other {C'est votre #e anniversaire.}")],
)
def test_an_ordinal_gets_the_targets_ending(translate, target, branch):
    message = "It is your {n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}} birthday."
    output = translate(message, "text", target)
    assert branch in output
    assert "few {" not in output
