"""Links to the headings of a project's Markdown files."""

import pytest

COMMAND = "en --out de --target de"


@pytest.fixture
def site(project):
    project["en/guide/rules.md"] = "# Garden rules\n\n## Open hours\n\nSee [these](#open-hours).\n"
    project["en/index.md"] = "Read [them](guide/rules.md#open-hours) first.\n"
    project.run(COMMAND)
    return project


@pytest.mark.parametrize(
    ("link", "follows"),
    [
        ("[it](../guide/rules.md#{})", True),
        ('[it](<../guide/rules.md#{}> "A")', True),
        ("[it][1]\n\n[1]: ../guide/rules.md#{}", True),
        ('<a href="../guide/rules.html#{}">it</a>', True),
        ("[it](../guide/rules#{})", True),
        ("[it](../../guide/rules/#{})", True),
        ("[it](/docs/guide/rules#{})", True),
        ("[it](https://example.org/guide/rules.md#{})", False),
        ("[it](rules.md#{})", False),
        ("`[it](../guide/rules.md#{})`", False),
    ],
)
def test_a_link_to_another_file_follows_its_heading(site, link, follows):
    site["en/blog/a.md"] = f"Read {link.format('open-hours')}\n"
    site.run(COMMAND)
    assert (
        site["de/blog/a.md"]
        == f"Readen {link.format('openen-hoursen' if follows else 'open-hours')}\n"
    )


def test_links_follow_a_heading_that_a_person_edits_even_in_edited_paragraphs(site):
    site.edit("de/guide/rules.md", "## Openen hoursen", "## Öffnungszeiten")
    site.edit("de/index.md", "Readen", "Lies")
    site["de/index.md"] += "\nAuch [hier](guide/rules.md#gardenen-rulesen).\n"
    assert "de/index.md: out of date: its links" in site.run(f"{COMMAND} --check").said
    assert site.run(f"{COMMAND} --strict")[::3] == (0, 0)
    assert "(#öffnungszeiten)" in site["de/guide/rules.md"]
    assert site["de/index.md"].startswith("Lies [themen](guide/rules.md#öffnungszeiten)")
    site.edit("en/guide/rules.md", "Garden rules", "House rules")
    site.run(COMMAND)
    assert "[hier](guide/rules.md#houseen-rulesen)" in site["de/index.md"]


def test_a_link_in_an_edit_follows_a_heading_that_is_renamed_in_the_source(site):
    site.edit("de/index.md", "Readen", "Lies")
    site.edit("en/guide/rules.md", "Open hours", "Visiting hours")
    site.edit("en/index.md", "open-hours", "visiting-hours")
    site.run(COMMAND)
    assert site["de/index.md"] == "Lies [themen](guide/rules.md#visitingen-hoursen) firsten.\n"


def test_a_fragment_that_a_person_has_changed_is_left_alone(site):
    site.edit("de/index.md", "#openen-hoursen", "#zeiten")
    site.edit("de/guide/rules.md", "## Openen hoursen", "## Öffnungszeiten")
    site.run(COMMAND)
    assert "rules.md#zeiten)" in site["de/index.md"]


def test_a_run_on_one_file_finds_the_lock_and_the_next_whole_run_mends_the_links(site):
    site.edit("de/guide/rules.md", "## Openen hoursen", "## Zeiten {#open-hours}")
    assert site.run("en/guide/rules.md --out de/guide/rules.md").loads == 0
    assert "(#open-hours)" in site["de/guide/rules.md"]
    site.run(COMMAND)
    assert "rules.md#open-hours)" in site["de/index.md"]
    assert [name for name in site.files() if "sut" in name] == ["de/.sut-lock"]


def test_headings_that_are_translated_alike_are_told_apart(project):
    project.rewrite = lambda text: text.replace("Begin", "Start")
    project["en/a.md"], project["en/b.md"] = "[x](b.md#start)\n", "# Begin\n\n# Start\n"
    for _ in range(2):
        project.run(COMMAND)
        assert project["de/a.md"] == "[x](b.md#start-1)\n"


def test_a_run_on_one_file_keeps_its_links_to_the_others(project):
    project["en/a.md"] = "See [it](b.md#garden-rules) today.\n"
    project["en/b.md"] = "# Garden rules\n"
    project.run("en --out de --target de")
    project.edit("en/a.md", "today", "tonight")
    project.run("en/a.md --out de/a.md")
    assert project["de/a.md"] == "See [it](b.md#gardenen-rulesen) tonighten.\n"
    assert project.run("en --out de --check").status == 0
