"""Projects with a real model, in this process and on a server."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import sut_client
from sut_runtime.formats import unit
from sut_runtime.formats.document import FormatError
from sut_server.cli.translate import translators
from tests.server.command import on_a_terminal
from tests.server.running import KEY, TRANSLATE

FILES = {
    "a.md": "# The dog\n\nI am **very** tired, [Tom](#the-dog).\n\n![A dog](a.png) Use `ls`.\n",
    "a.html": '<html lang="en"><p title="The dog">I am <b>very</b>\ntired &amp; sad.<br>Go.</p>',
    "a.json": '{"a": "{n, plural, one {I have # dog.} other {I have # dogs.}}", "b": "Hi, %s!"}',
    "a.srt": "1\n00:00:01,000 --> 00:00:02,000\nWhere is\n\n"
    "2\n00:00:02,000 --> 00:00:03,000\nthe dog?\n",
    "a.txt": "I am tired.\n\n  Where is the station?\n",
}


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    Path("en").mkdir()
    for name, text in FILES.items():
        Path("en", name).write_text(text)


def test_a_project_gets_what_the_file_route_gives_and_a_servers_work_is_batch(run, server, sources):
    def batch_requests():
        samples = (s for s in server.samples() if s.labels.get("priority") == "batch")
        return sum(sample.value for sample in samples if sample.name.endswith("_count"))

    before = batch_requests()
    assert run("translate", "en", "--out", "de", "--server", server.url)[0] == 0
    assert batch_requests() > before
    for name, text in FILES.items():
        whole = server.http.post("/v1/translate/file", files={"file": (name, text)}).text
        assert Path("de", name).read_text() == whole != text
        assert run("translate", f"en/{name}", "--server", server.url)[1] == whole


def test_a_model_is_loaded_once_and_a_second_run_imports_no_torch(run, sources):
    assert (
        run("translate", "en", "--out", "{target}", "--target", "de,de-CH")[2].count("backend") == 1
    )
    script = (
        "import atexit, sys; from sut_server.__main__ import main\n"
        "atexit.register(lambda: print('torch' in sys.modules)); main()"
    )
    flags = "en", "--out", "de", "--model", "en-de", "--strict"
    assert (
        subprocess.check_output([sys.executable, "-c", script, "translate", *flags]) == b"False\n"
    )


def test_a_server_needs_its_key_and_gets_no_more_than_it_takes(
    run, strict_server, sources, monkeypatch
):
    Path("en/b.json").write_text(json.dumps([f"Tom has {n} dogs." for n in range(70)]))
    Path("en/c.md").write_text("Go. " * 200)
    command = "translate", "en", "--out", "de", "--server", strict_server.url
    status, _, errors = run(*command)
    assert (status, "Put your key in SUT_API_KEY" in errors) == (1, True)
    monkeypatch.setenv("SUT_API_KEY", KEY)
    status, _, errors = run(*command)
    assert (status, "en/c.md: line 1: " in errors, "--max-segments" in errors) == (0, True, True)
    assert "69" in json.loads(Path("de/b.json").read_text())[69]


def test_a_terminal_shows_one_bar_for_the_whole_project(server, sources, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(sut_client.__file__).parent.parent))
    _, shown = on_a_terminal([*TRANSLATE, "en", "--out", "de", "--server", server.url])
    assert b"100%" in shown
    assert b"wrote 5 files" in shown.rpartition(b"100%")[2]


def test_a_server_that_is_down_is_named_and_nothing_is_written(run, sources, monkeypatch):
    monkeypatch.setattr(translators, "_RETRIES", 0)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        status, _, errors = run("translate", "en", "--out", "de", "--server", url)
    assert (status, errors.startswith(f"sut: error: {url}: "), Path("de").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    "text",
    [
        "Hello",
        '{"pieces": ["\\ud800"]}',
        '{"pieces": [{"reads": "ab"}]}',
        '{"pieces": [{"partner": 1}]}',
        '{"pieces": [{"partner": 2}, {"partner": 3}, {"partner": 0}, {"partner": 1}]}',
        '{"pieces": [], "escapes": {"ab": "c"}}',
        '{"pieces": [], "colour": 1}',
    ],
)
def test_a_malformed_unit_is_refused(text):
    with pytest.raises(FormatError, match="not a unit"):
        unit.parse(text)
