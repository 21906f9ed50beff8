import functools
import gc
import logging
import os
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from sut_runtime.calibration import meter
from sut_runtime.checkpoints.fairseq import import_fairseq
from sut_runtime.engine import engine
from sut_server.cli.main import main
from tests.conformance import CONFORMANCE
from tests.interpreter import use_tritons_interpreter
from tests.quick import is_quick
from tests.server.command import with_small_model
from tests.server.running import FILE_KEY, KEY, STRICT_OPTIONS, serving

if not torch.cuda.is_available():
    use_tritons_interpreter()
torch.set_num_threads(1)
os.environ["SUT_THREADS"] = "1"  # for the commands that tests start, several at a time
# An engine takes every core by default, and its threads then spin while another test has one.
mock.patch.object(engine, "available_cpus", return_value=1).start()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws constants from our modules, so examples would depend on what is imported.
mock.patch.object(providers, "is_local_module_file", return_value=False).start()
# No test judges a time, so a calibration need not spend most of its work on measuring them well.
mock.patch.multiple(meter, _TIMED_REQUESTS=2, _TIMED_STAGED_REQUESTS=2, _BATCH_REPEATS=1).start()


@pytest.fixture(autouse=True)
def _denormals_back():
    """Training flushes denormal numbers for its whole process, and Hypothesis needs them."""
    yield
    torch.set_flush_denormal(False)


def pytest_collection_finish():
    """As in the server, spare the garbage collector from walking all that has been imported."""
    gc.set_threshold(50_000)
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton would report its frozen objects as leaks


def pytest_itemcollected(item):
    if is_quick(item):
        item.add_marker("quick")


@pytest.fixture(scope="session")
def conformance_model(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "conformance"
    import_fairseq(
        CONFORMANCE / "checkpoint.pt",
        source_dict=CONFORMANCE / "dict.txt",
        sentencepiece=CONFORMANCE / "spm.model",
        source="en",
        target="de",
        out=out,
    )
    return out


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a variant in tests/families/tiny.py, by name. Copy it before changing it."""
    from tests.families import tiny  # late: it imports transformers

    root = tmp_path_factory.mktemp("families")
    return functools.cache(lambda variant: getattr(tiny, variant)(root / variant))


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """The folder of a variant in tests/chat/tiny.py, by name. Copy it before changing it."""
    from tests.chat import tiny  # late: it imports transformers

    root = tmp_path_factory.mktemp("chat")
    return functools.cache(lambda variant: getattr(tiny, variant)(root / variant))


@pytest.fixture(scope="session")
def server(conformance_model):
    """The bundled models, and the authors' checkpoint as `fox`."""
    models = ("en-de", "stories", f"fox={conformance_model}")
    with serving(*models, "--backend", "native", "--dtype", "float32") as running:
        yield running


@pytest.fixture(scope="session")
def strict_server(tmp_path_factory):
    """With keys, CORS, JSON logs and low limits."""
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_text(f"# one key a line\n{FILE_KEY}\n")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in STRICT_OPTIONS.items()]
    with serving(*flags, "--api-keys-file", keys, SUT_API_KEYS=f"{KEY},spare") as running:
        running.http.headers["authorization"] = f"Bearer {KEY}"
        yield running


@pytest.fixture
def run(monkeypatch, capfd):
    """The command in this process, which saves importing torch again: status, output, errors."""

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["sut", *with_small_model(arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capfd.readouterr()

    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return call
