import pytest

from sut_runtime.segmentation.capitals import lower_capitals, upper
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.split import ClauseSplitter
from tests.documents.fake import phrasebook, seen, served, translate

SPANS = [
    *("https://example.org/a_(b)?c=1&d=2#e", "www.example.org", "example.org/page?x=1"),
    *("a.b+c@example.co.uk", "@river", "@river@example.social", "#cats"),
    *("report-2.final.pdf", "x.py", ".gitignore", "src/main.c", "~/notes", "/etc/hosts"),
    *(r"C:\Users\a", "f(x)"),
    *("`git log -p`", "``a`b``", "```\nif x:\n    y()\n```", "--force", "-v", "print()", "C++"),
    *("{0}", "{}", "{name}", "{{ user.name }}", "${HOME}", "$PATH", "%s", "%2$s", "%(a)s", "%.2f"),
    *("{n, date, short}", "%APPDATA%", "[[page]]", "&amp;"),
    *("🧑🏽‍🍳", "🇩🇪", "1️⃣", "❤️", ":-)"),
    *("1110", "-273", "$5", "20%", "7:30", "7:30 pm", "2024-01-05", "100th"),
    *("ZX4477700", "max_fan_rpm", "getUser", "COVID-19", "H2O", "v1.2.3", "a" * 60, "NASA"),
    *("*|FNAME|*", "<%= user.name %>", ":name", "\u2068Tom\u2069", "~~~\nsay it\n~~~", "20 °C"),
    *("1 000 000", "+1 (555) 123-4567", "(030) 123 456", r"C:\new\n1"),
    *("$a + b = c$", "$$x^2$$", r"\(n < m\)", r"\[a = b\]", "$t(a.b)", '$t(n, {"c": 1})', "@:a.b"),
    *("[img]a.png[/img]", "[code]go home[/code]"),
    *("Łucja", "Привет, мир", "東京", "½", "\x07"),
    *("</s>", "<unk>", "<pad>", "<placeholder0>", "<|endoftext|>", "\ufdd0", "\ufde0"),
]  # fmt: skip


@pytest.mark.parametrize("span", SPANS, ids=ascii)
def test_a_protected_span_is_hidden_from_the_model_and_comes_back(span):
    text = f"We like {span} a lot."
    assert seen(text) == ["We like _ a lot."]
    assert translate(text)["text"] == translate(text, placeholders=False)["text"] == text


@pytest.mark.parametrize(
    "text",
    [
        "He and she came 1st, e.g. in the 80s.",
        "My 5-year-old isn't well-known in the U.S. yet.",
        "Wait...what?",
        "Dr. Vale has 12 keys; I have none.",
    ],
)
def test_ordinary_words_are_not_protected(text):
    assert "_" not in " ".join(seen(text))


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("Go home. Dr. Vale is here!  Is he?", ["Go home.", "Dr. Vale is here!", "Is he?"]),
        ("# Title\n- [x] one\r\n  2) two\n> > three", ["Title", "one", "two", "three"]),
        ("Show me. So do I. Is it No. 5?", ["Show me.", "So do I.", "Is it No. 5?"]),
        ("Ms. Vale is here on Nov. 6 now.", ["Ms. Vale is here on Nov. 6 now."]),
        ("name\tage   town", ["name", "age", "town"]),
        ("See a.org/b?c=d. Then go.", ["See _.", "Then go."]),
        ("🎉 Thanks 🙏 See you :)", ["Thanks", "See you"]),
        ("Tea and/or milk (hot).", ["Tea and _ or milk hot.", "hot"]),
        ("A 100-year-old tree.", ["A _-year-old tree."]),
        ("I don’t say “no”…", ['I don\'t say "no"']),
        ("\ufeffwon\u00adder\u200bful\u00a0ﬁsh", ["wonderful fish"]),
        ("Mu\u0308ller is here.", ["Müller is here."]),
        ("TOM AND I AREN'T AT HOME.", ["Tom and I aren't at home."]),
        ("I am VERY tired.", ["I am very tired."]),
        ("SAVE\nWARNING: go.\nUSB", ["Save", "warning: go."]),
        ("WEBVTT\n00:01.000 --> 00:04.000 align:start\n[a]: https://a.org 'The book'", []),
        ("I know 2 * 3 is six.", ["I know 2 _ 3 is six."]),
        ("It is **very** cold.", ["It is very cold.", "very"]),
        ("Pay $5 for one or $9 for two.", ["Pay _ for one or _ for two."]),
        ("I have %d dogs and {count} cats.", ["I have 27 dogs and 28 cats."]),
        ("The Dog Is Sleeping\nWhere Is Tom?", ["The dog is sleeping", "Where is Tom?"]),
        ("He is here.I am not.Tom is!Go on.", ["He is here.", "I am not.", "Tom is!", "Go on."]),
        ("Call the user.Save method.", ["Call the _ method."]),
        ("|dog|cat|\n|-|-|", ["dog", "cat"]),
        ('"Go. Come back," he said.', ["Go.", '"Come back," he said.']),
        ("He said: 'Go. I can't. Stay.' Why?", ["He said: 'Go.'", "I can't.", "Stay.", "Why?"]),
        ('"Where?" Tom asked.', ['"Where?"', "Tom asked."]),
    ],
)
def test_the_model_is_given_clean_sentences(text, sources):
    assert seen(text) == sources


