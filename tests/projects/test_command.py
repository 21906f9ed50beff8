"""Folders, targets and flags, and what may happen to a project between runs and during them."""

import shutil
import subprocess
import threading
from pathlib import Path
from unittest import mock

import pytest

from sut_runtime.errors import SutError
from sut_runtime.files import replace_file
from sut_runtime.projects import memory
from sut_runtime.projects.folders import alone_in, remove_leftovers
from tests.tools import tool

COMMAND = "en --out de --target de"


@pytest.fixture
def docs(project):
    project["en/a.md"] = "Close the gate.\n\nFeed the fish.\n\nRake the path.\n"
    project["en/sub/b.json"] = (
        '{"a": "Close the gate.", "b": "Good morning.", "c": "Good morning."}'
    )
    project.run(COMMAND)
    return project


def test_a_folder_is_mirrored_for_each_target_and_what_is_left_out_is_listed(project):
    for name in ("a.md", "sub/b.md", "drafts/c.md", ".git/d.md", "logo.png"):
        project[f"docs/{name}"] = "Close the gate.\n"
    project["docs/app.pot"], project["docs/bad.json"] = 'msgid "Open"\nmsgstr ""\n', "{"
    Path("docs/loop").symlink_to(".")
    command = "docs --out docs/{target} --skip drafts --target"
    outcome = project.run(f"{command} de,fr")
    assert (outcome.status, sorted(outcome.sent)) == (0, ["Close the gate."] * 2 + ["Open"] * 2)
    for listed in ("docs/bad.json: line 1: not valid JSON", "docs/loop: left out", "docs/logo.png"):
        assert listed in outcome.said
    files = project.files()
    for target in ("de", "fr"):
        names = {n.removeprefix(f"docs/{target}/") for n in files if f"/{target}/" in n}
        assert names == {".sut-lock", "a.md", "app.po", "sub/b.md"}
    assert (project.run(f"{command} de").loads, project.files()) == (0, files)
    assert project.run(f"{command} de --strict").status == 1


