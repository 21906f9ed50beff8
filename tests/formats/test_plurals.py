"""Plural forms: each of the target's is translated with a number that takes it."""

import gettext
import io
import json
import re

import pytest
from babel import Locale
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

from sut_runtime.formats import catalogue
from sut_runtime.schema.requests import TranslateRequest
from tests.documents.fake import answer_through_pivot
from tests.formats.models import leg, rewriting, translated_into
from tests.formats.samples import assert_valid, version_1

WORDS = {"zero": "nil", "one": "one", "two": "two", "few": "few", "many": "many", "other": "other"}


def speaking(language):
    """A model that names the form which each number takes: "22 dogs" becomes "22 few"."""
    form = Locale.parse(language).plural_form

    def inflected(match):
        return f"{match[1]} {WORDS[form(float(match[1]))]}"

    return rewriting(lambda text: re.sub(r"([\d.]+) dogs?", inflected, text))


def into(target, text, form, source="en"):
    result = translated_into(target, text, form, speaking(target), source)
    assert result["warnings"] == []
    return result["text"]


def entry(singular, plural):
    return f'msgid "{singular}"\nmsgid_plural "{plural}"\nmsgstr[0] ""\nmsgstr[1] ""\n'


def forms_in(text):
    assert_valid(text)
    return re.findall(r'msgstr\[\d\] "(.*)"', text)


@pytest.mark.parametrize("target", ["ru", "pl", "ro", "cs", "ar", "sl", "fr", "ja"])
@pytest.mark.parametrize("count", ["%d", "%s", "{n}"])
def test_gettext_finds_the_right_form_for_every_number(target, count):
    output = into(target, entry(f"See {count} dog", f"See {count} dogs"), "po")
    assert_valid(output)
    write_mo(compiled := io.BytesIO(), read_po(io.StringIO(output)), use_fuzzy=True)
    found = gettext.GNUTranslations(io.BytesIO(compiled.getvalue())).ngettext
    form = Locale.parse(target).plural_form
    for number in [*range(130), 2_000_000]:
        assert found(f"See {count} dog", "", number) == f"See {count} {WORDS[form(number)]}"


@pytest.mark.parametrize(
    ("singular", "plural", "expected"),
    [
        ("One dog was seen", "%d dogs were seen", "%d one was seen"),
        ("There is a dog", "There are %d dogs", "There is %d one"),
        ("Feed the dog now", "Feed the %d dogs now", "Feed the %d one now"),
        ("Just him", "About %d dogs in all", "About %d one in all"),
        ("The dog", "The dogs", "The dog"),
    ],
)
def test_a_singular_that_zero_takes_too_shows_its_count(singular, plural, expected):
    assert forms_in(into("fr", entry(singular, plural), "po"))[0] == expected


def test_a_singular_that_only_one_takes_keeps_its_words():
    assert forms_in(into("pl", entry("A dog", "%d dogs"), "po")) == ["A dog", "%d few", "%d many"]


def test_the_count_is_the_number_before_the_noun():
    text = entry("%d of %d dog", "%d of %d dogs")
    assert forms_in(into("pl", text, "po")) == ["%d of %d one", "%d of %d few", "%d of %d many"]


@pytest.mark.parametrize(
    ("target", "branches", "expected"),
    [
        (
            "ru",
            "=0 {None} one {A dog} other {# dogs}",
            "=0 {None} one {# one} few {# few} many {# many} other {# other}",
        ),
        (
            "pl",
            "=1 {A dog} other {{n} dogs}",
            "=1 {A dog} few {{n} few} many {{n} many} other {{n} other}",
        ),
        ("fr", "one {A dog} other {# dogs}", "one {# one} many {# many} other {# other}"),
        (
            "fr",
            "=0 {None} one {A dog} other {# dogs}",
            "=0 {None} one {A dog} many {# many} other {# other}",
        ),
        ("ja", "one {A dog} other {# dogs}", "other {# other}"),
        ("de", "other {# dogs}", "other {# other}"),
    ],
)
@pytest.mark.parametrize("form", ["json", "text", "po", "xliff"])
def test_an_icu_plural_gets_the_targets_categories(target, branches, expected, form):
    frame = {
        "json": '"%s"',
        "text": "%s",
        "po": 'msgid "%s"\nmsgstr ""',
        "xliff": version_1("<trans-unit><source>%s</source></trans-unit>", ""),
    }[form]
    assert f"{{n, plural, {expected}}}" in into(target, frame % f"{{n, plural, {branches}}}", form)


