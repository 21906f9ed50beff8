import select
import subprocess

import pytest

from tests.conformance import CONFORMANCE
from tests.server.command import on_a_terminal, sut
from tests.server.running import TRANSLATE


def test_import_then_translate_line_for_line(run, tmp_path):
    run(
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
    _, output, _ = run(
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
    with subprocess.Popen(TRANSLATE, **pipes) as process:
        process.stdin.write(b"I am tired.\n")
        assert select.select([process.stdout], [], [], 120)[0]
        assert process.stdout.readline().decode() == "Ich bin müde.\n"


def test_generate_prints_the_prompt_and_its_continuation(run):
    _, output, _ = run("generate", "Once upon a time", "--temperature", 0, "--stop", " was")
    assert output == "Once upon a time, there\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("translate", "absent.txt"), "absent.txt: No such file"),
        (("translate", "--halting-threshold", 2), "halting_threshold must be at most 1"),
        (("generate", "Once", "--model", "en-de"), "generate"),
        (("serve", "--port", "many"), "--port"),
        (("serve", "--dtype", "int3"), "dtype must be"),
        (("translate", "--encoding", "klingon"), "no text encoding 'klingon'"),
        (("serve", "--max-queue", 0), "max_queue must be at least 1, not 0 (--max-queue)"),
        (("serve", "--cors-origins", "example.org"), "a CORS origin looks like"),
        (("serve", "--port", 0, "--api-keys-file", "/dev/null"), "holds no key"),
        (("serve", "--cors-origins", "https://*.example.org"), "a CORS origin looks like"),
        (("serve", "--speed"), "--speed"),
        (("train", "--out", "unused"), "--train FILE"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, complaint):
    status, _, errors = run(*arguments)
    assert status != 0
    assert errors.splitlines()[-1].startswith("sut: error: ")
    assert complaint in errors.splitlines()[-1]
    assert all(" backend on " in line for line in errors.splitlines()[:-1])


def test_a_wrong_variable_is_named(run, monkeypatch):
    monkeypatch.setenv("SUT_MAX_BATCH", "0")
    assert "max_batch must be at least 1, not 0 (SUT_MAX_BATCH)" in run("serve")[2]


@pytest.mark.parametrize(
    ("variable", "flag", "expected"),
    [
        (("SUT_PRESET", "fast"), ("--halting-threshold", 0.2), (0.2, None)),
        (("SUT_HALTING_THRESHOLD", "0.2"), ("--preset", "fast"), (None, "fast")),
    ],
)
def test_a_budget_flag_wins_over_either_variable(run, monkeypatch, variable, flag, expected):
    served = []
    monkeypatch.setenv(*variable)
    monkeypatch.setattr(
        "sut_server.http.lifecycle.serve", lambda settings, *_: served.append(settings)
    )
    run("serve", *flag)
    assert [(s.halting_threshold, s.preset) for s in served] == [expected]


@pytest.mark.parametrize(
    ("encoding", "mark", "line_end", "flags"),
    [
        ("utf-8", "", "\n", ()),
        ("utf-8", "\ufeff", "\r\n", ()),
        ("utf-16-le", "\ufeff", "\r\n", ()),
        ("utf-16-be", "\ufeff", "\r", ()),
        ("cp1252", "", "\r\n", ("--encoding", "cp1252")),
        ("mac-roman", "", "\r", ("--encoding", "mac-roman")),
    ],
)
def test_a_file_translates_alike_however_it_was_saved(
    run, tmp_path, encoding, mark, line_end, flags
):
    text = mark + "I am tired.\n\n  I’m tired. Where is the station?\nZoë".replace("\n", line_end)
    (tmp_path / "in.txt").write_bytes(text.encode(encoding))
    assert run("translate", tmp_path / "in.txt", *flags)[:2] == (
        0,
        "Ich bin müde.\n\n  Ich bin müde. Wo ist der Bahnhof?\nZoë\n",
    )


@pytest.mark.parametrize(
    ("encoding", "cause"), [("cp1252", "another encoding"), ("utf-16-le", "UTF-16")]
)
def test_another_encoding_is_named_and_the_flag_offered(run, tmp_path, encoding, cause):
    (tmp_path / "in.txt").write_bytes("café".encode(encoding))
    status, _, errors = run("translate", tmp_path / "in.txt")
    assert status == 1
    assert all(part in errors for part in ("line 1", cause, "--encoding"))


def test_an_html_file_is_one_page_and_says_that_it_is_now_utf_8(run, tmp_path):
    (tmp_path / "in.html").write_text("<meta\ncharset='latin1'><p>I am\ntired.</p>\n")
    output = run("translate", tmp_path / "in.html", "--encoding", "latin1")[1]
    assert output.split() == ["<meta", "charset='utf-8'><p>Ich", "bin", "müde.</p>"]


def test_fenced_code_in_a_file_is_kept(run, tmp_path):
    code = "```python\nI am tired.\n~~~\n```\n"
    (tmp_path / "in.txt").write_text(f"{code}I am tired.\n~~~\nI am tired.\n")
    _, output, errors = run("translate", tmp_path / "in.txt")
    assert output == f"{code}Ich bin müde.\n~~~\nI am tired.\n"
    assert "never closes" in errors


def test_a_terminal_shows_progress_while_the_translation_goes_to_a_file(tmp_path):
    (tmp_path / "in.txt").write_text("I am tired.\n" * 50)
    output, shown = on_a_terminal([*TRANSLATE, tmp_path / "in.txt"])
    assert output.decode() == "Ich bin müde.\n" * 50
    assert b"100%" in shown


def test_text_in_another_language_is_refused_with_the_flag_that_would_translate_it(run, tmp_path):
    (tmp_path / "in.txt").write_text("Nous avons passé toute la journée au bord de la mer.\n")
    status, output, errors = run("translate", tmp_path / "in.txt")
    assert (status, output) == (1, "")
    assert all(part in errors for part in ("French", "opus-mt-fr-en", "With --source"))
