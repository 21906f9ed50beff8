"""`sut translate --out` never loses a source, or the translations that a catalogue already has."""

import json
import os
import stat
import subprocess

import pytest

from sut_runtime.files import replace_file
from tests.server.running import TRANSLATE
from tests.tools import tool

TIRED, STATION = "I am tired.", "Where is the station?"
POT = f'msgid "{TIRED}"\nmsgstr ""\n\n#: app.c:7\nmsgid "{STATION}"\nmsgstr ""\n'
HEADER = 'msgid ""\nmsgstr ""\n"Language: de\\n"\n"Content-Type: text/plain; charset=UTF-8\\n"\n\n'
REVIEWED = f'# Checked by Ann.\nmsgid "{TIRED}"\nmsgstr "Ich bin erschöpft."\n'
REMOVED = '\nmsgid "Gone."\nmsgstr "Fort."\n'


def xliff(*units, version="1.2"):
    """Each unit is an id, a source and perhaps a target."""
    texts = [
        (name, f"<source>{source}</source>" + "".join(f"<target>{t}</target>" for t in target))
        for name, source, *target in units
    ]
    if version == "1.2":
        body = "".join(f'\n  <trans-unit id="{name}">{text}</trans-unit>' for name, text in texts)
        return f'<xliff version="1.2"><file original="a"><body>{body}\n</body></file></xliff>'
    body = "".join(f'\n  <unit id="{n}"><segment>{text}</segment></unit>' for n, text in texts)
    return f'<xliff version="2.0" srcLang="en"><file id="a">{body}\n</file></xliff>'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("t.po", ("--format", "text")),
        ("t.po", ("--raw",)),
        ("t.po", ("--format", "text", "--force")),
        ("t.pot", ()),
        ("t.md", ("--force",)),
        ("t.json", ()),
    ],
)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_output_never_replaces_its_source(run, write, name, flags, link):
    source, out = write(name, POT), f"other-{name}" if link else name
    if link:
        link(source, out)
    status, _, errors = run("translate", source, *flags, "--out", out)
    assert (status, "whose text would be lost" in errors, source.read_text()) == (1, True, POT)


@pytest.mark.parametrize("file_format", ["markdown", "text"])
@pytest.mark.parametrize("piped", [False, True])
def test_an_output_never_replaces_the_file_on_standard_input(
    run, write, monkeypatch, file_format, piped
):
    source = write("b.md", f"{TIRED}\n")
    reader, writer = os.pipe()
    os.write(writer, source.read_bytes())
    os.close(writer)
    with os.fdopen(reader) as pipe, source.open() as file:
        monkeypatch.setattr("sys.stdin", pipe if piped else file)
        status, _, errors = run("translate", "--format", file_format, "--out", source)
    assert (status, source.read_text()) == (1, f"{TIRED}\n")
    assert ("the very text" if piped else "the source itself") in errors


def test_standard_output_is_never_the_source_and_a_file_behind_it_is_not_replaced(write):
    source, log = write("a.txt", f"{TIRED}\n"), write("log.txt", "Earlier.\n")
    for file, flags, status in ((source, [], 1), (log, ["--out", "/dev/stdout"], 0)):
        with file.open("a") as appended:
            assert subprocess.call([*TRANSLATE, source, *flags], stdout=appended) == status
    assert (source.read_text(), log.read_text()) == (f"{TIRED}\n", "Earlier.\nIch bin müde.\n")