def test_a_translation_beside_its_source_is_not_taken_for_a_source(project):
    project["docs/a.md"] = "Close the gate.\n"
    project.run("docs/a.md --out docs/a.{target}.md --target de,fr")
    project.run("docs --out it --target it")
    assert sorted(path.name for path in Path("it").iterdir()) == [".sut-lock", "a.md"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("en", "need --out"),
        ("en --out de --target de,fr", "needs {target}"),
        ("en --out {target}", "give --target"),
        ("en --out {lang} --target de", "is written {target}"),
        ("en --out {target} --target de,../x", "not a language's code"),
        ("en --out {target} --target de,", "empty language"),
        ("en --out de/a.md", "must be a folder"),
        ("en de --out fr", "en/a.md and de/a.md would both be written to"),
        ("en/a.md --out {target}.po --target de", "markdown is not converted"),
        ("en/a.md --check", "give --out"),
        ("en --out de --check --force", "does not go with"),
        ("en --out de --server http://localhost:1 --threads 1", "does not go with"),
        ("en --out de --server localhost", "not an address"),
        ("en --out de --raw", "one file"),
        ("en --out de --skip '*'", "no file to translate"),
        ("en --out en --strict", "en/a.md: left out: it is a source"),
        ("en --out de --target fr --strict", "is for the language 'de', not 'fr'"),
        ("en/a.md --out de/a.md --raw", "a lock file keeps track of it"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(docs, line, complaint):
    files, outcome = docs.files(), docs.run(line)
    assert (outcome.status, docs.files()) == (1, files)
    assert complaint in outcome.said


def test_an_output_that_is_a_link_is_written_through_unless_it_leads_to_a_source(docs):
    docs["en/c.md"], docs["en/d.md"] = "Good night.\n", "Good night.\n"
    Path("de/c.md").symlink_to("../en/c.md")
    Path("de/d.md").symlink_to("e.md")
    assert "de/c.md: left out: it is a source" in docs.run(f"{COMMAND} --force").said
    assert (docs["en/c.md"], docs["de/e.md"]) == ("Good night.\n", "Gooden nighten.\n")


def test_a_check_lists_what_is_due_and_neither_writes_nor_loads(docs):
    assert docs.run(f"{COMMAND} --check")[::3] == (0, 0)
    docs.edit("en/a.md", "fish", "ducks")
    Path("de/sub/b.json").unlink()
    files, outcome = docs.files(), docs.run(f"{COMMAND} --check")
    assert (outcome.status, outcome.loads, docs.files()) == (1, 0, files)
    assert outcome.said == "de/a.md: out of date: line 3 of the source\nde/sub/b.json: missing\n"
    docs.run(COMMAND)
    assert docs.run(f"{COMMAND} --check").status == 0


def test_other_settings_wait_for_refresh_which_keeps_edits_and_force_does_not(docs):
    docs.edit("de/a.md", "Closeen", "Schließt")
    docs.rewrite = str.upper
    outcome = docs.run(f"{COMMAND} --model other")
    assert (outcome.sent, "2 files were translated with another model" in outcome.said) == (
        [],
        True,
    )
    docs.run(f"{COMMAND} --model other --refresh")
    assert docs["de/a.md"] == "Schließt the gateen.\n\nFEED THE FISH.\n\nRAKE THE PATH.\n"
    assert "another model" not in docs.run(f"{COMMAND} --model other").said
    docs.run(f"{COMMAND} --force")
    assert docs["de/a.md"].startswith("CLOSE")


def test_force_keeps_the_language_that_the_lock_knows(project):
    project["en.json"] = '{"a": "Open"}'
    project.run("en.json --out fr.json --target fr")
    assert project.run("en.json --out fr.json --force").sent == ["Open"]
    assert '"target": "fr"' in project[".sut-lock"]


def test_a_lone_document_replaces_an_unknown_file_and_follows_its_options(project):
    project["a.md"], project["b.md"] = "Close the gate.\n", "Something else.\n"
    for flags, count in (("", 1), ("", 0), ("--beam-size 2", 1), ("--beam-size 2 --target fr", 1)):
        assert len(project.run(f"a.md --out b.md {flags}").sent) == count
    project["b.md"] = "Fermez la porte.\n"
    assert "is for the language 'fr'" in project.run("a.md --out b.md --target de").said


def test_a_changed_term_has_only_the_texts_that_hold_it_translated_again(docs):
    docs["terms.csv"] = "en,de\nfish,Fisch\n^Good morning.$,Moin\n"
    command = f"{COMMAND} --glossary terms.csv"
    assert docs.run(command).sent == ["Feed the fish.", "Good morning."]
    docs.edit("terms.csv", "Fisch", "Karpfen")
    assert (docs.run(command).sent, docs.run(command).sent) == (["Feed the fish."], [])


def test_a_file_or_a_unit_in_another_language_is_left_unless_the_source_is_stated(docs):
    french = "Nous avons passé toute la journée au bord de la mer.\n"
    docs["en/c.md"], docs["en/a.md"] = french, f"{docs['en/a.md']}\n{french}"
    outcome = docs.run(COMMAND)
    assert (outcome.sent, docs["de/a.md"].endswith(french)) == ([], True)
    assert "en/c.md: the text is in French" in outcome.said
    assert docs.run(f"{COMMAND} --source auto").sent == [french.strip()]
    assert '"source": "fr"' in docs["de/.sut-lock"]


def test_with_no_lock_a_document_is_left_alone_until_it_is_accepted(docs):
    Path("de/.sut-lock").unlink()
    docs.edit("en/a.md", "fish", "ducks")
    text, outcome = docs["de/a.md"], docs.run(COMMAND)
    assert (outcome.sent, "de/a.md: no lock file says" in outcome.said) == ([], True)
    docs.run(f"{COMMAND} --accept")
    docs["en/a.md"] += "\nGood night.\n"
    assert docs.run(f"{COMMAND} --strict").status == 0
    assert docs["de/a.md"] == f"{text}\nGooden nighten.\n"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("sut-lock 1", "sut-lock 2", "has format 2, and this release reads up to 1; upgrade"),
        ("sut-lock 1", "", "is damaged"),
        ("\ntext ", "\ntext text ", "is not a record"),
        ('"a.md"', '"../en/a.md"', "does not describe an output in its folder"),
        ('"de"', "7", "does not describe"),
    ],
)
def test_a_lock_that_cannot_be_read_stops_the_run(docs, old, new, complaint):
    docs.edit("de/.sut-lock", old, new)
    docs.edit("en/a.md", "fish", "ducks")
    files, outcome = docs.files(), docs.run(f"{COMMAND} --force")
    assert (outcome.status, complaint in outcome.said, docs.files()) == (1, True, files)


