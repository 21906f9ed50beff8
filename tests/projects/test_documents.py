"""Updating files whose texts have no keys."""

import io

import docx
import pysubs2
import pytest

from tests.formats.word_files import run as word_run
from tests.formats.word_files import saved

COMMAND = "en --out de --target de"
PAGE = """# Garden rules

Close the gate.

- Water the roses.
- Feed the fish.

Enjoy your stay.
"""


@pytest.fixture
def page(project):
    project["en/a.md"] = PAGE
    project.run(COMMAND)
    return project


def test_after_one_sentence_changes_only_its_unit_is_translated_and_differs(page):
    before = page["de/a.md"]
    page.edit("en/a.md", "the roses", "the tulips")
    assert page.run(COMMAND).sent == ["Water the tulips."]
    assert page["de/a.md"] == before.replace("rosesen", "tulipsen")


@pytest.mark.parametrize("settle", ["edit", "accept"])
def test_an_edit_whose_source_changed_is_listed_until_it_is_settled(page, settle):
    page.edit("de/a.md", "Closeen the gateen.", "Tor zu!")
    assert page.run(f"{COMMAND} --check").status == 0
    page.edit("en/a.md", "Close the gate.", "Close the gate at night.")
    for _ in range(2):
        outcome = page.run(f"{COMMAND} --strict")
        assert (outcome.status, outcome.sent) == (1, [])
        assert "de/a.md: line 3: to review: the source of this edit has changed" in outcome.said
        assert page.run(f"{COMMAND} --check").status == 1
    if settle == "edit":
        page.edit("de/a.md", "Tor zu!", "Tor zu! Nachts.")
    else:
        page.run(f"{COMMAND} --accept")
    assert page.run(f"{COMMAND} --check").status == page.run(f"{COMMAND} --strict").status == 0
    assert "Tor zu!" in page["de/a.md"]


def test_an_edit_stays_with_its_paragraph_when_that_changes_beside_a_new_one(page):
    page.edit("de/a.md", "Closeen the gateen.", "Tor zu!")
    page.edit("en/a.md", "Close the gate.", "Dogs must wait.\n\nClose the gate now.")
    assert page.run(COMMAND).sent == ["Dogs must wait."]
    assert "\n\nDogsen musten waiten.\n\nTor zu!\n\n- " in page["de/a.md"]


def test_what_a_person_adds_splits_deletes_and_moves_stays_so(page):
    page["de/a.md"] = text = (
        "# Gardenen rulesen\n\nEnjoyen youren stayen.\n\n- Wateren the rosesen.\n- Neu.\n\n"
        "Macht zu:\n\ndas Tor.\n"
    )
    assert (page.run(COMMAND).sent, page["de/a.md"]) == ([], text)
    page.edit("en/a.md", "your stay", "your visit")
    assert page.run(COMMAND).sent == ["Enjoy your visit."]
    assert page["de/a.md"] == text.replace("stayen", "visiten")


def test_a_page_that_is_edited_throughout_still_gets_a_new_item_in_its_place(page):
    page["de/a.md"] = (
        "# Gartenordnung\n\nSchließt\n\ndas Tor.\n\n* Gießt die Rosen.\n* Füttert die Fische.\n\n"
        "Genießt euren Besuch.\n"
    )
    page.edit("en/a.md", "- Feed", "- Rake the path.\n- Feed")
    assert page.run(f"{COMMAND} --strict").status == 0
    assert "Rosen.\n- Rakeen the pathen.\n* Füttert" in page["de/a.md"]


def test_a_long_page_with_a_repeated_part_is_matched_paragraph_by_paragraph(project):
    project["en/a.txt"] = "".join(f"Some words {number}.\n\n***\n\n" for number in range(600))
    project.run(f"{COMMAND} --source en")
    project["de/a.txt"] = project["de/a.txt"].replace("Someen", "Einige")
    project.edit("en/a.txt", "words 300.", "other words.")
    said = project.run(f"{COMMAND} --source en").said
    assert (said.count("to review"), "line 1201: to review" in said) == (1, True)


def test_a_paragraph_that_is_added_on_both_sides_is_listed(page):
    page.edit("en/a.md", "Enjoy", "Take care.\n\nEnjoy")
    page.edit("de/a.md", "Enjoyen", "Passt auf.\n\nEnjoyen")
    assert "line 8: to review: this was added where the source has new" in page.run(COMMAND).said
    assert "Passt auf.\n\nTakeen careen.\n\nEnjoyen" in page["de/a.md"]


def test_a_removed_paragraph_goes_unless_it_is_edited_and_can_come_back(page):
    page.edit("de/a.md", "Closeen the gateen.", "Tor zu!")
    page["en/a.md"] = "# Garden rules\n"
    assert "line 3: to review: the source of this edit is gone" in page.run(COMMAND).said
    assert page["de/a.md"] == "# Gardenen rulesen\n\nTor zu!\n"
    page["en/a.md"] = PAGE
    assert page.run(f"{COMMAND} --strict").status == 0
    assert "Closeen" not in page["de/a.md"]


