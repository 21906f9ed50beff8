"""Files through the routes and the command, with the bundled translator."""

import io
import json

import docx
import pytest

from sut_server.http import downloads
from sut_server.limits import Limits
from sut_server.service.admission import QueueFullError
from tests.formats.samples import PAGES
from tests.formats.word_files import run as word_run
from tests.formats.word_files import saved
from tests.server.command import on_a_terminal
from tests.server.running import TRANSLATE

CATALOGUE = b'{\r\n  "a": "I am tired.",\r\n  "b": "I have a dog."\r\n}'
TRANSLATED = '{\r\n  "a": "Ich bin müde.",\r\n  "b": "Ich habe einen Hund."\r\n}'.encode()


def post(server, content=CATALOGUE, name="ui.json", route="/v1/translate/file", files=(), **fields):
    return server.http.post(route, files={"file": (name, content), **dict(files)}, data=fields)


def test_the_reply_is_the_file_and_a_header_has_the_rest(server):
    before = server.metric("sut_macs_total")
    response = post(server, name="../ü; a\r\nb.json", preset="best", beam_size=2)
    assert (response.content, response.headers["content-type"]) == (TRANSLATED, "application/json")
    assert response.headers["content-disposition"].startswith('attachment; filename="___a_')
    assert ".de.json\"; filename*=UTF-8''%C3%BC%3B" in response.headers["content-disposition"]
    assert response.headers["content-disposition"].endswith("b.de.json")
    reply = json.loads(response.headers["x-sut-reply"])
    assert (reply["model"], reply["target"], reply["warnings"]) == ("en-de", "de", [])
    assert reply["usage"]["macs"] == server.metric("sut_macs_total") - before > 0


@pytest.mark.parametrize(
    "fields",
    [
        {"glossary": '{"dog": "Köter"}'},
        {"files": {"glossary": ("t.csv", "Our terms;\nsource;target\ndog;Köter\n".encode())}},
        {"files": {"glossary": ("t.tsv", "dog\tKöter\r\n".encode("utf-16"))}},
    ],
)
def test_a_glossary_is_json_or_a_file(server, fields):
    assert "Köter" in post(server, **fields).json()["b"]


def test_the_command_takes_a_glossary_saved_as_csv(run, tmp_path):
    (tmp_path / "ui.json").write_bytes(CATALOGUE)
    (tmp_path / "terms.csv").write_text("Our terms,\n,\nsource,target\ndog,Köter\n", "utf-8-sig")
    output = run("translate", tmp_path / "ui.json", "--glossary", tmp_path / "terms.csv")[1]
    assert "Köter" in json.loads(output)["b"]


@pytest.mark.parametrize(("saved", "read"), PAGES.values(), ids=PAGES)
def test_the_command_and_the_server_read_a_page_as_a_browser_does(
    run, server, tmp_path, saved, read
):
    (tmp_path / "a.html").write_bytes(content := saved + b"\r\n<p>I am tired.")
    expected = f"{read}\r\n<p>Ich bin müde."
    assert post(server, content, "a.html").content.decode() == expected
    assert run("translate", tmp_path / "a.html")[:2] == (0, expected)


def test_a_word_file_comes_back_as_one(server):
    response = post(server, saved(word_run("I am tired.")), "a.docx")
    assert docx.Document(io.BytesIO(response.content)).paragraphs[0].text == "Ich bin müde."


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"content": b'{\n"a"}'}, "line 2: not valid JSON"),
        ({"name": "a.pdf"}, "PDF"),
        ({"format": "toml"}, "format must be"),
        ({"stream": "true"}, "stream does not apply to a file"),
        ({"beam_size": "two"}, "beam_size must be an integer"),
        ({"bean_size": "2"}, "did you mean 'beam_size'"),
        ({"target": ["de", "fr"]}, "'target' twice"),
        ({"glossary": "{dog}"}, "glossary is not valid JSON"),
        ({"files": {"glossary": ("t.tsv", b"dog")}}, "glossary, line 1: no tab"),
        ({"files": {"glossary": ("t.csv", b"dog,K\xf6ter")}}, 'in Excel is "CSV UTF-8"'),
        ({"content": b'{"a": "caf\xe9"}'}, "the field encoding=cp1252"),
        ({"files": {"other": ("a.txt", b"Go")}}, "'other' cannot be a file"),
    ],
)
def test_a_mistake_is_named(server, fields, complaint):
    response = post(server, **fields)
    assert (response.status_code, complaint in response.json()["error"]["message"]) == (400, True)