def test_git_merges_changes_to_neighbours_and_a_run_resolves_a_conflict(docs):
    def merge(ours, theirs):
        base = docs.files()
        for side, change in (("theirs", theirs), ("ours", ours)):
            for name, content in base.items():
                docs[name] = content
            docs.edit("en/a.md", *change)
            docs.run(COMMAND)
            shutil.copytree("de", f"{side}/de", dirs_exist_ok=True)
            shutil.copytree("en", f"{side}/en", dirs_exist_ok=True)
        conflicts = 0
        for name in ("en/a.md", "de/a.md", "de/.sut-lock"):
            docs["base"], flags = base[name], [] if "lock" in name else ["--union"]
            files = name, "base", f"theirs/{name}"
            conflicts += subprocess.call([*tool("git"), "merge-file", *flags, *files])
        for side in ("ours", "theirs"):
            shutil.rmtree(side)
        return conflicts

    assert merge(("gate", "door"), ("fish", "ducks")) == 0
    assert docs.run(f"{COMMAND} --check").status == 0
    assert merge(("Rake", "# Apples\n\nRake"), ("Rake", "# Pears\n\nRake")) == 1
    assert "de/.sut-lock: it has a merge conflict" in docs.run(f"{COMMAND} --check").said
    outcome = docs.run(f"{COMMAND} --strict")
    assert (outcome.status, outcome.sent, "edit" in outcome.said) == (0, [], False)
    assert docs.run(f"{COMMAND} --check").status == 0


@pytest.mark.parametrize("folders", [["en"], ["en", "de"]])
def test_a_renamed_source_keeps_its_translation(docs, folders):
    docs.edit("de/a.md", "Closeen", "Schließt")
    for folder in folders:
        Path(folder, "a.md").rename(Path(folder, "sub/c.md"))
    docs.edit("en/sub/c.md", "fish", "ducks")
    assert docs.run(f"{COMMAND} --strict")[::2] == (0, ["Feed the ducks."])
    assert docs["de/sub/c.md"].startswith("Schließt")
    assert not Path("de/a.md").exists()
    assert "a.md" not in docs["de/.sut-lock"]


@pytest.mark.parametrize("accepts", [False, True])
def test_the_output_of_a_removed_source_is_listed_until_it_is_deleted_or_accepted(docs, accepts):
    Path("en/a.md").unlink()
    assert "de/a.md: its source is gone" in docs.run(COMMAND).said
    assert docs.run(f"{COMMAND} --check").status == 1
    if not accepts:
        Path("de/a.md").unlink()
    assert docs.run(f"{COMMAND} --strict {'--accept' * accepts}").status == 0
    assert (Path("de/a.md").exists(), "a.md" in docs["de/.sut-lock"]) == (accepts, False)


def test_a_run_that_fails_midway_keeps_its_files_and_its_other_translations(project, monkeypatch):
    def fail_at_the_third():
        if len(project.sent) == 2:
            raise SutError("the server is down")

    monkeypatch.setattr(memory, "_BATCH_UNITS", 1)
    project["en/a.md"], project["en/b.md"] = "Apple\n", "Bread\n\nCream\n"
    project.before_batch = fail_at_the_third
    assert "run the same command to go on" in project.run(COMMAND).said
    assert (project["de/a.md"], Path("de/b.md").exists()) == ("Appleen\n", False)
    project["de/.sut-progress"] += '\n["cut sho'
    assert project.run(COMMAND).sent == ["Cream"]
    assert project["de/b.md"] == "Breaden\n\nCreamen\n"
    assert not Path("de/.sut-progress").exists()


def test_an_output_that_is_edited_during_the_run_is_left_as_it_is(docs):
    docs.edit("en/a.md", "fish", "ducks")
    docs.before_batch = lambda: docs.__setitem__("de/a.md", "Von Hand.\n")
    lock = docs["de/.sut-lock"]
    assert "edited meanwhile" in docs.run(COMMAND).said
    assert (docs["de/a.md"], docs["de/.sut-lock"]) == ("Von Hand.\n", lock)


