"""YAML catalogues. The output is read by ruamel.yaml, and the product reads with libyaml."""

import pytest

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.yaml.parser import outline
from tests.formats.models import hostile, translated, translated_into
from tests.formats.readers import read_yaml

RAILS = """\
# The dog 😀
en:
  dog: The dog  # the dog
  quoted: 'The dog''s %{name}'
  tagged: ! "%{count} the dog\\n"
  anchored: &dog !!str the dog
  alias: *dog
  shared: &shared
    title: The dog
  page:
    <<: *shared
    link: :dog
    list:
    - the dog
    - {a: the dog, b: [the dog, 1.5, true, ~]}
  literal: |+  # the dog
    The dog.

      The dog.

  folded: >-
    The dog.

    The dog.
      The dog.
    The dog.
  indented: |2
      The dog.
    The dog.
  date:
    order: [dog, month]
    formats: {long: "%B %-d, %Y"}
  round_mode: dog
  ? [the dog]
  : the dog
"""
COPIED = ("# The dog", "# the dog", " dog:", "&dog", "*dog", ":dog", "[dog", ": dog", "? [the dog")


def test_only_the_strings_and_the_root_key_change():
    expected = RAILS.replace("dog", "Hund").replace("en:", "de:")
    for copied in COPIED:
        expected = expected.replace(copied.replace("dog", "Hund"), copied)
    assert translated(RAILS, "yaml") == expected
    assert translated(f"\ufeff{RAILS}", "yaml") == f"\ufeff{expected}"


def shape(value):
    if isinstance(value, dict):
        return {key: shape(child) for key, child in value.items()}
    return list(map(shape, value)) if isinstance(value, list) else type(value)


def test_whatever_a_model_writes_the_keys_and_types_stay():
    expected = shape(read_yaml(RAILS)["en"])
    for seed in range(15):
        output = read_yaml(translated(RAILS, "yaml", hostile(seed)), (1, 1 + seed % 2))["de"]
        assert shape(output) == expected
        assert output["alias"] == output["anchored"]


@pytest.mark.parametrize(
    "word", ["no", "On", "null", "y", "- a", "a: b", "a #b", "a, b", "1e3", ":a"]
)
def test_a_translation_that_would_be_no_string_gets_quotes(word):
    output = translated("a: dog\nb: [dog]\n", "yaml", glossary={"dog": word})
    assert read_yaml(output) == read_yaml(output, (1, 1)) == {"a": word, "b": [word]}


def test_yes_and_no_with_a_capital_are_words_and_otherwise_booleans():
    output = translated("a: No\nb: no\nc: 'no'\nd: NO\n", "yaml", glossary={"no": "nein"})
    assert output == "a: Nein\nb: no\nc: 'nein'\nd: NO\n"


def test_a_plural_gains_the_targets_forms_in_its_own_layout():
    text = """\
en:
  - :zero: No dogs
    :one: One dog
    :other: |-
      %{count} dogs
  - {one: dog, other: dogs}
  - {male: dog, other: dog}
  - {few: 3, one: dog, "other": dogs}
"""
    first, second, third, fourth = read_yaml(translated_into("ru", text, "yaml")["text"])["en"]
    many = dict.fromkeys((":one", ":few", ":many", ":other"), "%{count} Hunde")
    assert first == {":zero": "No Hunde", **many}
    assert second == dict.fromkeys(("one", "few", "many", "other"), "Hunde")
    assert third == {"male": "Hund", "other": "Hund"}
    assert (fourth["few"], fourth["many"]) == (3, "Hunde")


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("en: {a: 1}", "pt-BR", "pt-BR: {a: 1}"),
        ("en_US: {a: 1}", "pt-BR", "pt_BR: {a: 1}"),
        ("en: {a: 1}", "no", '"no": {a: 1}'),
        (":en: {a: 1}\n---\n':en': {b: 1}", "de", ":de: {a: 1}\n---\n':de': {b: 1}"),
        ("base: &a {a: 1}\nen: {<<: *a}", "de", "base: &a {a: 1}\nde: {<<: *a}"),
        ("id: {a: 1}\nnav: {a: 1}", "de", None),
        ("en: 1", "de", None),
        ("# Nothing yet\n---\n", "de", None),
    ],
)
def test_a_root_key_that_names_the_language_becomes_the_target(source, target, expected):
    result = translated_into(target, source, "yaml")
    assert (result["text"], result["warnings"]) == (expected or source, [])


def test_a_root_key_in_another_language_gets_a_warning():
    result = translated_into("de", "fr:\n  a: the dog\n", "yaml")
    assert [warning["code"] for warning in result["warnings"]] == ["language_mismatch"]


def test_aliases_of_aliases_are_never_expanded():
    lines = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(100))
    text = "a0: &a0 the dog\n" + "".join(lines)
    assert translated(text, "yaml") == text.replace("dog", "Hund")


def test_an_outline_has_the_dashes_and_leaves_anchors_outside_values():
    text = "de: &a  # -\n  b:\n  # - c\n  - &d e\n  -   f: |\n        g\n\n  h: [i]\n  j:\n"
    root = outline(text)
    (group,) = root.children
    items, flow, empty = group.children
    assert (root.language, empty.text, flow.separator) == ("de", "", ",")
    assert text[: group.inside[0]] == "de: &a"
    assert text[: items.inside[0]].endswith("b:")
    assert [text[i.start : i.end] for i in items.children] == ["- &d e", "-   f: |\n        g"]
    assert [text[slice(*item.inside)] for item in (items.children[0], flow)] == ["e", "i"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a: b\nc: Note: d\n", "line 2: not valid YAML: mapping values"),
        ("a:\n\tb: c\n", "line 2: .*indented with a tab"),
        ("é: b\nc: %{count} d\n", "line 2: .*starts with % needs quotes"),
        ("a: b\nc: *Required\n", "line 2: .*put quotes around"),
        ("a: b\nc: \x07\n", "line 2: not valid YAML: it has the sign"),
        ("a=b\nc=d\n", "line 1: the YAML has no keys"),
        ("en: {a: b}\nde: {a: b}\n", "line 2: the file holds both en and de"),
        ("[" * 151 + "]" * 151, "nested over 150 deep"),
        ("- " * 5000 + "a", "nested over 150 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_would_be_misread_is_refused_with_its_line(text, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        translated(text, "yaml")
