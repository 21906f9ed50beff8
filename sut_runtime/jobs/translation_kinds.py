"""Which kind of translation each text of a request gets."""

from sut_runtime.budget import parsing_together
from sut_runtime.formats import catalogue
from sut_runtime.formats.document import FormatError, Languages
from sut_runtime.formats.messages.icu import SELECTOR
from sut_runtime.formats.units import Units
from sut_runtime.jobs.document import DocumentTranslation, glossary_of
from sut_runtime.jobs.formatted import FormattedTranslation
from sut_runtime.jobs.html_page import HtmlTranslation
from sut_runtime.jobs.items import Item
from sut_runtime.jobs.plan import Plan
from sut_runtime.jobs.translation import BlankTranslation, RawTranslation
from sut_runtime.schema.requests import TranslateRequest


def translations(plan: Plan, request: TranslateRequest, texts: list[tuple[str, str]]) -> list[Item]:
    """Each text comes with the name that an error calls it by."""
    glossary_of(plan, request)  # a bad one is an error even if there are no texts
    with parsing_together(sum(len(text) for text, _ in texts)):
        parsed = [(_parsed(plan, request, text, name), name) for text, name in texts]
    return [_translation(plan, request, text, name) for text, name in parsed]


def _parsed(plan: Plan, request: TranslateRequest, text: str, name: str) -> str:
    """The text's units, unless it is translated where it stands."""
    if request.raw or isinstance(text, Units) or request.format == "html":
        return text
    if request.format == "text" and not SELECTOR.search(text):
        return text
    try:
        return Units.of(catalogue.parse(request.format, text, _languages(plan, request)))
    except FormatError as error:
        raise FormatError(f"{name}, {error}" if name != "text" else str(error), "text") from None


def _translation(plan: Plan, request: TranslateRequest, text: str, name: str) -> Item:
    if plan.leg.model.is_task and not text.strip():
        return BlankTranslation(plan, text)
    if request.raw:
        return RawTranslation(plan, request, text, name)
    if isinstance(text, Units):
        return FormattedTranslation(plan, request, text, name)
    if request.format == "html":
        return HtmlTranslation(plan, request, text, name)
    return DocumentTranslation(plan, request, text, name)


def _languages(plan: Plan, request: TranslateRequest) -> Languages | None:
    """A pivot's first leg parses the file once for both legs, so it needs the final target."""
    target = request.target if request.is_first_leg else plan.leg.target
    return Languages(plan.leg.source, target) if plan.leg.source and target else None
