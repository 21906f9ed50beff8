"""Input that takes hours wherever each of its characters starts a search of all the rest."""

import pytest

from tests.formats.models import translated

XLIFF = '<xliff version="1.2"><file><trans-unit><source>%s</source></trans-unit></file></xliff>'


@pytest.mark.parametrize(
    ("form", "frame", "run", "count"),
    [
        ("json", '"{a, plural, other {#}}%s"', " ", 400_000),
        ("json", '"%s"', "<code>", 3000),
        ("json", '"%s"', "<a '", 3000),
        ("json", '"%s"', "\\\\n" * 100_000 + "a", 1),
        ("xliff", XLIFF, " ", 400_000),
        ("markdown", "%s", "$$1\n\n", 3000),
        ("markdown", "%s", "[^1", 3000),
    ],
    ids=["json", "code", "tags", "escapes", "xliff", "formulas", "footnotes"],
)
def test_the_text_after_a_long_run_is_translated(form, frame, run, count):
    assert "the Hund" in translated(frame % f"{run * count} the dog", form)