@pytest.mark.parametrize(
    "text", ["", " \r\n", "***", "42", "https://a.org 🎉", "Привет!", "\u200b"]
)
def test_nothing_to_translate_costs_nothing(text):
    assert seen(text) == []
    assert translate(text)["text"] == text


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("Read [the book][1] first.", "Read the book first."),
        ('Read [the book](https://a.org/b_(c) "Title") first.', "Read the book first."),
        ("Read [![the book](a.png)](https://a.org) first.", "Read the book first."),
        ("Read _the book_ and __the sign__.", "Read the book and the sign."),
        ("<i>Read the book.</i>", "Read the book."),
        ("Click <0>here</0> to open {{#a}}the door{{/a}}.", "Click here to open the door."),
        ("I am tired—go home.", "I am tired _ go home."),
        (r"First line\nSecond line", "First line _ Second line"),
        ("Loading...", "Loading"),
        (r"{\an8}I have a\Nred {\i1}car{\i0}.\NGo.", "I have a red car."),
        (r"Go home.\nI am tired.", "Go home."),
        (r"Open C:\New or a\New\b now.", "Open _ or _ now."),
        ("§aThe dog is §l§4sleeping§r now.", "The dog is sleeping now."),
        ("&aThe dog \x1b[31mis\x1b[0m here.", "The dog is here."),
        ("I have a [url=https://a.org][B]red[/b][/url] [size]car[/size].", "I have a red car."),
        ('Tom said, "I am tired. Go home," and left.', 'Tom said, "I am tired."'),
    ],
)
def test_markup_in_plain_text_is_put_back_as_it_was(text, sentence):
    assert seen(text)[0] == sentence
    assert translate(text)["text"] == text


def test_capitals_come_back_as_capitals_around_untouched_spans():
    model = phrasebook({"It is hot at _0.": "Es ist heiß bei _0."})
    assert translate("IT IS HOT AT www.a.org.", model)["text"] == "ES IST HEIẞ BEI www.a.org."


def test_a_long_sentence_is_cut_at_its_clauses_and_nothing_is_lost():
    text = ", ".join(["and the dog saw the old cat by the door"] * 40) + "."
    sources = seen(text)
    assert len(sources) > 2
    assert all(
        source.startswith("and") and source.rstrip(".").endswith("door") for source in sources
    )
    assert translate(text)["text"] == text


@pytest.mark.parametrize(
    "text", ["ab " * 3000, "see {a} " * 100, "a" * 40 + "-b" * 4 + "," + "ab," * 900]
)
def test_text_without_sentences_is_still_cut_to_fit(text):
    assert translate(text)["text"] == text


def test_spans_follow_the_translations_order_unless_they_are_filled_in_by_position():
    model = phrasebook({"Give _0 to _1.": "Gib _1 das _0."})
    assert translate("Give {a} to {b}.", model)["text"] == "Gib {b} das {a}."
    assert translate("Give %f to %s.", model)["text"] == "Gib %f das %s."


@pytest.mark.parametrize(
    ("written", "expected", "warnings"),
    [
        ("Frag heute.", "Frag @a heute.", ["span_placed"]),
        ("Frag _0 heute _0.", "Frag @a heute.", []),
        ("Frag _0 heute _5.", "Frag @a heute.", []),
        ("Frag _0ung heute.", "Frag @a ung heute.", []),
    ],
)
def test_a_span_that_is_dropped_repeated_invented_or_extended_is_mended(
    written, expected, warnings
):
    model = phrasebook({"Ask _0 today.": written, "Ask _0 today": written})
    result = translate("Ask @a today.", model)
    assert (result["text"], [w["code"] for w in result["warnings"]]) == (expected, warnings)


