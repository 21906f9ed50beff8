"""How `sut translate` takes plain text: in batches of lines, some of which belong together."""

import os
import threading

import pytest

import sut_runtime
from sut_server.cli.translate.input_file import MAX_BATCH_LINES, read_batches
from sut_server.cli.translate.plain_text import translate_lines

WRAPPED = ["We went to the old house by the river with", "all our friends."]
GERMAN = "Wir gehen heute nicht in die Schule, weil es so kalt ist."


@pytest.fixture(scope="module")
def translated():
    model = sut_runtime.load("en-de", threads=1)

    def run(*batches):
        written = []
        translate_lines(model, batches, {"raw": False}, written.append)
        return "".join(written).splitlines()

    return run


def test_a_wrapped_sentence_is_translated_whole_and_keeps_its_lines(translated):
    lines = translated(["Go.", *WRAPPED, "Go."])
    assert (len(lines), [" ".join(lines[1:3])]) == (4, translated([" ".join(WRAPPED)]))


def test_a_script_over_several_lines_is_copied(translated):
    script = ["<script>", "return false", "</script>"]
    assert translated(["I am tired.", *script]) == ["Ich bin müde.", *script]


def test_a_late_batch_in_another_language_is_copied_but_a_whole_input_is_refused(
    translated, caplog
):
    assert translated(["I am tired."], [GERMAN])[-1] == GERMAN
    assert "line 2: the text is in German (de), so it was copied" in caplog.text
    with pytest.raises(sut_runtime.SutError, match="is in German"):
        translated(["Go."], [GERMAN] * 9)


def test_a_batch_never_ends_inside_a_wrapped_sentence(tmp_path):
    lines = ["Go."] * (MAX_BATCH_LINES - 1) + WRAPPED
    (path := tmp_path / "a.txt").write_text("\n".join([*lines, "Go."]))
    assert list(read_batches(path, None, False)) == [lines, ["Go."]]


def test_a_program_that_waits_for_each_answer_gets_it(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    answered = threading.Event()

    def write():
        with path.open("w") as pipe:
            print(WRAPPED[0], file=pipe, flush=True)
            answered.wait(60)
            print("Go.", file=pipe)

    threading.Thread(target=write, daemon=True).start()
    batches = read_batches(path, None, False)
    assert next(batches) == WRAPPED[:1]
    answered.set()
    assert list(batches) == [["Go."]]
