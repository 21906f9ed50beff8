"""What a document may cost to parse. Nodes and traced memory are counted, and never time."""

import contextlib
import gc
import io
import itertools
import tracemalloc
import zipfile
from concurrent.futures import CancelledError
from dataclasses import replace

import pytest

from sut_runtime import budget
from sut_runtime.errors import InvalidValueError, TooLargeError
from sut_runtime.formats import catalogue, plain_text
from sut_runtime.formats.document import Document, Languages
from sut_runtime.formats.docx import parser as docx
from sut_runtime.formats.html.flows import read_html
from tests.formats.constructs import GRAMMARS, as_file, awkward, ordinary
from tests.formats.models import translated_file, translated_into
from tests.formats.word_files import repacked, run, saved
from tests.tools import FUZZ_SCALE

BYTES_PER_NODE = 500
TWO_PLURALS = "{a, plural, one {# dog} other {# dogs}} and {b, plural, one {# cat} other {# cats}}"
TABLE = "|1" * 256 + "|\n" + "|-" * 256 + "|\n" + "1\n" * 255 + "\n"


def parse(form, content):
    if form == "docx":
        docx.parse(content)
    elif form == "text":  # only a text with an ICU message is parsed
        plain_text.parse_message(content.decode(), Languages("en", "ar"))
    elif form == "html":
        list(read_html(content.decode()).flows)
    else:
        catalogue.parse(form, content.decode(), Languages("en", "ar"))


def nodes(form, content):
    with budget.parsing_together(10**9):
        parse(form, content)
        return budget.parsing_budget(0).points


@contextlib.contextmanager
def memory_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.fixture(autouse=True)
def _stopped_clock(monkeypatch):
    """Tracing memory slows parsing down, and no refusal here may depend on that."""
    monkeypatch.setattr("time.thread_time", lambda: 0.0)


@pytest.mark.parametrize("form", GRAMMARS)
def test_any_run_of_a_formats_constructs_takes_memory_in_proportion_to_its_size(monkeypatch, form):
    parse(form, ordinary(form, 1))  # these load the parser, and the rules for plurals
    parse("text", TWO_PLURALS.encode())
    monkeypatch.setattr(budget, "PARSING", replace(budget.PARSING, points=100))
    parsed = 0
    for seed in range(count := 24 * FUZZ_SCALE):
        content = awkward(form, seed, 2000)
        limit = 200_000 + BYTES_PER_NODE * budget.PARSING.points_per_unit * len(content)
        with memory_under(limit), contextlib.suppress(InvalidValueError):
            parse(form, content)
            parsed += 1
    assert parsed > count / 4


@pytest.mark.parametrize("form", GRAMMARS)
def test_ten_times_an_ordinary_file_has_ten_times_the_nodes_and_is_well_within_the_budget(form):
    small, large = ordinary(form, 100), ordinary(form, 1000)
    assert 9 < nodes(form, large) / nodes(form, small) < 11
    assert nodes(form, large) < budget.PARSING.points_per_unit * len(large) * (
        1.5 if form == "docx" else 0.3
    )


@pytest.mark.parametrize(
    ("form", "content"),
    [
        ("markdown", ("+++\n" + "a." * 20000 + "b=1\n+++\n").encode()),
        ("markdown", ("+++\n" + "'='." * 20000 + "b=1\n+++\n").encode()),
        ("markdown", (TABLE * 10).encode()),
        ("markdown", ("---\na: " + "[" * 2000 + "\n---\n").encode()),
        ("mdx", b"{" * 20000 + b"a"),
        ("docx", as_file("docx", "<w:p/>" * 500_000)),
        ("docx", as_file("docx", "😀" + " " * 6_000_000)),
    ],
    ids=["dotted key", "quoted key", "table", "brackets", "braces", "paragraphs", "spaces"],
)
def test_a_small_input_with_a_large_cost_is_refused_by_name_in_little_memory(form, content):
    parse(form, ordinary(form, 1))
    refusal = r"parsing the document takes over \d+ nodes, the limit for an input of this size"
    with memory_under(25_000_000), pytest.raises(TooLargeError, match=refusal):
        parse(form, content)


