"""Resolving a request: which models it goes to, with which glossary, and in which languages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sut_runtime.budget import check_caller, parsing_together
from sut_runtime.errors import InvalidValueError
from sut_runtime.formats import catalogue
from sut_runtime.formats.translatable import Translatable
from sut_runtime.generation.grammars import Grammar
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.registry.routing import Leg, abridged
from sut_runtime.registry.served import Served
from sut_runtime.schema.files import FileRequest
from sut_runtime.schema.requests import Request, TranslateRequest, as_list, name_of
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.text.tokenizer import EncodedText
from sut_runtime.translation.languages import Sorting, sort_by_language


@dataclass(frozen=True)
class Submission:
    """A request, with whatever its dialect has already made of it."""

    request: Request
    leg: Leg | None = None  # the model, if the dialect had to choose it to read the request
    document: Translatable | None = None  # in place of `text`, for a file that is not text
    prompts: Sequence[str | EncodedText] | None = None  # in place of `prompt`, with their ids
    outputs: Sequence[str | EncodedText] | None = None  # the same for `output`
    is_chat: bool = False
    lowers_max_tokens: bool = False  # a `max_tokens` that does not fit is lowered, not refused
    grammar: Grammar | None = None  # in place of `response_format` and `structured_outputs`

    @classmethod
    def of_file(cls, upload: FileRequest) -> "Submission":
        return cls(upload.request, document=upload.file.document)

    @property
    def is_formatted(self) -> bool:
        return self.document is not None or getattr(self.request, "format", "text") != "text"

    @property
    def has_grammar(self) -> bool:
        return bool(self.grammar or getattr(self.request, "structure_field", None))


@dataclass(frozen=True)
class ResolvedRequest:
    submission: Submission
    sorting: Sorting  # the routes, and the texts that take each
    # Each source text. It is already parsed, unless its parse depends on the languages.
    texts: Sequence[str | Translatable]
    glossary: Glossary | None


def resolve(
    models: Sequence[Served],
    submission: Submission,
    bounds: Bounds,
    glossaries: Mapping[str, Glossary] | None = None,  # a server's, by name
) -> ResolvedRequest:
    request = submission.request
    texts: list[str | Translatable] = [*as_list(getattr(request, "text", None))]
    glossary, readable = None, as_list(getattr(request, "text", None))
    if isinstance(request, TranslateRequest):
        glossary = _glossary(request.glossary, glossaries)
        if submission.is_formatted:
            # Each alternative repeats all of the markup.
            bounds.check_reply((request.n_best - 1) * sum(map(len, readable)), "n_best")
            texts, readable = _parsed(request, submission.document)
        bounds.check_characters(sum(map(len, readable)))
    if submission.leg is not None:
        submission.leg.model.check_budget(request)
        sorting = Sorting.whole(request, [submission.leg])
    else:
        sorting = sort_by_language(models, request, readable)
    return ResolvedRequest(submission, sorting, texts, glossary)


def _parsed(
    request: TranslateRequest, document: Translatable | None
) -> tuple[list[str | Translatable], list[str]]:
    """The texts to plan from, and the words in each that are for people to read."""
    if document is not None:
        return [document], [document.readable()]
    texts, readable = list[str | Translatable](), []
    needs_languages = catalogue.needs_languages(request.format)
    with parsing_together(sum(map(len, as_list(request.text)))):
        for index, text in enumerate(as_list(request.text)):
            check_caller()
            name = name_of(request.text, "text", index)
            parsed = catalogue.parse_field(request.format, text, name)
            readable.append(parsed.readable())
            texts.append(text if needs_languages else parsed)
    return texts, readable


def _glossary(
    given: Mapping[str, str] | str | None, named: Mapping[str, Glossary] | None
) -> Glossary | None:
    if not isinstance(given, str):
        return Glossary(given) if given else None
    if named is not None and given in named:
        return named[given]
    advice = "give its terms, as an object"
    if named is not None:
        advice = f"this server's config has {abridged(list(named)) or 'none'}"
    raise InvalidValueError(f"there is no glossary {given[:80]!a}; {advice}", "glossary")