def test_a_file_that_cannot_be_written_fails_the_run_after_the_others_are_done(docs):
    docs["en/c/d.md"], docs["en/e.md"], docs["de/c"] = "Apple\n", "Bread\n", "not a folder"
    outcome = docs.run(COMMAND)
    assert (outcome.status, "de/c: " in outcome.said, docs["de/e.md"]) == (1, True, "Breaden\n")
    assert "d.md" not in docs["de/.sut-lock"]


def test_a_folder_of_po_files_is_filled_in_place_each_in_its_own_language(project):
    entry = '\nmsgid "Open"\nmsgstr ""\n'
    project["locale/app.pot"] = entry
    for language in ("de", "fr"):
        project[f"locale/{language}/a.po"] = f'msgid ""\nmsgstr "Language: {language}\\n"\n{entry}'
    command = "locale --out locale --skip '*.pot' --strict"
    assert project.run(command)[::2] == (0, ["Open", "Open"])
    project["locale/fr/a.po"] += entry.replace("Open", "Close")
    assert project.run(command)[::2] == (0, ["Close"])
    assert '"target": "fr"' in project["locale/.sut-lock"]


def test_of_androids_resources_only_the_strings_are_taken(project):
    project["res/values/strings.xml"] = '<resources><string name="a">Open</string></resources>'
    project["res/values/colors.xml"] = '<resources><color name="a">#fff</color></resources>'
    assert project.run("res/values --out res/values-{target} --target de --strict").status == 0
    assert sorted(p.name for p in Path("res/values-de").iterdir()) == [".sut-lock", "strings.xml"]


def test_a_run_that_leaves_out_every_file_fails(project):
    project["en.json"] = '{"a": "Open",, }'
    outcome = project.run("en.json --out {target}.json --target de,fr")
    assert (outcome.status, "en.json: line 1: not valid JSON" in outcome.said) == (1, True)


@pytest.mark.parametrize("name", ["a.md", "c.txt", "d.html"])
def test_a_source_with_a_merge_conflict_is_left_out(docs, name):
    docs[f"en/{name}"] = "<<<<<<< HEAD\na=Apple\n=======\na=Bread\n>>>>>>> other\n"
    files, outcome = docs.files(), docs.run(COMMAND)
    assert f"en/{name}: line 1: it has a merge conflict" in outcome.said
    assert (outcome.sent, docs.files()) == ([], files)


def test_a_merge_conflict_in_code_is_copied_and_goes_when_the_sources_does(docs):
    conflict = "\n```\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n```\n"
    docs.edit("de/a.md", "Closeen", "Schließt")
    source, output = docs["en/a.md"], docs["de/a.md"]
    for code in (conflict, ""):
        docs["en/a.md"] = source + code
        assert (docs.run(f"{COMMAND} --strict").status, docs["de/a.md"]) == (0, output + code)


def test_the_translations_for_a_file_that_was_left_out_are_not_made_twice(docs):
    docs.edit("en/a.md", "fish", "ducks")
    docs["en/c.md"] = "Apple\n"
    docs.before_batch = lambda: docs.edit("de/a.md", "Rakeen", "Harkt")
    assert "edited meanwhile" in docs.run(COMMAND).said
    assert "Apple" not in docs["de/.sut-progress"]
    docs.before_batch = lambda: None
    assert (docs.run(COMMAND).sent, "ducksen" in docs["de/a.md"]) == ([], True)
    assert not Path("de/.sut-progress").exists()


def test_what_a_killed_write_has_left_is_deleted_by_the_next_run_but_not_by_a_check(docs):
    docs["de/.sut-mine.partial"] = "kept"
    files = docs.files()
    for name in ("de/.sut-lock", "de/sub/b.json"):
        with mock.patch.object(Path, "replace"), mock.patch.object(Path, "unlink"):
            replace_file(Path(name), b"half")
    assert (docs.run(f"{COMMAND} --check").status, len(docs.files())) == (0, len(files) + 2)
    assert (docs.run(f"{COMMAND} --strict").status, docs.files()) == (0, files)


def test_a_file_that_another_run_is_writing_is_no_leftover(docs):
    staged = Path("de/.sut-0123456789ab.partial")
    sweep = threading.Thread(target=remove_leftovers, args=[staged.parent])
    with alone_in(staged.parent):
        staged.touch()
        sweep.start()
        sweep.join(0.05)
        assert staged.exists()
    sweep.join()
    assert not staged.exists()
