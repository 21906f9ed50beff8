"""Sentences that are wrapped over several lines of plain text."""

import textwrap

import pytest

from tests.documents.fake import phrasebook, seen, translate

SENTENCES = [
    "We went to the old house by the river with all our friends and our neighbour Tom on Monday.",
    "The door was open, so we walked in and sat down by the fire until it was dark.",
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("margin", ["", "  ", "> "])
@pytest.mark.parametrize("width", [45, 60, 78])
def test_a_wrapped_sentence_is_read_whole_and_its_lines_come_back(width, margin, newline):
    lines = textwrap.wrap(" ".join(SENTENCES), width)
    text = "".join(margin + line + newline for line in lines)
    assert seen(text) == SENTENCES
    assert translate(text)["text"] == text


def test_a_translation_is_spread_over_as_many_lines():
    text = "We went to the old house by the river with\nall our friends and dogs."
    source = text.replace("\n", " ")
    assert translate(text, phrasebook({source: "a b c d e f."}))["text"] == "a b c d\ne f."
    assert translate(text, phrasebook({source: "Nun."}))["text"] == "Nun.\n"


@pytest.mark.parametrize(
    "text",
    [
        "Tom Vale\n12 Long Street\nin the old town",
        "The name of the file that you want to open\nthe date on which it was made",
        "2 cups of plain flour, sifted twice through a sieve\nbutter for greasing the tin.",
        "Police say that the man who ran away is back\nHe was seen on Monday.",
        "Bring these things with you when you come here\n- a hat that keeps the sun off.",
        "Bring these things with you when you come here\na) a hat that keeps the sun off.",
        "We went to the old house by the river today.\nthen we went home.",
        "# We went to the old house by the river with\nall our friends.",
        "> We went to the old house by the river with\nall our friends.",
    ],
)
def test_lists_addresses_and_strings_stay_line_for_line(text):
    assert len(seen(text)) == text.count("\n") + 1
