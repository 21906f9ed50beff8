"""Requests and files that are awkward on purpose."""

import json
import tracemalloc

import pytest

from sut_server.limits import Limits
from tests.documents.fake import translate
from tests.formats.constructs import GRAMMARS, as_file, awkward
from tests.stress.load import staying_healthy
from tests.tools import FUZZ_SCALE

PERCENT = min(FUZZ_SCALE, 100)  # of the full size
CHARACTERS = Limits().max_characters * PERCENT // 100
SIGNS = [
    *"=*#~|·_-.([{<&`\\%$1aAé東 \n",
    *("\u0301\u0316", "🇩🇪", "👩\u200d", "```", "{{", "**", "www.", "<%", "a.", "1 ", "\u2066"),
]
MARKUP = [
    *("<b>", "</b>", "<br>", "<a ", '<a b="', "<!--", "<?", "<code>", "&amp;", "&", "<", "<p>"),
    *("<script/>", "<svg><style></style>", "<noscript>"),
]
RUNS = [(unit, "text") for unit in SIGNS] + [(unit, "html") for unit in MARKUP]
ORDINARY = "My sister told me that the last train leaves at 22:45, so we ran. "
TABLE = "|1" * 256 + "|\n" + "|-" * 256 + "|\n" + "1\n" * 255 + "\n"
COSTLY_FILES = {
    "text": [
        "It costs $1,299.50, or 2.125 km at 17:45 on the 3rd. " * 18 * PERCENT,
        "1,234.5 " * 120 * PERCENT,
        "very " * 190 * PERCENT,
        "a\n" * 190 * PERCENT,
        "and the long line of this paragraph is wrapped by an editor before it\n" * 14 * PERCENT,
    ],
    "markdown": [
        "+++\n" + "a." * 20000 + "b=1\n+++\n",
        TABLE * 10,
        TABLE * (10 + PERCENT // 2),
        "---\na: " + "[" * 2000 + "\n---\n",
    ],
    "docx": ["<w:p/>" * 500_000],
}
SAMPLED = {"prompt": "Once", "max_tokens": 400, "min_tokens": 400, "top_logprobs": 20}
ECHOED = {"prompt": ["a b c " * 120] * 3, "max_tokens": 0, "echo": True, "logprobs": 20}
AUTO = {"source": "auto", "target": "de"}


def filled(unit, characters=CHARACTERS):
    return f"a{unit * ((characters - 3) // len(unit))} a"


def post(server, route, **fields):
    body = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))  # to fit the body's limit
    with staying_healthy(server):
        return server.http.post(route, content=body)


@pytest.mark.parametrize(("unit", "form"), RUNS)
def test_one_sign_over_and_over_is_answered(capped_server, unit, form):
    response = post(capped_server, "/v1/translate", text=filled(unit), format=form)
    assert response.status_code == (400 if unit == "東" else 200), response.text  # it is Chinese


@pytest.mark.parametrize(
    ("unit", "form"), [(ORDINARY, "text"), (f"<p><b>Then</b> {ORDINARY}</p>", "html"), *RUNS]
)
def test_ten_times_the_text_takes_about_ten_times_the_memory(unit, form):
    def peak_bytes(characters):
        tracemalloc.start()
        try:
            translate(filled(unit, characters), format=form)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    translate(filled(unit, 100), format=form)  # whatever loads on first use is not counted
    small = 300 + 100 * PERCENT
    assert peak_bytes(10 * small) < 15 * peak_bytes(small) + 1_000_000


@pytest.mark.parametrize("unit", ["a\n", "[a](", "<?A"])
def test_more_segments_than_the_limit_are_refused(capped_server, strict_server, unit):
    server, size = (capped_server, CHARACTERS) if PERCENT == 100 else (strict_server, 5000)
    response = post(server, "/v1/translate", text=filled(unit, size))
    assert (response.status_code, "--max-segments" in response.text) == (413, True)


@pytest.mark.parametrize(
    ("route", "field", "item", "status"),
    [
        ("/v1/translate", "text", "", 413),
        ("/v1/completions", "prompt", [], 413),
        ("/translate", "q", "", 400),
    ],
)
def test_a_list_that_fills_the_body_is_refused(capped_server, route, field, item, status):
    response = post(capped_server, route, **{field: [item] * 13_000 * PERCENT})
    assert (response.status_code, "--max-texts" in response.text) == (status, True)


def test_prompts_with_too_many_token_ids_between_them_are_refused(capped_server):
    response = post(capped_server, "/v1/completions", prompt=[[5] * 500] * (1000 + 30 * PERCENT))
    assert (response.is_client_error, "--max-characters" in response.text) == (True, True)


def test_the_language_of_each_text_in_a_long_list_is_detected(capped_server):
    texts = ["Danke sehr"] * (Limits().max_texts * PERCENT // 100)
    reply = post(capped_server, "/translate", q=texts, **AUTO).json()
    assert len(reply["translatedText"]) == len(reply["detectedLanguage"]) == len(texts)


@pytest.mark.parametrize(
    ("route", "fields", "most"),
    [
        ("/v1/generate", SAMPLED, 43),
        ("/v1/generate", SAMPLED | {"stream": True}, 43),
        ("/v1/completions", ECHOED, 15),
    ],
)
def test_a_reply_within_the_limit_is_sent_and_a_larger_one_is_refused(
    capped_server, route, fields, most
):
    response = post(capped_server, route, **fields, n=max(1, most * PERCENT // 100))
    assert (response.status_code, len(response.content) < Limits().max_reply_bytes) == (200, True)
    response = post(capped_server, route, **fields, n=128)
    assert (response.status_code, "--max-reply-bytes" in response.text) == (413, True)


@pytest.mark.parametrize("form", GRAMMARS)
def test_a_small_awkward_file_is_translated_or_refused(capped_server, form):
    size, files = 990 * PERCENT, [as_file(form, body) for body in COSTLY_FILES.get(form, [])]
    for seed in range(2 + PERCENT // 10):
        if form == "docx":  # a zip archive may have anything before it, which buys it a budget
            files.append(awkward(form, seed, size * (3, 15, 60)[seed % 3]).rjust(size))
        else:
            files.append(awkward(form, seed, size))
    with staying_healthy(capped_server):
        for content in files:
            response = capped_server.http.post(
                "/v1/translate/file", files={"file": ("a", content)}, data={"format": form}
            )
            assert response.status_code in (200, 400, 413), response.text
