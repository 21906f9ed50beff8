"""Tells which plural forms a language has, and what a model must read to write each of them.

English has two forms, and Russian four. To get the Russian form that 22 takes, a model reads
"22 files" in place of "%d files", and the placeholder is put back where it wrote 22. The number
that it reads is the form's *sample*.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from babel import Locale, UnknownLocaleError
from babel.plural import PluralRule

from sut_runtime.formats.document import REFERENCE, Document, Markup
from sut_runtime.segmentation.protect import COUNT, COUNT_PLACEHOLDER, ONE

CATEGORIES = ("zero", "one", "two", "few", "many", "other")  # the names that CLDR gives to forms
USUAL_SAMPLE = 27
# The best samples come first. Models copy two digits, and tend to spell out a small number.
SAMPLES = (
    *(USUAL_SAMPLE, *range(21, 100), 17, *range(20, 1, -1), *range(200, 300)),
    *(1, 0, 1_000_000),
)
VARIABLE = object()  # the `tag` of markup that prints a value, and that a message may repeat
NUMBER = object()  # the `tag` of markup that prints a whole number

_FRACTION = 2.5  # the sample of a form that no whole number takes
_ANY_PLACEHOLDER = re.compile(
    rf"%(?:\d\$|\(\w+\))?[s@]|%L?\d|\{{\{{ ?\.?\w+ ?\}}\}}|[$%]?\{{\w*\}}|{REFERENCE.pattern}"
)
_NEXT_WORD = re.compile(r"(?:</\w+>)? (?!of\b)([^\W\d]+)")
_TOKEN = re.compile("\ud800[0-9]+\ud801|\\w+|[^\\w\ud800]+")

_Other = TypeVar("_Other")  # a part of a message that is neither text nor its count


@dataclass(frozen=True)
class Count:
    """The placeholder that prints the number by which a form is chosen."""

    written: str
    name: str = ""  # of its argument, in an ICU message


@functools.lru_cache(256)
def locale_of(language: str) -> Locale | None:
    for name in (language.replace("-", "_"), language.partition("-")[0]):
        with contextlib.suppress(UnknownLocaleError, ValueError):
            return Locale.parse(name)
    return None


def rule_of(language: str, *, ordinal: bool = False) -> PluralRule | None:
    """Return the function from a number to its category, if CLDR knows the language."""
    locale = locale_of(language)
    return None if locale is None else locale.ordinal_form if ordinal else locale.plural_form


@functools.lru_cache(256)
def forms_of(language: str, *, ordinal: bool = False) -> Mapping[str, Sequence[float]]:
    """Return a language's categories, each with its samples. An unknown language has none."""
    if (rule := rule_of(language, ordinal=ordinal)) is None:
        return {}
    return {
        category: [number for number in SAMPLES if rule(number) == category] or [_FRACTION]
        for category in CATEGORIES
        if category in rule.tags or category == "other"
    }


def wording(
    numbers: Sequence[float],
    words_for: Callable[[float], Sequence[str | Count | _Other] | None],
    taken: Collection[float] = (),
) -> tuple[Sequence[str | Count | _Other], float] | None:
    """Choose the source's words and the sample to translate for the form that `numbers` take.

    `words_for` gives the source's message for a number, if it has one. Numbers that are `taken`
    have a message of their own, as ICU's =0 is, and never reach this form.
    """
    if numbers[0] != 1:
        found = ((words_for(number), number) for number in numbers)
        return next(((words, number) for words, number in found if words is not None), None)
    if (singular := words_for(1)) is None:
        return None
    plural = words_for(USUAL_SAMPLE) or []
    takes_zero = 0 in numbers and 0 not in taken
    if not takes_zero or shows_count(singular) or not shows_count(plural):
        return singular, 1
    # In French, zero takes the singular too, so "One file" has to become "%d file".
    counted = _with_count(singular, plural)
    return (plural, 0) if counted is None else (counted, 1)


def shows_count(parts: Sequence[object]) -> bool:
    return any(isinstance(part, Count) for part in parts)


def split_at_count(document: Document, text: str, other_form: str = "") -> list[str | Count]:
    """Split a form's text into what is before its count, the count, and what is after it.

    A placeholder such as %d or {count} is always a count. One such as %s is taken for a count
    if the word after it is not in the message's `other_form`, as with "%s file" and "%s files".
    """

    def next_word(match: re.Match[str]) -> str:
        return word[1] if (word := _NEXT_WORD.match(text, match.end())) else ""

    def is_value(match: re.Match[str]) -> bool:
        return not match[1] or document.markup[int(match[1])].tag in (VARIABLE, NUMBER)

    document.budget.spend_on_text(len(text) + len(other_form))
    known = {"", *_TOKEN.findall(other_form)}
    numbers = (m for m in REFERENCE.finditer(text) if document.markup[int(m[1])].tag is NUMBER)
    found = sorted([*COUNT_PLACEHOLDER.finditer(text), *numbers], key=lambda m: not next_word(m))
    if other_form and not found:
        values = filter(is_value, _ANY_PLACEHOLDER.finditer(text))
        found = [match for match in values if next_word(match) not in known]
    if not found:
        return [text]
    return [text[: found[0].start()], Count(found[0][0]), text[found[0].end() :]]


def with_sample(document: Document, written: str, sample: float) -> str:
    """Return a reference to a count's placeholder, for which the model reads `sample`."""
    if reference := REFERENCE.fullmatch(written):
        markup = document.markup[int(reference[1])]
        return document.refer(replace(markup, reads=COUNT, sample=sample))
    if REFERENCE.search(written):  # such as an ICU number whose style holds an XLIFF element
        return document.literal(written)
    reads = ONE if sample == 1 else COUNT
    return document.refer(Markup(written, reads, is_text=True, sample=sample))


def _with_count(
    singular: Sequence[str | Count | _Other], plural: Sequence[str | Count | _Other]
) -> list[str | Count | _Other] | None:
    """Copy the plural's count into the singular, if the two are alike word for word."""
    one, many = _tokens(singular), _tokens(plural)
    at = next(index for index, token in enumerate(many) if isinstance(token, Count))
    if len(one) == len(many) and str(one[at]).isalnum():  # "Delete a file", "Delete %d files"
        return [*one[:at], many[at], *one[at + 1 :]]
    if len(one) + 2 == len(many) > at + 2:  # "Delete the file", "Delete the %d files"
        same_noun = str(one[at])[:2].lower() == str(many[at + 2])[:2].lower()
        return [*one[:at], *many[at : at + 2], *one[at:]] if same_noun else None
    return None


def _tokens(parts: Sequence[str | Count | _Other]) -> list[str | Count | _Other]:
    split = (_TOKEN.findall(part) if isinstance(part, str) else [part] for part in parts)
    return [token for tokens in split for token in tokens]
