"""Plural forms that a catalogue keeps under separate keys, such as files_one and files_other."""

import re
from collections.abc import Callable, Mapping

from sut_runtime.formats.document import Document, Writer
from sut_runtime.formats.messages import plurals
from sut_runtime.formats.messages.message import plural_form
from sut_runtime.formats.messages.plurals import Count
from sut_runtime.text.tokenizer import Span

# A stem and a category. i18next has "files_one" and "files_other". Rails and go-i18n have "one"
# and "other" in a mapping, with no stem.
PLURAL_KEY = re.compile(rf"(|.*_)({'|'.join(plurals.CATEGORIES)})", re.DOTALL)


def form_sources(
    document: Document, texts: Mapping[str, str], *, is_plural: bool, stem: str = ""
) -> dict[str, str]:
    """Return the text to translate for each category that `texts` has or the target needs.

    Keys such as "gender_other" look like plural forms, and are not. So unless the caller knows that
    this `is_plural`, its `other` must show a count.
    """
    parts = {
        name: plurals.split_at_count(
            document, text, texts.get("other" if name == "one" else "one", "")
        )
        for name, text in texts.items()
    }
    if "other" not in parts or not (is_plural or plurals.shows_count(parts["other"])):
        singular = parts.get("one")
        return {"one": plural_form(document, singular, 1)} if singular else {}
    source, target = document.languages or ("en", "en")
    ordinal = stem.endswith("_ordinal_")
    rule = plurals.rule_of(source, ordinal=ordinal)
    forms = plurals.forms_of(target if plurals.rule_of(target) else source, ordinal=ordinal)
    taken = {0} if "zero" in texts else set()  # In any language, that key is only for 0.

    def words_for(number: float) -> list[str | Count] | None:
        return parts.get("zero" if number in taken else rule(number) if rule else "other")

    sources = {}
    for category in plurals.CATEGORIES:
        # A key that the target has no form for is kept, with the words of its `other`.
        numbers = forms.get(category, [0] if category == "zero" else forms.get("other"))
        wanted = category in forms or category in texts
        if wanted and numbers and (found := plurals.wording(numbers, words_for, taken)):
            sources[category] = plural_form(document, *found)
    return sources


def replace_form(
    document: Document, span: Span, text: str, write: Callable[[Writer, int], str], *, is_new: bool
) -> None:
    """Add a unit and its region. If its text `is_new`, the source cannot be copied in its place."""
    if is_new:
        unit = document.add_unit(text, *span)
        document.add_region(*span, lambda writer: write(writer, unit))
    else:
        document.replace(*span, text, write)
