"""A file goes through a pivot language as its units, and is written once."""

from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import TranslateRequest
from tests.documents.fake import answer_through_pivot, phrasebook, served


def test_a_catalogue_is_filled_from_the_second_leg_with_its_glossary():
    text = 'msgid "My dog"\nmsgstr ""\n\nmsgid "A ticket"\nmsgstr ""\n'
    request = TranslateRequest(
        text=text, format="po", glossary={"ticket": "Fall"}, segments=True, details=True
    )
    there = {"My dog": "My cat", "A ticket": "A note", "A _0": "The _0"}
    back = {"My cat": "Meine Katze", "The fall": "Der Herbst", "The _0": "Der _0"}
    route = [Leg(served(), "en", "de"), Leg(served(), "en", "de")]
    reply, streamed = answer_through_pivot(route, request, phrasebook(there), phrasebook(back))
    (result,) = reply["results"]
    assert streamed == result["text"]
    assert result["text"].endswith(
        '"Meine Katze"\n\n#, fuzzy\nmsgid "A ticket"\nmsgstr "Der Fall"\n'
    )
    spans = [
        (text[s["source_start"] : s["source_end"]], streamed[s["start"] : s["end"]])
        for s in result["segments"]
    ]
    assert spans == [("My dog", "Meine Katze"), ("A ticket", "Der Fall")]
