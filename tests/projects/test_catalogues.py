"""Updating files whose texts have keys."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.projects.project import translation
from tests.tools import tool

JSON = "en.json --out de.json --target de"
PO = "app.pot --out de.po --target de"


def pot(*texts):
    return "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in texts)


def test_a_second_run_adds_changes_and_drops_and_keeps_every_edit(project):
    project["en.json"] = (
        '{"a": "Apple", "b": "Bread", "c": "Cream", "d": "Dates", "e": "Eggs", "n": 1}'
    )
    project.run(JSON)
    project.edit("de.json", "Creamen", "Sahne")
    project.edit("de.json", "Eggsen", "Eier")
    project["en.json"] = (
        '{"a": "Apple", "f": "Figs", "b": "Brown bread", "c": "Sour cream", "n": 2}'
    )
    check = project.run(f"{JSON} --check").said
    for line in ("missing: 'f'", "out of date: 'b', 'n'", "no longer in the source: 'd'"):
        assert f"de.json: {line}\n" in check
    outcome = project.run(JSON)
    assert outcome.sent == ["Figs", "Brown bread"]
    assert "'c': to review: the source of this edit has changed" in outcome.said
    assert "'e': to review: the source of this edit is gone" in outcome.said
    wanted = {
        "a": "Appleen",
        "f": "Figsen",
        "b": "Brownen breaden",
        "c": "Sahne",
        "e": "Eier",
        "n": 2,
    }
    assert project["de.json"] == json.dumps(wanted)


@pytest.mark.parametrize(
    ("suffix", "source", "existing", "expected"),
    [
        ("json", '{"a":"x","b":"y"}', '{"b": null, "a": ""}', '{"b": "Y", "a": "X"}'),
        ("json", '{"a":{"b":["x"]},"n":1}', '{"a": {}, "n": 2.50}', '{"a":{"b":["X"]}, "n": 2.50}'),
        ("json", '["x", "y"]', '["", "B"]', '["X", "B"]'),
        ("json", '{\n  "a": "x"\n}\n', "{}\n", '{\n  "a": "X"\n}\n'),
        (
            "json",
            '[{"id":"a","t":"x"},{"id":"b","t":"y"}]',
            '[{"id":"b","t":"B"}]',
            '[{"id":"a","t":"X"},{"id":"b","t":"B"}]',
        ),
        (
            "json",
            '{"a": "x", "b": "y", "c": "z"}',
            '{\r\n\t"a": "A" // Ann\r\n}',
            '{\r\n\t"a": "A", // Ann\r\n\t"b": "Y",\r\n\t"c": "Z"\r\n}',
        ),
        (
            "yml",
            "en:\n  a:\n    b: x\n  c: k\n",
            "# Ann\n---\nde:\n    c: C  # good\n",
            "# Ann\n---\nde:\n    a:\n      b: X\n    c: C  # good\n",
        ),
        ("yml", "g:\n  a: x\n  b: k\n", "g:\n# Ann\n  b: B\n", "g:\n  a: X\n  # Ann\n  b: B\n"),
        ("yml", "a: x\nb: k\n", "---\nb: B\n", "---\na: X\nb: B\n"),
        (
            "properties",
            "# Top\n\na=x\n# On c\nc=z\n",
            "# Top\n\nb=B",
            "# Top\n\na=X\n# On c\nc=Z\nb=B",
        ),
        ("properties", "a=x\n", "# Ann\n", "# Ann\na=X\n"),
        (
            "strings",
            '/* On a */\n"a" = "x";\n\n"b" = "y";\n',
            '/* Ann\n\n 2020 */\n\n"b" = "B";\n',
            '/* Ann\n\n 2020 */\n\n/* On a */\n"a" = "X";\n\n"b" = "B";\n',
        ),
    ],
)
def test_with_no_lock_a_catalogue_keeps_its_translations_and_its_layout(
    project, suffix, source, existing, expected
):
    project.rewrite = str.upper
    project[f"en.{suffix}"], project[f"de.{suffix}"] = source, existing
    outcome = project.run(f"en.{suffix} --out de.{suffix} --target de")
    assert project[f"de.{suffix}"] == expected, outcome.said


def test_an_empty_group_that_a_person_adds_stays(project):
    project["en.json"], project["de.json"] = '{"a": "Open"}', '{"a": "Auf", "later": {}}'
    for _ in range(2):
        project.run(JSON)
        assert project["de.json"] == '{"a": "Auf", "later": {}}'


def test_sorting_and_indenting_a_catalogue_is_no_edit(project):
    project["en.json"] = '{"b": "Bread", "a": "Café"}'
    project.run(JSON)
    project["de.json"] = json.dumps(json.loads(project["de.json"]), indent=4, sort_keys=True)
    project["en.json"] = '{"b": "Bread", "a": "Coffee"}'
    assert project.run(f"{JSON} --strict").status == 0
    assert project["de.json"] == '{\n    "a": "Coffeeen",\n    "b": "Breaden"\n}'


def test_an_edit_moves_with_its_item_in_a_list(project):
    project["en.json"] = '["Apple", "Bread", "Cream"]'
    project.run(JSON)
    project.edit("de.json", "Breaden", "Brot")
    project["en.json"] = '["Figs", "Cream", "Apple", "Bread"]'
    assert project.run(f"{JSON} --strict")[::2] == (0, ["Figs"])
    assert json.loads(project["de.json"]) == ["Figsen", "Creamen", "Appleen", "Brot"]


def test_a_plural_form_that_only_the_target_has_is_updated_and_keeps_an_edit(project):
    project["en.json"] = '{"n_one": "{count} file", "n_other": "{count} files"}'
    project.run("en.json --out ru.json --target ru")
    project.edit("ru.json", '"n_few": "{count} filesen"', '"n_few": "{count} файла"')
    project.edit("en.json", "{count} files", "{count} documents")
    assert "'n_few': to review" in project.run("en.json --out ru.json").said
    forms = json.loads(project["ru.json"])
    assert (forms["n_few"], forms["n_many"]) == ("{count} файла", "{count} documentsen")


def test_the_sources_comments_are_updated_and_a_persons_keep_their_entry(project):
    command = "en.strings --out de.strings --target de"
    project["en.strings"] = '/* Old */\n"a" = "A";\n/* On b */\n"b" = "B";\n"c" = "C";\n'
    project.run(command)
    project.edit("de.strings", '"C";', '"C"; // Ann')
    project["en.strings"] = '/* New */\n"a" = "A";\n'
    assert "'c': to review" in project.run(command).said
    assert project["de.strings"] == '/* New */\n"a" = "A";\n"c" = "C"; // Ann\n'


def test_excluded_keys_are_copied_until_they_are_no_longer_excluded(project):
    project["en.yml"] = "en:\n  home:\n    icon: house\n    text: Home\n  urls:\n    - docs\n"
    command = "en.yml --out de.yml --target de --strict --exclude '*.icon'"
    assert project.run(f"{command} --exclude urls").sent == ["Home"]
    assert project["de.yml"] == project["en.yml"].replace("en:", "de:").replace("Home", "Homeen")
    outcome = project.run(f"{command} --exclude uris")
    assert (outcome.status, outcome.sent) == (1, ["docs"])
    assert "--exclude 'uris' matches no key" in outcome.said


@pytest.mark.parametrize(("has_lock", "flags"), [(True, []), (False, ["--previous"])])
@pytest.mark.parametrize("source", ["app.pot", "de.po"])
def test_after_msgmerge_a_changed_entry_is_translated_again(project, source, has_lock, flags):
    project["app.pot"] = pot("The shop opens on Monday.", "Good morning.")
    project.run(PO)
    project.edit("de.po", "The shopen opensen on Mondayen.", "Wir öffnen am Montag.")
    project.edit("de.po", '#, fuzzy\nmsgid "The', 'msgid "The')
    project.edit("app.pot", "Monday", "Friday")
    subprocess.run([*tool("msgmerge"), "-q", "-U", *flags, "de.po", "app.pot"], check=True)
    if not has_lock:
        Path(".sut-lock").unlink()
    command = f"{source} --out de.po --strict"
    assert project.run(command)[::2] == (0, ["The shop opens on Friday."])
    assert (
        "# Earlier translation: Wir öffnen am Montag.\n#, fuzzy\n"
        'msgid "The shop opens on Friday."\n'
        'msgstr "The shopen opensen on Fridayen."\n'
    ) in project["de.po"]
    files = project.files()
    assert (project.run(command).loads, project.files()) == (0, files)
    subprocess.run([*tool("msgfmt"), "-o", os.devnull, "de.po"], check=True)


def test_taking_the_fuzzy_flag_off_makes_a_translation_a_persons(project):
    project["app.pot"] = pot("Apple", "Bread")
    project.run(PO)
    project.edit("de.po", "#, fuzzy\n", "")
    assert project.run(f"{PO} --refresh").sent == ["Bread"]
    assert "Earlier" not in project["de.po"]


@pytest.mark.parametrize("source", ["en.xlf", "de.xlf"])
def test_an_xliff_unit_gets_its_new_source_whether_or_not_it_is_edited(project, source):
    units = "".join(
        f'<trans-unit id="{t[0]}"><source>{t}</source></trans-unit>' for t in ("Apple", "Bread")
    )
    project[source] = f'<xliff version="1.2"><file><body>{units}</body></file></xliff>'
    project.run(command := f"{source} --out de.xlf --target de")
    project.edit("de.xlf", "Appleen", "Apfel")
    project[source] = project[source].replace("</source>", " pudding</source>")
    outcome = project.run(command)
    assert (outcome.sent, "'A': to review" in outcome.said) == (["Bread pudding"], True)
    for text in ("<source>Apple pudding</source>", ">Apfel<", ">Breaden puddingen<"):
        assert text in project["de.xlf"]


def test_yamls_anchors_follow_the_source_when_it_adds_renames_and_moves_them(project):
    def source(a="", b="", c="", rest=""):
        return f"a:{a} # why\n  x: Open\nb:{b} Close\nc:{c} [Save]\n{rest}"

    project["en.yml"], command = source(), "en.yml --out de.yml --target de --strict"
    project.run(command)
    project.edit("de.yml", "Closeen", "Zu")
    for text in (
        source(" &p", " &q", " &r", "d:\n  <<: *p\ne: *q\nf: *r\n"),
        source(" &s", " &t", " &r", "d:\n  <<: *s\ne: *t\nf: *r\n"),
        source(" &s", " &r", "", "d:\n  <<: *s\nf: *r\n"),
    ):
        project["en.yml"] = text
        assert project.run(command)[::2] == (0, [])
        assert project["de.yml"] == translation(text.replace("Close", "Zu"))


def test_an_output_that_cannot_take_the_changes_loads_no_model(project):
    project["en.yml"], project["de.yml"] = (
        "a: &a Open\nb: Close\nc: *a\nd: Save\n",
        "b: Zu\na: Auf\n",
    )
    outcome = project.run("en.yml --out {target}.yml --source en --target de")
    assert "an anchor must come before its aliases" in outcome.said
    assert (outcome.loads, project["de.yml"]) == (0, "b: Zu\na: Auf\n")


def test_the_keys_that_a_tool_wrote_out_for_a_merge_are_listed_until_they_are_deleted(project):
    project["en.yml"], command = "a: &a\n  x: Open\nb:\n  <<: *a\n", "en.yml --out de.yml"
    project.run(command)
    project["de.yml"] = "a:\n  x: Openen\nb:\n  x: Openen\n"
    for _ in range(2):
        assert "'b.x': to review" in project.run(command).said
    project.edit("de.yml", "*a\n  x: Openen\n", "*a\n")
    assert project.run(f"{command} --strict").status == 0
