"""The config file as people save it, and what wins over it."""

import hashlib
import inspect
import os
import subprocess
import sys

import pytest

from sut_runtime.errors import SutError
from sut_server.cli.serve import serve
from sut_server.configuration import Configuration
from sut_server.settings import Settings

SECRET = "s3cret"
WHOLE = f"""\
# Größe
max-batch = 7
request_timeout = 20
latency_goal_ms = 300
cors_origins = ["https://a.example"]
api_keys_file = "keys.txt"

[models]
small = "google-t5/t5-small@main"
"v1.5" = "models/mine"
bundled = "en-de"

[clients.support]
key = "{SECRET}"
priority = "batch"
macs_per_minute = 5e12

[clients.web]
key_sha256 = "{hashlib.sha256(b"other").hexdigest().upper()}"

[glossaries]
product = "terms.tsv"
"""


def read(tmp_path, content, **given):
    (path := tmp_path / "sut.toml").write_bytes(
        content.encode() if type(content) is str else content
    )
    return Configuration(given, path).read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_read_however_it_was_saved_with_paths_from_its_folder(
    tmp_path, encoding, newline
):
    (tmp_path / "models").mkdir()
    settings = read(tmp_path, WHOLE.replace("\n", newline).encode(encoding))
    assert (settings.engine.max_batch, settings.limits.request_timeout) == (7, 20)
    assert settings.models == (
        "small=google-t5/t5-small@main",
        f"v1.5={tmp_path}/models/mine",
        "bundled=en-de",
    )
    assert settings.api_keys_file == f"{tmp_path}/keys.txt"
    assert settings.glossaries == {"product": f"{tmp_path}/terms.tsv"}
    assert [(c.name, c.key_digest, c.priority, c.macs_per_minute) for c in settings.clients] == [
        ("support", hashlib.sha256(SECRET.encode()).digest(), "batch", 5e12),
        ("web", hashlib.sha256(b"other").digest(), "interactive", None),
    ]
    assert SECRET not in repr(settings)


def test_every_flag_is_an_option_of_the_file_with_the_same_default():
    flags = {name: p.default for name, p in inspect.signature(serve).parameters.items()}
    del flags["context"], flags["config"]
    assert flags.keys() == Settings().options().keys() - {"clients", "glossaries"}
    assert Settings.from_options(flags).options() == Settings().options()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("max_bacth = 4", "unknown field 'max_bacth'; did you mean 'max_batch'?"),
        ("[client.a]\nkey = 's3cret'", "did you mean 'clients'?"),
        ("[engine]\nthreads = 1", "unknown field 'engine'"),
        ("config = 'other.toml'", "unknown field 'config'"),
        ("port = '80'", "port must be an integer"),
        ("port = 2024-01-01", "port must be an integer"),
        ("latency_goal_ms = nan", "latency_goal_ms must be a finite number"),
        ("max_loaded_models = 0", "at least 1"),
        ("max-batch = 1\nmax_batch = 2", "'max_batch' is given twice"),
        ("preset = 'fast'\nhalting_threshold = 1", "only one of"),
        ("[clients.a]\nkey = s3cret", "not valid TOML: Invalid value (at line 2"),
        (f"a = {'[' * 5000}", "not valid TOML"),
        ("#\n" * 600_000, "1048576 characters at most"),
        (b"# caf\xe9", "line 1: not UTF-8"),
        ("[models]", "models is empty"),
        ("models = 3", "models must be a table"),
        ("[models]\nqwen2.5 = 'x'", "put a name with a dot in quotes"),
        ("[models]\na = 'en-de'\nport = 80", "options go above the first table"),
        ("[models]\n'a=b' = 'en-de'", "a name in [models]"),
        ("glossaries = ['a.tsv']", "glossaries must be a table"),
        ("api_keys = ['s3cret']", "use [clients.NAME] or api_keys_file"),
        ("clients = ['s3cret']", "clients must be tables"),
        ("[clients]\na = 's3cret'", "must be a table"),
        ("[clients.none]\nkey = 's3cret'", "a client's name"),
        ("[clients.a]", "[clients.a]: give either key or key_sha256"),
        ("[clients.a]\nkey = ['s3cret']", "key must be a string"),
        ("[clients.a]\nkey = ''", "key must be a string"),
        ("[clients.a]\nkey = 's3cret '", "no spaces"),
        ("[clients.a]\nkey_sha256 = 's3cret'", "64 hexadecimal digits"),
        ("[clients.a]\nkye = 's3cret'", "did you mean 'key'?"),
        ("[clients.a]\nkey = 's3cret'\npriority = 'low'", "'interactive' or 'batch'"),
        ("[clients.a]\nkey = 's3cret'\nmacs_per_minute = '5T'", "must be a finite number"),
        ("[clients.a]\nkey = 's3cret'\n[clients.b]\nkey = 's3cret'", "a and b have the same key"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_mistake_gets_one_line_that_names_the_file_and_shows_no_key(tmp_path, content, complaint):
    with pytest.raises(SutError) as caught:
        read(tmp_path, content)
    (line,) = str(caught.value).splitlines()
    assert line.startswith(str(tmp_path / "sut.toml"))
    assert complaint in line
    assert SECRET not in line


def test_a_flag_does_not_hide_a_mistake_in_the_file(tmp_path):
    with pytest.raises(SutError, match="port must be an integer"):
        read(tmp_path, "port = 'x'", port=1)


@pytest.mark.parametrize(("name", "complaint"), [("gone", "No such file"), ("", "not a regular")])
def test_a_config_that_is_no_file_is_named(run, tmp_path, name, complaint):
    status, _, errors = run("serve", "--config", tmp_path / name)
    assert (status, f"{tmp_path / name}: {complaint}" in errors) == (1, True)


def test_flags_win_over_variables_and_both_over_the_file(run, tmp_path, monkeypatch):
    lines = ["port = 1", "max_batch = 1", "max_queue = 1", "cuda_graphs = false", "preset = 'fast'"]
    (path := tmp_path / "sut.toml").write_text("\n".join([*lines, "models = ['stories']"]))
    served = []
    monkeypatch.setattr("sut_server.http.lifecycle.serve", lambda own, *_: served.append(own))
    for name, value in {"CONFIG": path, "PORT": 2, "MAX_BATCH": 2, "HALTING_THRESHOLD": 0}.items():
        monkeypatch.setenv(f"SUT_{name}", str(value))
    _, _, log = run("serve", "en-de", "--port", 8000)
    options = served[0].options()
    names = ("port", "max_batch", "max_queue", "cuda_graphs", "preset", "halting_threshold")
    assert [options[name] for name in names] == [8000, 2, 1, False, None, 0]
    assert options["models"] == ("en-de",)
    assert f"preset in {path} is not used, because SUT_HALTING_THRESHOLD wins" in log


def test_the_health_check_finds_the_port_in_the_file(server, tmp_path):
    (path := tmp_path / "sut.toml").write_text(f"port = {server.url.rpartition(':')[2]}")
    command = [sys.executable, "-m", "sut_server.probe"]
    assert subprocess.call(command, env=os.environ | {"SUT_CONFIG": str(path)}) == 0