def test_a_form_with_no_file_is_told_so(server):
    for body in ({"data": {"file": "Go"}}, {"json": {"file": "Go"}}):
        error = server.http.post("/v1/translate/file", **body).json()["error"]
        assert error["param"] == "file"


@pytest.mark.parametrize("source", ["en", "auto"])
def test_libretranslates_reply_is_an_address(server, source):
    assert ".json" in server.http.get("/frontend/settings").json()["supportedFilesFormat"]
    url = post(server, route="/translate_file", source=source, target="de").json()[
        "translatedFileUrl"
    ]
    assert url.startswith(f"{server.url}/download_file/")
    assert server.http.get(url).content == server.http.get(url).content == TRANSLATED
    missing = server.http.get(url.replace("download_file/", "download_file/0"))
    assert (missing.status_code, "no such file" in missing.json()["error"]) == (404, True)
    refused = post(server, name="a.pdf", route="/translate_file", source=source, target="de")
    assert (refused.status_code, "PDF" in refused.json()["error"]) == (400, True)


def test_a_waiting_file_is_dropped_only_once_it_is_fetched_or_old(monkeypatch):
    kept, file, capacity = downloads.Downloads(), bytes(1 << 20), 3 << 20
    first = kept.add("a", file, "", "me", capacity)
    with pytest.raises(QueueFullError):
        kept.add("b", file, "", "me", capacity)
    assert kept.fetch(first).name == "a"
    monkeypatch.setattr(downloads, "KEPT_S", -1)
    second = kept.add("b", file, "", "me", capacity)
    assert (kept.fetch(first), kept.fetch(second)) == (None, None)


@pytest.mark.parametrize("size", [10, 4_000_000])
def test_a_client_that_fetches_nothing_leaves_room_for_others_and_is_told_how_long_to_wait(size):
    kept, file, capacity, tokens = downloads.Downloads(), bytes(size), Limits().waiting_bytes, []
    with pytest.raises(QueueFullError) as refusal:
        tokens.extend(kept.add("a", file, "", "careless", capacity) for _ in range(5000))
    assert refusal.value.retry_after_s > downloads.KEPT_S / 2
    assert kept.fetch(kept.add("b", bytes(50 << 20), "", "other", capacity)).name == "b"
    assert len(tokens) > 30
    assert all(map(kept.fetch, tokens))


def test_the_command_writes_a_whole_file_or_none(run, tmp_path):
    source, out, terms = (tmp_path / name for name in ("ui.json", "out.txt", "terms.tsv"))
    source.write_bytes(CATALOGUE)
    assert run("translate", source)[:2] == (0, TRANSLATED.decode())
    terms.write_text("dog\tKöter\n", "utf-8")
    assert run("translate", source, "--out", out, "--glossary", terms)[:2] == (0, "")
    assert "Köter" in json.loads(written := out.read_bytes())["b"]
    (tmp_path / "bad.txt").write_bytes(b"Go.\n" * 3000 + b"\xff")
    (tmp_path / "bad.po").write_bytes(b'msgid "Go."\nmsgstr')
    (tmp_path / "bad.json").write_bytes(b'{\n"a"}')
    for arguments, complaint in (
        ([tmp_path / "bad.txt"], "line 3001: not UTF-8"),
        ([tmp_path / "bad.po"], "bad.po: line 2"),
        ([tmp_path / "bad.json"], "bad.json: line 2: not valid JSON"),
        ([tmp_path / "a.xlsx"], "XLSX"),
        ([out], "would be lost"),
        ([source, "--raw", "--format", "json"], "--raw"),
    ):
        status, output, errors = run("translate", *arguments, "--out", out)
        assert (status, output, complaint in errors) == (1, "", True), errors
        assert out.read_bytes() == written
    assert [path.name for path in tmp_path.glob(".*")] == [".sut-lock"]
    assert "is not converted" in run("translate", source, "--out", tmp_path / "a.po")[2]
    assert "is the glossary" in run("translate", source, "--glossary", terms, "--out", terms)[2]


def test_the_command_shows_progress_and_reads_a_pipe(tmp_path):
    output, shown = on_a_terminal([*TRANSLATE, "--format", "json"], CATALOGUE)
    assert (output, b"100%" in shown) == (TRANSLATED, True)