def test_a_source_with_more_categories_than_the_target_loses_the_rest():
    message = "{n, plural, one {# dog} few {# dogs a} many {# dogs b} other {# dogs c}}"
    assert into("en", message, "text", "ru") == "{n, plural, one {# one} other {# other b}}"


def test_a_count_before_its_plural_is_read_in_each_form():
    assert into("ro", "{n} {n, plural, one {dog} other {dogs}}", "text") == (
        "{n, plural, one {{n} one} few {{n} few} other {{n} other}}"
    )


def test_angulars_interpolation_is_a_count_and_other_elements_are_never_repeated():
    def target(element, model):
        message = f"{{VAR_PLURAL, plural, =1 {{A dog}} other {{{element} dogs}}}}"
        text = version_1(f"<trans-unit><source>{message}</source></trans-unit>", "")
        result = translated_into("ro", text, "xliff", model)
        return result["text"].partition("<target")[2], [w["code"] for w in result["warnings"]]

    text, warnings = target(count := '<x id="INTERPOLATION"/>', speaking("ro"))
    assert (f"few {{{count} few}} other {{{count} other}}" in text, warnings) == (True, [])
    text, warnings = target('<ph id="1"/>', list)
    assert (text.count("<ph"), "few" in text, warnings) == (1, False, ["plural_forms"])


def test_nested_plurals_do_not_multiply_without_end():
    message = "# dogs"
    for depth in range(8):
        message = f"{{n{depth}, plural, one {{A dog}} other {{{message}}}}}"
    result = translated_into("ar", message, "text")
    assert len(result["text"]) < 10 * len(message)
    assert [warning["code"] for warning in result["warnings"]] == ["plural_forms"]


ORDINAL = "The {n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}} dog"


@pytest.mark.parametrize(
    ("target", "words", "expected"),
    [
        ("de", {"27th": "27."}, "other {The #. dog}"),
        ("fr", {"1st": "1er", "27th": "27e"}, "one {The #er dog} other {The #e dog}"),
        ("fr", {"1st": "premier", "27th": "27e"}, "one {The premier dog} other {The #e dog}"),
    ],
)
def test_an_ordinal_gets_the_targets_categories_and_endings(target, words, expected):
    model = rewriting(lambda text: re.sub(r"\d+ ?[a-z]+", lambda m: words[m[0]], text))
    result = translated_into(target, ORDINAL, "text", model)
    assert result["text"] == f"{{n, selectordinal, {expected}}}"


def test_an_ordinal_never_loses_its_placeholder():
    result = translated_into("de", ORDINAL, "text", rewriting(lambda _: "Der letzte Hund"))
    assert "#" in result["text"]
    assert result["warnings"]


def test_i18next_keys_are_added_in_the_files_own_layout():
    text = (
        '{\r\n\t"a_zero" : "None",\r\n\t"a_one" : "A dog",\r\n\t"a_other" : "{{count}} dogs"\r\n}'
    )
    assert into("pl", text, "json") == (
        '{\r\n\t"a_zero" : "None",\r\n\t"a_one" : "A dog",\r\n\t"a_few" : "{{count}} few",\r\n'
        '\t"a_many" : "{{count}} many",\r\n\t"a_other" : "{{count}} other"\r\n}'
    )


@pytest.mark.parametrize("count", ["%{count}", "{{.Dogs}}"])
def test_nested_categories_are_added_and_no_key_is_removed(count):
    text = json.dumps({"a": {"one": "A dog", "other": f"{count} dogs"}})
    assert json.loads(into("ro", text, "json"))["a"] == (
        {"one": "A dog", "few": f"{count} few", "other": f"{count} other"}
    )
    assert list(json.loads(into("ja", text, "json"))["a"]) == ["one", "other"]


@pytest.mark.parametrize(
    "strings",
    [
        {"gender_male": "A man", "gender_other": "Other"},
        {"one": "The first", "two": "The second", "other": "Other"},
        {"a_one": "A dog", "b": {"a_other": "Other"}},
    ],
)
def test_keys_that_only_look_like_plural_forms_stay_as_they_are(strings):
    assert json.loads(into("ru", json.dumps(strings), "json")) == strings


def test_through_a_pivot_the_forms_are_those_of_the_final_target():
    text = entry("%d dog", "%d dogs")
    request = TranslateRequest(text=text, format="po", source="de", target="ru", min_confidence=0)
    route = [leg("de", "en"), leg("en", "ru")]
    _, streamed = answer_through_pivot(route, request, list, speaking("ru"))
    assert forms_in(streamed) == ["%d one", "%d few", "%d many"]


def test_a_file_can_be_parsed_with_no_target():
    assert len(catalogue.parse("po", entry("%d dog", "%d dogs")).document.units) == 2