def test_a_catalogue_is_filled_in_place_and_keeps_its_mode(run, write):
    catalogue = write("de.po", f'{HEADER}{REVIEWED}\nmsgid "{STATION}"\nmsgstr ""\n')
    catalogue.chmod(0o600)
    assert run("translate", catalogue, "--out", catalogue)[0] == 0
    assert REVIEWED in catalogue.read_text()
    assert "Wo ist der Bahnhof?" in catalogue.read_text()
    assert stat.S_IMODE(catalogue.stat().st_mode) == 0o600


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode(write, mode):
    (file := write("a", "old")).chmod(mode)
    replace_file(file, b"new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)


@pytest.mark.parametrize(
    ("suffix", "source", "existing"),
    [
        ("po", POT, HEADER + REVIEWED + REMOVED),
        (
            "json",
            json.dumps({"a": TIRED, "b": {"c": STATION}}),
            json.dumps({"a": "Ich bin erschöpft.", "z": "Fort."}, ensure_ascii=False),
        ),
        *(
            (
                "xlf",
                xliff(("a", TIRED), ("b", STATION), version=version),
                xliff(("a", TIRED, "Ich bin erschöpft."), ("z", "Gone.", "Fort."), version=version),
            )
            for version in ("1.2", "2.0")
        ),
    ],
)
def test_an_existing_catalogue_keeps_its_translations_and_gains_the_missing_ones(
    run, write, suffix, source, existing
):
    arguments = ["translate", write(f"en.{suffix}", source), "--out", f"de.{suffix}"]
    out = write(f"de.{suffix}", existing)
    assert run(*arguments)[0] == 0
    merged = out.read_text()
    assert [merged.count(text) for text in ("erschöpft", "Fort.", "Bahnhof", "müde")] == [
        1,
        1,
        1,
        0,
    ]
    assert (run(*arguments)[0], out.read_text()) == (0, merged)
    assert run(*arguments, "--force")[0] == 0
    assert [text in out.read_text() for text in ("erschöpft", "müde")] == [False, True]


@pytest.mark.parametrize(
    ("suffix", "source", "existing", "flags", "cause"),
    [
        ("po", POT, REVIEWED + "msgstr", (), "line 4"),
        ("po", POT, REVIEWED, ("--raw",), "plain text cannot be merged"),
        ("po", POT, HEADER.replace("de", "fr") + REVIEWED, ("--target", "de"), "language 'fr'"),
        (
            "po",
            HEADER + REMOVED,
            HEADER.replace("de", "fr") + REVIEWED,
            ("--source", "en"),
            "'fr', not",
        ),
        ("arb", '{"a": "Go."}', '{"@@locale": "fr"}', ("--target", "de"), "language 'fr'"),
        ("json", '{"a": {"b": "Go."}}', '{"a": "Geh."}', (), "'a' is another kind"),
        ("json", '{"a": ["Go.", "Stop."]}', '{"a": ["Halt."]}', (), "list 'a' has 1 items"),
        ("json", '{"a": "Go."}', '{"a": "Geh."', (), "not valid JSON"),
        (
            "xlf",
            xliff(("a", "Go.")),
            xliff(("a", "Go.", "Geh."), version="2.0"),
            (),
            "it is XLIFF 2",
        ),
    ],
)
def test_a_catalogue_that_cannot_be_merged_is_left_as_it_is(
    run, write, suffix, source, existing, flags, cause
):
    source, out = write(f"a.{suffix}", source), write(f"b.{suffix}", existing)
    status, _, errors = run("translate", source, "--out", out, *flags)
    assert (status, out.read_text()) == (1, existing)
    assert cause in errors
    assert "--force" in errors


def test_a_translation_whose_source_has_changed_is_kept_and_named(run, write):
    source = write("en.xlf", xliff(("a", STATION), ("b", TIRED)))
    out = write("de.xlf", xliff(("a", "Go.", "Geh."), ("b", "Stop.")))
    status, _, errors = run("translate", source, "--out", out)
    assert (status, "'a': to review" in errors) == (0, True)
    assert [text in out.read_text() for text in ("Geh.", "müde", "Stop.")] == [True, True, False]


def test_an_obsolete_entry_gets_its_translation_back_and_the_result_compiles(run, write):
    obsolete = (
        f'#~ msgid "{TIRED}"\n#~ msgstr "Ich bin erschöpft."\n\n#~ msgid "A"\n#~ msgstr "B"\n'
    )
    out = write("de.po", (HEADER + obsolete).replace("\n", "\r\n"))
    assert run("translate", write("app.pot", POT), "--out", out)[0] == 0
    merged = out.read_bytes().decode()
    assert '\nmsgstr "Ich bin erschöpft."' in merged
    assert '#~ msgid "A"' in merged
    assert "#: app.c:7" in merged
    assert merged.count("\n") == merged.count("\r\n")
    subprocess.run([*tool("msgfmt"), "-o", os.devnull, out], check=True)
