"""TSV from a spreadsheet is unquoted, and a corpus's quotes stay."""

import csv
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import SutError
from sut_runtime.text import corpus
from sut_runtime.text.corpus import read_corpus
from sut_runtime.text.tsv import read_rows
from sut_runtime.training.state import TrainingState
from sut_server.bench.workload import Workload
from tests.training.toy import TOY_SETTINGS, run, write_pairs

SAVED = '"He said ""yes""."\t"Er sagte ""ja""."\n'
MEANT = ('He said "yes".', 'Er sagte "ja".')


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "a.tsv").write_bytes(text.encode(encoding))
    return read_corpus("translate", [str(tmp_path / "a.tsv")])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spreadsheets_cells_are_unquoted(tmp_path, encoding):
    text = f'{SAVED}\t\t\n"One, two"\t"Eins,\nzwei"\t""\nNo.\tNein.\t\n'.replace("\n", "\r\n")
    assert read(tmp_path, text, encoding) == [MEANT, ("One, two", "Eins, zwei"), ("No.", "Nein.")]


@pytest.mark.parametrize(
    "text",
    [
        '"Yes."\t"Ja."\n',  # no quote is doubled
        f'{SAVED}It is 5" long.\tEs ist lang.\n',
        f'"Yes," he said.\tJa.\n{SAVED}',
        f'{SAVED}"It goes on\t"Es geht weiter\n',
        '""\t"Nichts."\n',  # that is an empty cell's quoting, and no doubled quote
    ],
)
def test_a_corpus_keeps_every_quote(tmp_path, text):
    assert read(tmp_path, text) == [tuple(line.split("\t")) for line in text.splitlines()]


CELLS = st.text('a" ,', min_size=1, max_size=5).filter(str.strip)


@given(st.lists(st.tuples(CELLS, CELLS)), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_what_a_spreadsheet_writes_is_read_back(tmp_path, rows, quoting):
    written = io.StringIO()
    csv.writer(written, csv.excel_tab, quoting=quoting).writerows([*rows, MEANT])
    assert read(tmp_path, written.getvalue()) == [*rows, MEANT]


def test_trailing_tabs_are_accepted(tmp_path):
    assert read(tmp_path, "a\tb\t\nc\td\t \t\n") == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a\tb\t\tc\n", "line 1: expected source TAB target, found 3 tabs"),
        ("a\t\t\n", "line 1: one side"),
        (f'{SAVED}"a\nb"\tc\nno tab\n', "line 4: expected source TAB target"),
        (f"{SAVED}a\t{'b' * 200_000}\n", "line 2: field larger"),
    ],
    ids=["third column", "empty side", "after a cell of two lines", "huge cell"],
)
def test_a_bad_row_is_reported_with_its_line(tmp_path, text, complaint):
    with pytest.raises(SutError, match=complaint):
        read(tmp_path, text)


def test_sut_bench_sends_a_spreadsheets_first_column_unquoted(tmp_path):
    (tmp_path / "a.tsv").write_text(f"{SAVED}No.\tNein.\tthird\n")
    workload = Workload(open_folder("en-de"), data=tmp_path / "a.tsv")
    assert workload.request(2)["text"] == [MEANT[0], "No."]


@pytest.mark.parametrize("more", ["", '""\tnichts\n'], ids=["valid", "invalid once unquoted"])
def test_a_run_begun_with_quoting_read_as_text_resumes_so(tmp_path, monkeypatch, more):
    pairs = write_pairs(tmp_path, 50)
    pairs.write_text(pairs.read_text() + SAVED * 20 + more)
    settings = TOY_SETTINGS | {"data.train": [str(pairs)], "schedule.decay_share": 0}
    with monkeypatch.context() as earlier:
        earlier.setattr(corpus, "read_rows", lambda path, **_: read_rows(path, literal_quotes=True))
        run(tmp_path / "unbroken", settings | {"schedule.updates": 4})
        run(tmp_path / "run", settings | {"schedule.updates": 2})
    run(tmp_path / "run", settings | {"schedule.updates": 4})
    resumed, unbroken = (TrainingState.load(tmp_path / name) for name in ("run", "unbroken"))
    torch.testing.assert_close(resumed.model, unbroken.model, rtol=0, atol=0)


def test_a_run_begun_on_unquoted_cells_resumes_on_them(tmp_path):
    pairs = write_pairs(tmp_path, 50)
    plain = pairs.read_text()
    settings = TOY_SETTINGS | {"data.train": [str(pairs)]}
    for updates, last in enumerate([SAVED, SAVED, "\t".join(MEANT)], start=1):
        pairs.write_text(plain + last)
        run(tmp_path / "run", settings | {"schedule.updates": updates})
    assert TrainingState.load(tmp_path / "run").update == 3
