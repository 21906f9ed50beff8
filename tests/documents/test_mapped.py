"""Edited text keeps its offsets into the source, in little memory."""

import tracemalloc

from sut_runtime.segmentation.mapped import Mapped


def test_each_edited_character_knows_its_source():
    text = Mapped.of("a &amp; B c", 10).edited([(2, 7, "&"), (8, 9, "b"), (11, 11, "!")])
    assert text.text == "a & b c!"
    assert list(text.starts) == [10, 11, 12, 17, 18, 19, 20, 21]
    assert list(text.ends) == [11, 12, 17, 18, 19, 20, 21, 21]


def test_an_edited_text_holds_a_few_bytes_for_each_character():
    source = Mapped.of("word " * 20_000)
    tracemalloc.start()
    try:
        edited = Mapped.joined([source.edited([(0, 4, "x")]), source[:5]])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 12 * len(edited.text)
