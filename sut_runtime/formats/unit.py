"""One unit of a file that the caller has parsed, which is how `sut translate` sends its work.

The text is a JSON object. Its `pieces` are strings to translate and objects for inline markup, as
in `Markup`. The translation is a JSON list of strings and of the numbers of that markup, from 0.
"""

import json

from pydantic import Field, ValidationError

from sut_runtime.formats.document import REFERENCE, Document, FormatError, Markup, Writer
from sut_runtime.records import Record

_MAX_ESCAPES = 32


class _Markup(Record):
    reads: str = Field("", max_length=1)
    partner: int | None = Field(None, ge=0)
    sample: float | None = Field(None, ge=0, le=1e9)


class _Unit(Record):
    pieces: list[str | _Markup] = Field(fail_fast=True)
    plain: bool = False
    escapes: dict[str, str] = Field({}, max_length=_MAX_ESCAPES)


def encode(document: Document, text: str) -> str:
    """Write a unit's text for a request. Units that a model reads alike get the same string."""
    numbers = {int(found[1]): number for number, found in enumerate(REFERENCE.finditer(text))}
    pieces: list[str | dict[str, object]] = []
    for piece in document.pieces(text):
        if isinstance(piece, Markup):
            partner = None if piece.partner is None else numbers.get(piece.partner)
            fields = {"reads": piece.reads or None, "partner": partner, "sample": piece.sample}
            pieces.append({name: value for name, value in fields.items() if value is not None})
        else:
            pieces.append(piece)
    escapes = {chr(code): chr(code).translate(document.escapes) for code in document.escapes}
    unit = {"pieces": pieces, "plain": document.plain, "escapes": escapes}
    return json.dumps(unit, ensure_ascii=False, separators=(",", ":"))


def decode(text: str, reply: str) -> str:
    """Return the translation of a unit's `text`, given the reply to what `encode` wrote."""
    references = [found[0] for found in REFERENCE.finditer(text)]
    return "".join(p if isinstance(p, str) else references[p] for p in json.loads(reply))


def parse(source: str) -> Document:
    document = Document(source)
    document.budget.spend(source.count("{") + source.count(","))
    try:
        unit = _Unit.model_validate_json(source)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"][:2]))[:40]
        raise FormatError(f"not a unit: {place!a}: {fault['msg']}") from None
    if any(len(old) != 1 or len(new) > 8 for old, new in unit.escapes.items()):
        raise FormatError("not a unit: an escape turns one character into at most eight")
    document.plain, document.escapes = unit.plain, {ord(k): v for k, v in unit.escapes.items()}
    text = "".join(
        piece
        if isinstance(piece, str)
        else document.refer(
            Markup("", piece.reads, piece.partner, tag=len(document.markup), sample=piece.sample)
        )
        for piece in unit.pieces
    )
    _check_pairs(document.markup)
    document.add_unit(text, 0, len(source))
    document.add_region(0, len(source), _write)
    return document


def _check_pairs(markup: list[Markup]) -> None:
    unclosed: list[int] = []
    for number, piece in enumerate(markup):
        if (partner := piece.partner) is None:
            continue
        is_valid = not piece.reads and partner < len(markup) and markup[partner].partner == number
        if is_valid and partner > number:
            unclosed.append(number)
        elif not is_valid or (partner < number and unclosed.pop() != partner):
            raise FormatError(f"not a unit: markup {number} is not one of a nested pair")


def _write(writer: Writer) -> str:
    pieces = writer.document.pieces(writer.translated(0))
    return json.dumps([p if isinstance(p, str) else p.tag for p in pieces], ensure_ascii=False)
