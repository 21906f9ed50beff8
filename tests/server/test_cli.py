import select
import subprocess

import pytest

from tests.conformance import CONFORMANCE
from tests.server.running import SUT


def sut(*arguments, stdin=b""):
    return subprocess.run(
        [*SUT, *map(str, arguments)], input=stdin, capture_output=True, timeout=300, check=False
    )


def succeeds(*arguments, stdin=b""):
    done = sut(*arguments, stdin=stdin)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def fails(*arguments, stdin=b""):
    """The error's one line."""
    done = sut(*arguments, stdin=stdin)
    *before, last = done.stderr.decode().splitlines()
    assert done.returncode != 0
    assert last.startswith("sut: error: ")
    assert all(" backend on " in line for line in before), before
    return last


def test_import_then_translate_line_for_line(tmp_path):
    succeeds(
        *(
            "import-fairseq",
            CONFORMANCE / "checkpoint.pt",
            "--source-dict",
            CONFORMANCE / "dict.txt",
        ),
        *("--sentencepiece", CONFORMANCE / "spm.model", "--source", "en", "--target", "de"),
        *("--out", tmp_path / "fox"),
    )
    (tmp_path / "in.txt").write_bytes(b"\xef\xbb\xbfA fox.\r\n\r\nA turtle.")
    output = succeeds(
        "translate", tmp_path / "in.txt", "--model", tmp_path / "fox", "--halting-threshold", 0.9
    )
    assert output.splitlines() == ["Ein Fuchs.", "", "Eine Schildkröte."]


def test_lines_before_a_bad_one_are_still_written():
    done = sut("translate", "--raw", stdin=b"I am tired.\n" + b"a " * 300 + b"\nHello.\n")
    assert done.stdout.decode() == "Ich bin müde.\n"
    assert "line 2: text has 301 tokens" in done.stderr.decode()
    assert done.returncode == 1


def test_a_pipe_gets_each_answer_before_it_sends_the_next_line():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*SUT, "translate"], **pipes) as process:
        process.stdin.write(b"I am tired.\n")
        assert select.select([process.stdout], [], [], 120)[0]
        assert process.stdout.readline().decode() == "Ich bin müde.\n"


def test_generate_prints_the_prompt_and_its_continuation():
    output = succeeds("generate", "Once upon a time", "--temperature", 0, "--stop", " was")
    assert output == "Once upon a time, there\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("translate", "absent.txt"), "absent.txt: No such file"),
        (("translate", "--halting-threshold", 2), "halting_threshold must be at most 1"),
        (("generate", "Once", "--model", "en-de"), "generate"),
        (("serve", "--port", "many"), "--port"),
        (("serve", "--dtype", "int4"), "dtype must be"),
        (("serve", "--speed"), "--speed"),
        (("train", "--out", "unused"), "--train FILE"),
    ],
)
def test_a_mistake_gets_one_line(arguments, complaint):
    assert complaint in fails(*arguments)
