"""Links to a Markdown file's own headings. `translated` checks the stream against the result."""

import pytest

from tests.documents.fake import phrasebook, seen
from tests.formats.models import translated


def test_a_link_to_a_heading_follows_its_translation():
    text = "[Garden rules](#garden-rules)\n\n## Garden rules\n"
    model = phrasebook({"Garden rules": "Regeln für Gärten"})
    expected = "[Regeln für Gärten](#regeln-für-gärten)\n\n## Regeln für Gärten\n"
    assert translated(text, "markdown", model) == expected


@pytest.mark.parametrize("form", ["markdown", "mdx"])
@pytest.mark.parametrize(
    "link",
    [
        "See [the dog](#{}).",
        "See [this](#{} 'Title').",
        "[1](<#{}>)",
        "> Not `[a](#the-dog)`, the dog,\r\n> but [this](#{}).",
        "|a|b|\n|-|-|\n|`#\\|` [the dog](#{})|c|",
        "See [the dog][a].\n\n[a]: #{}",
        'See <a href="#{}" title="the dog">the dog</a>.',
        '<p><a href="#{}">The dog</a></p>',
        '<Card href="#{}" />',
        "# [A cat](#{})",
    ],
)
def test_every_kind_of_link_follows_it_from_before_and_after(form, link):
    text = f"{link}\n\n## The dog\n\n{link}\n"
    expected = text.replace(" dog", " Hund").replace("A cat", "A Katze")
    assert translated(text.format(*["the-dog"] * 2), form) == expected.format(*["the-hund"] * 2)


@pytest.mark.parametrize(
    ("headings", "old", "new"),
    [
        ("# The dog\n# The dog\n# The dog", "the-dog-2", "the-hund-2"),
        ("# The Hund\n# The dog", "the-dog", "the-hund-1"),
        ("The dog\n---", "The-Dog", "the-hund"),
        ("# 1. The *dog* &amp; `a_b.c()`!", "1-the-dog--a_bc", "1-the-hund--a_bc"),
        ("# The dog in <kbd>Café</kbd>", "the-dog-in-caf%C3%A9", "the-hund-in-café"),
        ("# [The dog](#the-dog)", "the-dog", "the-hund"),
        ("# The dog {#the-dog}", "the-dog", "the-dog"),
        ("# A cat {: #the-dog }\n# The dog", "the-dog", "the-dog"),
        ("# The dog", "a-dog", "a-dog"),
        ("# So it is", "So-it-is", "So-it-is"),
    ],
)
def test_slugs_are_made_as_github_makes_them(headings, old, new):
    output = translated(f"[See](#{old})\n\n{headings}\n", "markdown")
    assert output.startswith(f"[See](#{new})\n")


@pytest.mark.parametrize("own_id", ["{#dog}", "{: #dog .big }", "\\{#dog\\}", "{/* #dog */}"])
def test_a_headings_own_id_stays_at_its_end(own_id):
    assert seen(f"# The dog {own_id}", format="markdown") == ["The dog"]
    assert translated(f"The dog {own_id}\n===", "mdx") == f"The Hund {own_id}\n==="
