"""Commands check where they will write before they work, and a failed write names that place."""

import errno
import os
import shutil
import subprocess

import pytest

from sut_runtime import files
from sut_runtime.errors import SutError
from sut_runtime.training.distill import distill
from tests.server.running import SUT
from tests.stored import FORMAT_1

PAIRS = FORMAT_1 / "pairs.tsv"
LANGUAGES = ("--source", "en", "--target", "de")
# Each command's input is missing, so only a check that comes first can blame the output.
COMMANDS = {
    "calibrate": ("calibrate", FORMAT_1, "--data", "missing", "--out"),
    "calibrate's plot": ("calibrate", FORMAT_1, "--data", "missing", "--out", "new", "--plot"),
    "train": ("train", "--task", "generate", "--train", "missing", "--out"),
    "distill": ("distill", "missing", "--teacher", "./missing", *LANGUAGES, "--out"),
    "import-fairseq": (
        *("import-fairseq", "missing", "--source-dict", "missing"),
        *("--sentencepiece", "missing", *LANGUAGES, "--out"),
    ),
    "bench's JSON": ("bench", FORMAT_1, "--data", "missing", "--json"),
    "bench's plot": ("bench", FORMAT_1, "--data", "missing", "--plot"),
}


@pytest.fixture
def sut(run, tmp_path, monkeypatch):
    """Runs a command that must fail, in an empty folder, and gives its last line."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status, _, errors = run(*arguments)
        assert status == 1
        return errors.splitlines()[-1].removeprefix("sut: error: ")

    return call


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    "out", ["file/out.svg", "loop.svg", f"{'x' * 300}.svg"], ids=lambda s: s[:4]
)
@pytest.mark.parametrize("command", COMMANDS)
def test_an_impossible_output_is_refused_before_any_work(sut, tmp_path, command, out):
    (tmp_path / "file").touch()
    (tmp_path / "loop.svg").symlink_to("loop.svg")
    assert sut(*COMMANDS[command], out).startswith(f"{out}: ")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "loop.svg"]


@pytest.mark.parametrize("command", ["calibrate's plot", "distill", "bench's JSON", "bench's plot"])
def test_a_folder_is_refused_as_an_output_file(sut, tmp_path, command):
    (tmp_path / "out.svg").mkdir()
    assert sut(*COMMANDS[command], "out.svg") == "out.svg: cannot be written (Is a directory)"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_check_of_a_good_output_leaves_nothing_behind(sut, tmp_path, command):
    assert sut(*COMMANDS[command], "out.svg").startswith("missing: ")
    assert not list(tmp_path.iterdir())


def test_a_read_only_folder_is_refused_before_any_work(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    # Root may write anywhere, so the command gives up that right.
    plain_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if plain_user and not shutil.which("setpriv"):
        pytest.skip("as root, it needs setpriv")
    folder.chmod(0o555)
    command = [*plain_user, *SUT, *COMMANDS["calibrate"], folder / "new" / "copy"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    folder.chmod(0o755)
    assert done.stderr == f"sut: error: {folder}/new/copy: cannot be written (Permission denied)\n"


def test_a_mount_point_is_refused_as_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.is_mount", lambda path: path == tmp_path)
    with pytest.raises(SutError, match="mount point; give --out a new folder inside it"):
        files.require_new_folder(tmp_path)
    files.require_new_folder(tmp_path / "inside")


def test_an_output_may_have_the_longest_name_that_the_disk_allows(tmp_path):
    files.create_folder(tmp_path / ("a" * 255), {"file": b"1"})
    files.replace_file(tmp_path / ("b" * 255), b"2")
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.parametrize(
    ("write", "content"), [(files.create_folder, {"a": b"1"}), (files.replace_file, b"1")]
)
def test_a_full_disk_is_blamed_on_the_users_path(tmp_path, monkeypatch, write, content):
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space") as failure:
        write(tmp_path / "out", content)
    assert failure.value.filename == str(tmp_path / "out")


def test_a_full_disk_under_sut_distill_names_the_pairs_file(tmp_path, monkeypatch):
    def translate(sentences):
        monkeypatch.setattr("os.fsync", full_disk)
        return sentences

    options = {"language": "en", "settings": {}, "chunk_size": 4}
    with pytest.raises(OSError, match="No space") as failure:
        distill([PAIRS], tmp_path / "out", open_teacher=lambda: translate, **options)
    assert failure.value.filename == str(tmp_path / "out")


@pytest.mark.parametrize("flag", ["--json", "--plot"])
def test_a_full_disk_under_sut_bench_names_the_file(sut, monkeypatch, flag):
    monkeypatch.setattr("pathlib.Path.write_text", full_disk)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", full_disk)
    error = sut("bench", FORMAT_1, "--requests", 1, "--halting-threshold", 1, flag, "out.svg")
    assert error == "out.svg: cannot be written (No space left on device)"