@pytest.mark.parametrize(
    ("text", "pairs", "expected"),
    [
        ("I have 42 cats.", {"I have 42 cats.": "Ich habe 42 Katzen."}, "Ich habe 42 Katzen."),
        ("I have 1 cat.", {"I have 1 cat.": "Ich habe eine Katze."}, "Ich habe eine Katze."),
        (
            "I have 42 cats.",
            {"I have 42 cats.": "Ich habe vierzig.", "I have 27 cats.": "Ich habe 27 Katzen."},
            "Ich habe 42 Katzen.",
        ),
        (
            "I have %d cats.",
            {"I have 27 cats.": "Ich habe 72.", "I have _0 cats.": "Ich habe _0 Katzen."},
            "Ich habe %d Katzen.",
        ),
    ],
)
def test_a_sentence_whose_number_was_changed_is_translated_again(text, pairs, expected):
    assert len(seen(text)) == 1
    result = translate(text, phrasebook(pairs), details=True)
    assert (result["text"], result["warnings"]) == (expected, [])
    assert len({token["segment"] for token in result["input_tokens"]}) >= len(pairs)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is 2.125 km.", "It is 2,125 km."),
        ("Pay $1,299.50 or 12.5% of 1 000.5.", "Pay $1.299,50 or 12,5% of 1 000,5."),
        ("Get version 2.125 from 192.168.1.10.", None),
    ],
)
def test_a_number_that_a_small_model_is_not_shown_comes_back_in_the_targets_notation(
    text, expected
):
    for placeholders in (True, False):
        assert translate(text, placeholders=placeholders)["text"] == (expected or text)
    assert translate(f'"{text}"', format="json")["text"] == f'"{expected or text}"'


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_pages_scripts_and_styles_are_code_in_any_format(form):
    code = "<STYLE>\na { color: red }\n</STYLE>\n<script>\nif (a) go();\n\nreturn false\n</script>"
    assert seen(f"Go home.\n\n{code}\n", format=form) == ["Go home."]
    assert seen("See <script>return false</script> here.", format=form) == ["See _ here."]


def test_a_lone_script_tag_hides_nothing():
    assert seen("Use a <script> here.\nGo home.") == ["Use a _ here.", "Go home."]


def test_quotes_that_were_escaped_are_escaped_in_the_translation():
    model = phrasebook({"Don't go.": "Geht's nicht."})
    assert translate(r"Don\'t go.", model)["text"] == r"Geht\'s nicht."


def test_turkish_keeps_its_dots_in_capitals():
    assert (upper("iptal ışık", "tr"), upper("iptal", "de")) == ("İPTAL IŞIK", "IPTAL")
    lowered, _ = lower_capitals(Mapped.of("SAAT KIRIK İPTAL"), served().reader.coverage, "tr")
    assert lowered.text == "Saat kırık iptal"


def test_a_stray_foreign_line_is_copied_unless_the_source_is_stated():
    german = "Wir gehen heute nicht in die Schule, weil es so kalt ist."
    text = f"The dog is here.\n{german}\nThe cat is not."
    assert seen(text) == ["The dog is here.", "The cat is not."]
    (warning,) = (result := translate(text))["warnings"]
    assert (result["text"], warning["code"]) == (text, "foreign_language")
    assert "German" in warning["message"]
    assert len(seen(text, source="en")) == 3


def test_a_label_gets_no_full_stop():
    assert translate("Save\n", phrasebook({"Save": "Speichern."}))["text"] == "Speichern\n"


def test_an_output_that_loops_or_is_far_too_short_is_flagged():
    source = "We would all like to go to the park with you today."
    for written, code in (
        ("Wir wir wir wir wir wir wir gehen.", "untranslated"),
        ("Ja.", "short_output"),
    ):
        (warning,) = translate(f"\n{source}", phrasebook({source: written}))["warnings"]
        assert warning["code"] == code
        assert "at character 1" in warning["message"]
    assert translate("No no no no no no no no.")["warnings"] == []


def test_token_offsets_point_into_the_document_and_its_translation():
    text = "  Hel\u00adlo 🧑🏽‍🍳 you.\n- Ask @a **now**."
    result = translate(text, details=True)
    for tokens, whole in (
        (result["input_tokens"], text),
        (result["output_tokens"], result["text"]),
    ):
        placed = [token for token in tokens if token["start"] is not None]
        assert all(whole[token["start"] : token["end"]] == token["text"] for token in placed)
        assert {"🧑🏽‍🍳", "@a"} <= {token["text"].strip() for token in placed}
        assert {token["segment"] for token in tokens} == {0, 1, 2}  # the last is **now**


def test_the_bundled_translator_has_placeholders():
    assert len(served().tokenizer.placeholder_ids) == 16


def test_sentences_are_still_found_without_the_splitter(monkeypatch):
    monkeypatch.setattr("sut_runtime.text.sentences._splitter", lambda: None)
    assert seen("Go home. Is he here? Yes.") == ["Go home.", "Is he here?", "Yes."]


@pytest.mark.parametrize("copies", [1, 2, 3])
def test_a_piece_may_have_exactly_as_many_tokens_as_the_limit(copies):
    encode = served().reader.placeholders.encode_text
    words = "my brother approved the wonderful committee budget because yesterday it was raining"
    for length in range(3, 12):
        clause = " ".join(words.split()[:length])
        limit = len(encode(clause).ids)
        pieces = ClauseSplitter(encode, "xx", limit, 1)(Mapped.of(" ".join([clause] * copies)))
        assert [piece.text for piece in pieces] == [clause] * copies