@pytest.mark.parametrize("form", [form for form in GRAMMARS if form != "html"])
def test_a_parsed_file_is_freed_without_a_garbage_collection(form):
    content = ordinary(form, 100)
    parse(form, content)
    gc.collect(1)
    gc.disable()
    try:
        parse(form, content)
        assert gc.collect(0) < 100
    finally:
        gc.enable()


@pytest.mark.parametrize("unit", ["<w:p>{}</w:p>", "{}<w:r/>"], ids=["paragraphs", "runs"])
def test_the_nodes_that_a_word_file_of_100_kb_may_have_fit_in_90_mb(unit):
    body = unit.format("<w:r><w:t>a </w:t></w:r>") * 3000
    content = as_file("docx", body if body.startswith("<w:p>") else f"<w:p>{body}</w:p>")
    allowed = docx.parse(as_file("docx", "").rjust(100_000)).budget.max_points
    with memory_under(90_000_000 * nodes("docx", content) / allowed):
        parse("docx", content)


def test_a_word_files_other_members_are_never_in_memory_whole():
    content = repacked(as_file("docx", f"<w:p>{run('A dog')}</w:p>"), {"a": bytes(30_000_000)})
    translated_file(saved(run("A dog")), "a.docx")
    with memory_under(10_000_000):
        output = translated_file(content, "a.docx")["content"]
    assert zipfile.ZipFile(io.BytesIO(output)).getinfo("a").file_size == 30_000_000


def test_the_texts_of_a_request_share_one_budget():
    assert translated_into("ar", TWO_PLURALS, "text")["text"].count("few {") == 7
    with pytest.raises(TooLargeError, match="nodes"):
        translated_into("ar", [TWO_PLURALS + " # #" * 200] * 20, "text")


def test_a_word_file_that_repeats_one_paragraph_is_no_fault():
    paragraph = f"<w:p>{run('My sister has found the red car.')}</w:p>"
    assert len(docx.parse(as_file("docx", paragraph * 5000)).units) == 5000


def test_long_front_matter_is_no_fault():
    text = "---\ntitle: The dog\n" + "".join(f"key{n}: some value here\n" for n in range(3000))
    assert len(catalogue.parse("markdown", f"{text}---\n").document.units) == 1


@pytest.mark.parametrize("form", GRAMMARS)
def test_no_size_buys_more_than_the_ceiling(monkeypatch, form):
    monkeypatch.setattr(budget, "PARSING", replace(budget.PARSING, max_points=500))
    with pytest.raises(TooLargeError, match="500 nodes, the limit for an input of any size"):
        parse(form, ordinary(form, 500))


@pytest.mark.parametrize("form", GRAMMARS)
def test_parsing_stops_when_its_caller_has_gone(form):
    def check():
        raise CancelledError

    with budget.for_caller(check), pytest.raises(CancelledError):
        parse(form, ordinary(form, 100))
    parse(form, ordinary(form, 100))


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("markdown", "[" * 2000 + "a"),
        ("markdown", "export const a = " + "(" * 2000),
        ("mdx", "{" * 2000),
        ("html", "<script>" + "-->" * 2000),
        ("json", "[" + "1," * 200 + "1]"),
    ],
)
def test_work_that_keeps_nothing_is_stopped_by_its_time(monkeypatch, form, text):
    monkeypatch.setattr("time.thread_time", itertools.count().__next__)
    with pytest.raises(TooLargeError, match="s of processor time"):
        parse(form, text.encode())


def test_lines_are_counted_in_any_order_with_any_line_ends():
    document = Document("a\r\nb\rc\n\nd")
    lines = {8: 5, 0: 1, 2: 1, 3: 2, 7: 4, 1: 1, 5: 3, 4: 2}
    assert [document.place(at) for at in lines] == [f"line {line}" for line in lines.values()]