def test_code_and_blank_lines_follow_the_source_with_no_model(project):
    project["en/a.md"] = "- Some words\n- More words\n\n```\nold\n```\n"
    project.run(COMMAND)
    project["en/a.md"] = "- Some words\n\n- More words\n\n```\nnew\n```\n"
    assert project.run(f"{COMMAND} --check").status == 1
    assert project.run(COMMAND).loads == 0
    assert project["de/a.md"] == "- Someen wordsen\n\n- Moreen wordsen\n\n```\nnew\n```\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_checkout_with_crlf_or_another_editor_is_no_edit(page, encoding):
    for name, content in page.files().items():
        page[name] = (
            content.decode()
            .replace("\n", "\r\n")
            .encode("utf-8-sig" if "lock" in name else encoding)
        )
    page["de/.sut-lock"] = page["de/.sut-lock"].replace("\r", " \r")
    files = page.files()
    assert (page.run(COMMAND).sent, page.files()) == ([], files)
    page["en/a.md"] = PAGE.replace("Close the gate.", "Lock the gate.\n\nWipe your feet.")
    assert "edit" not in page.run(COMMAND).said
    assert "Locken the gateen.\r\n\r\nWipeen youren feeten.\r\n\r\n- " in page["de/a.md"]
    assert page["de/a.md"].startswith("\ufeff") == (encoding == "utf-8-sig")


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (b"---\ntitle: [\n---\nText\n", "not valid YAML"),
        (b"<<<<<<< HEAD\nEins\n=======\nZwei\n>>>>>>> other\n", "merge conflict"),
        ("Schöne Grüße".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_an_output_that_cannot_be_read_is_left_alone_and_listed(page, damaged, cause):
    page["de/a.md"], page["en/b.md"] = damaged, "Good morning.\n"
    page.edit("en/a.md", "roses", "tulips")
    outcome = page.run(COMMAND)
    assert (outcome.status, outcome.sent, cause in outcome.said) == (0, ["Good morning."], True)
    assert page.files()["de/a.md"] == damaged
    assert page.run(f"{COMMAND} --check").status == 1


def test_an_edited_cue_gets_new_times_and_numbers_with_no_review(project):
    cue = "{}\n00:00:{:02},000 --> 00:00:{:02},500\n{}\n\n".format
    project["en/a.srt"] = cue(1, 1, 1, "Good morning.") + cue(2, 5, 5, "Come with me.")
    project.run(COMMAND)
    project.edit("de/a.srt", "Comeen withen me.", "Komm mit.")
    texts = ("Wake up.", "Good morning.", "Come with me.")
    project["en/a.srt"] = "".join(cue(n, 10 * n, 10 * n, t) for n, t in enumerate(texts, 1))
    outcome = project.run(f"{COMMAND} --strict")
    assert (outcome.status, outcome.sent) == (0, ["Wake up."])
    events = [(event.start, event.text) for event in pysubs2.load("de/a.srt")]
    assert events == [(10_000, "Wakeen up."), (20_000, "Gooden morningen."), (30_000, "Komm mit.")]


def test_a_word_file_is_updated_until_a_person_saves_it_and_is_then_kept_whole(project):
    def write(*texts):
        project["en/a.docx"] = saved(*map(word_run, texts))

    write("Close the gate.", "Feed the fish.")
    project.run(COMMAND)
    write("Close the gate.", "Rake the path.", "Feed the ducks.")
    assert project.run(COMMAND).sent == ["Rake the path.", "Feed the ducks."]
    document, edited = docx.Document("de/a.docx"), io.BytesIO()
    texts = [paragraph.text for paragraph in document.paragraphs]
    assert texts == ["Closeen the gateen.", "Rakeen the pathen.", "Feeden the ducksen."]
    files = project.files()
    assert (project.run(COMMAND).loads, project.files()) == (0, files)
    document.paragraphs[0].text = "Tor zu!"
    document.save(edited)
    project["de/a.docx"] = edited.getvalue()
    assert project.run(f"{COMMAND} --strict").status == 0
    write("Close the gate.")
    assert "de/a.docx: to review: its source has changed" in project.run(COMMAND).said
    project.run(f"{COMMAND} --accept")
    assert project.run(f"{COMMAND} --check").status == 0
    assert project.files()["de/a.docx"] == edited.getvalue()


def test_plain_text_keeps_its_code_and_a_warning_names_the_line(project):
    project["en/a.txt"] = "Good morning.\n```\nsome code\n```\nWithout a doubt.\n"
    assert "en/a.txt: line 5, into de: unsure" in project.run(COMMAND).said
    assert project["de/a.txt"] == "Gooden morningen.\n```\nsome code\n```\nWithouten a doubten.\n"


def test_swapped_cues_with_the_same_words_are_told_apart_by_their_times(project):
    first, second = (f"{n}\n00:0{n}:00,000 --> 00:0{n}:02,000\nYes.\n" for n in (1, 2))
    project["en.srt"], command = f"{first}\n{second}", "en.srt --out de.srt --target de"
    project.run(command)
    project["de.srt"] = f"{second}\n{first}"
    project["en.srt"] = f"{first}\n{second.replace('Yes', 'No')}"
    project.run(command)
    assert project["de.srt"] == f"{second.replace('Yes', 'No')}\n{first}"
