"""Fetching from a stand-in for the hub, on loopback."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from tests.test_stored_formats import FORMAT_1

FIRST, SECOND = "1" * 40, "2" * 40
OPEN = """
import json, sys
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import SutError
try:
    folder = open_folder(sys.argv[1])
    folder.load_tokenizer()
    print(json.dumps([folder.name, folder.path.name]))
except SutError as error:
    print(json.dumps(str(error)))
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        self.server.asked.append(self.path)
        hub, (repository, _, rest) = self.server, self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = hub.refs.get(revision, revision)
        content = hub.commits.get(commit, {}).get(name)
        missing = {
            "RepoNotFound": repository != "/org/model",
            "RevisionNotFound": commit not in hub.commits,
            "EntryNotFound": content is None,
        }
        code = next((code for code, found in missing.items() if found), None)
        self.send_response(403 if name in hub.failing else 404 if code else 200)
        content = b"" if code or name in hub.failing else content
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
        if code and hub.is_mirror:
            headers, code = {}, None
        for header, value in (
            headers | {"Content-Length": len(content), "X-Error-Code": code}
        ).items():
            if value is not None:
                self.send_header(header, str(value))
        self.end_headers()
        if self.command == "GET" and content:
            hub.fetched.append((commit, name))
            hub.refs |= hub.moves_after.get(name, {})
        return content

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_model, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        files = {path.name: path.read_bytes() for path in tiny_model("t5").iterdir()}
        files |= {"pytorch_model.bin": b"twice", "tf_model.h5": b"thrice"}
        server.commits = {FIRST: files, SECOND: dict(files)}
        server.commits[SECOND]["model.safetensors"] += b" "
        server.refs, server.fetched = {"main": FIRST, "v2": SECOND}, []
        server.failing, server.moves_after, server.asked = set(), {}, []
        server.is_mirror = False

        def open_model(model="org/model", **more):
            """In a process of its own, since the hub's library reads its settings on import."""
            endpoint = f"http://127.0.0.1:{server.server_port}"
            own = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "*"}
            others = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
            command = [sys.executable, "-c", OPEN, model]
            return json.loads(subprocess.check_output(command, env=others | own | more, timeout=90))

        server.open = open_model
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_files_that_are_needed_are_fetched_and_a_second_start_works_offline(hub):
    assert hub.open() == ["model", FIRST]
    assert [name for _, name in hub.fetched] == ["config.json", "spiece.model", "model.safetensors"]
    assert hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]
    hub.shutdown()
    hub.server_close()
    assert hub.open() == ["model", FIRST]


def test_all_files_are_of_one_commit_even_if_the_branch_moves_meanwhile(hub):
    hub.moves_after = {"config.json": {"main": SECOND}}
    assert hub.open() == ["model", FIRST]
    assert (FIRST, "model.safetensors") in hub.fetched
    assert hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]


def test_a_second_start_asks_the_hub_only_for_the_commit(hub):
    hub.open()
    hub.asked.clear()
    assert hub.open() == ["model", FIRST]
    assert [path for path in hub.asked if "/org/" in path] == [
        "/org/model/resolve/main/config.json"
    ]


def test_a_mirrors_bare_404_means_that_the_model_has_no_such_file(hub):
    hub.is_mirror = True
    assert hub.open() == ["model", FIRST]


def test_a_revision_is_a_branch_or_a_commit(hub):
    assert hub.open("org/model@v2") == ["model", SECOND]
    assert hub.open(f"org/model@{SECOND}", HF_HUB_OFFLINE="1") == ["model", SECOND]
    assert "no such branch, tag or commit" in hub.open("org/model@v3")
    assert "HF_HUB_OFFLINE is set" in hub.open(HF_HUB_OFFLINE="1")


def test_a_failed_download_of_a_new_commit_leaves_the_old_one_in_use(hub):
    hub.open()
    hub.refs["main"], hub.failing = SECOND, {"model.safetensors"}
    assert hub.open() == hub.open(HF_HUB_OFFLINE="1") == ["model", FIRST]
    hub.failing = set()
    assert hub.open() == hub.open(HF_HUB_OFFLINE="1") == ["model", SECOND]


def test_what_cannot_be_served_is_refused_before_its_weights_are_fetched(hub):
    assert "check its spelling, or set HF_TOKEN" in hub.open("org/mdoel")
    hub.commits[FIRST]["config.json"] = b'{"model_type": "whisper"}'
    assert "model_type 'whisper' is not supported" in hub.open()
    assert hub.fetched == [(FIRST, "config.json")]


def test_a_sut_is_fetched_with_its_calibration_or_not_at_all(hub):
    hub.commits[FIRST] = {path.name: path.read_bytes() for path in FORMAT_1.iterdir()}
    hub.failing = {"calibration.json"}
    assert "cannot fetch calibration.json" in hub.open()
    hub.failing = set()
    assert hub.open() == ["model", FIRST]
    assert {name for _, name in hub.fetched} == hub.commits[FIRST].keys() - {
        "pairs.tsv",
        "training-state.pt",
    }
