"""The model that `sut translate` takes when none is named, from a stand-in hub on loopback."""

import hashlib
import http.server
import logging
import os
import re
import subprocess
import threading

import pytest

from sut_runtime.checkpoints.progress import progress_class
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import SutError
from sut_runtime.schema.requests import TranslateRequest
from sut_server.cli.translate import model_choice
from tests.families import tiny
from tests.server.running import SUT

OPUS = "Helsinki-NLP/opus-mt-"
TEXT = "The red dog sees the cat.\n"
FRENCH = "Nous avons passé toute la journée au bord de la mer avec les enfants."


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        repository, _, rest = self.path[1:].partition("/resolve/")
        folder = self.server.folders.get(repository)
        file = folder and folder / rest.partition("/")[2]
        content = file.read_bytes() if file and file.is_file() else b""
        self.send_response(200 if content else 404)
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound" if folder else "RepoNotFound")
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub(tiny_model, tmp_path_factory):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folders = {"google-t5/t5-base": tiny_model("t5")} | {
            OPUS + pair: tiny.marian(tmp_path_factory.mktemp(pair), *pair.split("-"))
            for pair in ("de-en", "en-it")
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sut(hub, tmp_path):
    """The command with an empty cache. The hub's library reads its settings on import."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {"HF_HOME": str(tmp_path), "no_proxy": "*"}
    environment["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"

    def call(*arguments, stdin=TEXT, **more):
        options = {"input": stdin, "env": environment | more, "text": True, "timeout": 120}
        return subprocess.run([*SUT, *arguments], capture_output=True, check=False, **options)

    return call


def downloaded(sut):
    return re.findall(r"(?m)^(\S+) .* yes *$", sut("models", HF_HUB_OFFLINE="1").stdout)


def test_a_catalogues_own_language_takes_the_opus_model_of_that_name(sut):
    catalogue = 'msgid ""\nmsgstr "Language: it\\n"\n\nmsgid "The red dog."\nmsgstr ""\n'
    done = sut("translate", "--format", "po", stdin=catalogue)
    assert done.returncode == 0, done.stderr
    assert f"translating en to it with {OPUS}en-it;" in done.stderr
    assert "fuzzy" in done.stdout
    assert downloaded(sut) == [f"{OPUS}en-it"]


def test_a_detected_direction_with_no_model_of_its_own_goes_through_english(sut):
    german = "Hallo!\nDer Hund sieht die Katze, aber er läuft ihr nicht nach.\n"
    done = sut("translate", "--source", "auto", "--target", "it", stdin=german)
    assert (done.returncode, done.stdout.count("\n")) == (0, 2), done.stderr
    assert f"with {OPUS}de-en and then {OPUS}en-it;" in done.stderr


def test_the_default_direction_downloads_only_t5_base(sut):
    done = sut("translate")
    assert (done.returncode, done.stdout.count("\n")) == (0, 1), done.stderr
    assert "translating en to de with google-t5/t5-base;" in done.stderr
    assert downloaded(sut) == ["google-t5/t5-base"]


def test_a_direction_that_no_opus_model_has_names_those_that_were_tried(sut):
    done = sut("translate", "--source", "sw", "--target", "it")
    assert (done.returncode, done.stdout) == (1, "")
    for part in (f"{OPUS}sw-it", f"{OPUS}sw-en", "--model", "sut models"):
        assert part in done.stderr.splitlines()[-1]


def test_with_no_hub_the_command_gives_the_cause_and_both_ways_on(sut):
    done = sut("translate", HF_HUB_OFFLINE="1")
    assert (done.returncode, done.stdout) == (1, "")
    for part in ("HF_HUB_OFFLINE is set", "network", "sut pull", "--model en-de"):
        assert part in done.stderr


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"halting_threshold": 1}, "google-t5/t5-base"),
        ({"halting_threshold": 0}, "en-de-cascade"),
        ({"preset": "fast", "target": "de-AT"}, "en-de-cascade"),
        ({"min_confidence": 0.5}, "en-de-cascade"),
        ({"preset": "fast", "source": "en-GB", "target": "ro"}, "google-t5/t5-base"),
        ({"source": "de"}, f"{OPUS}de-en"),
        ({"source": "DE_at", "target": "en-US"}, f"{OPUS}de-en"),
        ({"source": "auto"}, f"{OPUS}fr-en"),
        ({"source": "auto", "target": "fr"}, "both French"),
        ({"target": "en"}, "both English"),
        ({"target": "../x"}, "not a language's code"),
        ({"target": "German"}, "not a language's code"),
    ],
)
def test_the_request_decides_which_model_is_opened(monkeypatch, fields, expected):
    def open_model(model):
        raise SutError(model)

    monkeypatch.setattr(model_choice, "open_model", open_model)
    with pytest.raises(SutError, match=f"^{expected}$" if "-" in expected else expected):
        model_choice.load_translator(
            None, None, TranslateRequest(text="", **fields), EngineOptions(), lambda: FRENCH, {}
        )


def test_a_log_shows_a_large_downloads_progress(caplog):
    caplog.set_level(logging.INFO, "sut_runtime")
    for name, size in (("large", 40_000_000), ("small", 4000)):
        with progress_class(name)(total=size, initial=0, name="download") as bar:
            for _ in range(4):
                bar.update(size // 4)
    assert caplog.messages[0] == "downloading large: 0% of 40 MB"
    assert caplog.messages[-1] == "downloading large: 100% of 40 MB"
