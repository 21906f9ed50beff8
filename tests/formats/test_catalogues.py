"""What YAML's, Android's, Apple's and Java's catalogues have in common."""

import importlib
import json
import random

import pytest

from sut_runtime.formats.catalogue import FORMATS
from sut_runtime.formats.messages import printf
from tests.formats.models import changing, hostile, translated
from tests.formats.readers import READERS, WRITERS
from tests.tools import FUZZ_SCALE

SIGNS = [
    *(" ", "  ", "\n", "\n\n", "\t", "\\", '"', ": ", " #", "=", "@", "?", "!", "- ", ",", "["),
    *("]", "*", " & ", "é", "😀", "a\xa0b", "{name}", "no", "12", "/*", ";", "red", "cat. "),
]


def awkward_strings(rng):
    def signs():
        return "".join(rng.choices(SIGNS, k=rng.randrange(4)))

    return {f"key{n}": f"{signs()}the dog{signs()} is old{signs()}" for n in range(3)}


def comparable(strings):
    """Java's files get curled apostrophes, and YAML's blocks cannot hold control characters."""
    table = {ord("’"): "'", **dict.fromkeys([*range(9), 11, 12, *range(14, 32), 127])}
    table[ord("％")] = "%"  # Android's may get this for a model's own.
    table[0xA0] = " "  # The Translate Toolkit reads it as a space, and aapt2 does not.
    return {key: text.translate(table) for key, text in strings.items()}


@pytest.mark.parametrize("form", READERS)
def test_another_library_reads_the_translations_that_json_gets(form):
    for seed in range(24 * FUZZ_SCALE):
        rng = random.Random(seed)
        file = WRITERS[form](awkward_strings(rng), rng)
        models = (hostile(seed), hostile(seed)) if seed % 2 else (changing, changing)
        expected = json.loads(translated(json.dumps(READERS[form](file)), "json", models[0]))
        output = translated(file, form, models[1])
        found = READERS[form](output)
        assert comparable(found) == comparable(expected), (seed, file, output)
        assert seed % 2 or "Hund" in output


@pytest.mark.parametrize("form", READERS)
def test_an_outline_has_each_key_and_the_place_of_its_value(form):
    outline = importlib.import_module(f"sut_runtime.formats.{FORMATS[form].module}").outline
    for seed in range(10):
        rng = random.Random(seed)
        file = WRITERS[form](strings := awkward_strings(rng), rng)
        first, second, third = outline(file).children
        assert [first.key, second.key, third.key] == list(strings)
        read = READERS[form](file)
        copied = file[: third.start] + "@" + file[third.end :]
        copied = copied.replace(file[first.start : first.end], file[third.start : third.end])
        copied = file[first.start : first.end].join(copied.rsplit("@", 1))
        assert list(READERS[form](copied)) == ["key2", "key1", "key0"], copied
        assert "the dog" in " ".join(file[slice(*second.inside)].replace("\\", "").split())
        assert form == "android" or second.text.rstrip() == read["key1"].rstrip()


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        ("%@ has %d", "%1$@ hat %2$d", "%@ hat %d"),
        ("%@ has %lld", "%2$lld hat %1$@", "%2$lld hat %1$@"),
        ("%s%n%,.2f%%", "%2$,.2f%%%n%1$s", "%2$,.2f%%%n%1$s"),
        ("%2$s has %1$s", "%1$s hat %2$s", "%1$s hat %2$s"),
        ("%d per cent", "%d % und %s", "%d %% und %%s"),
        ("50% of a%2Fb", "50 % von a%2Fb", "50 % von a%2Fb"),
    ],
)
def test_printf_gets_each_argument_wherever_it_has_moved(source, translation, expected):
    (sent,) = printf.numbered([source])
    assert printf.finished(sent, translation, was_numbered=sent != source) == expected


@pytest.mark.parametrize("form", ["android", "strings", "properties"])
def test_directives_that_a_model_swaps_are_numbered(form):
    file = WRITERS[form]({"a": "the %s is red and the %.1f is old"}, random.Random(0))
    output = READERS[form](translated(file, form, lambda ids: ids[::-1]))["a"]
    assert output.index("%2$.1f") < output.index("%1$s")


@pytest.mark.parametrize(
    "directive",
    [
        "%1$@",
        "%#@files@",
        "%zu",
        "%hhd",
        "%,d",
        "%1$,.2f",
        "%1$tY",
        "%<tm",
        "%<sum>.2f",
        "%:z",
        "%.*f",
    ],
)
def test_a_directive_stays_whole(directive):
    output = translated(f'"a" = "the dog {directive} is old";', "strings", lambda ids: ids[::-1])
    assert f" {directive} " in output
