import pytest

from sut_runtime.errors import SutError
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.glossary import MAX_TERMS, Glossary
from sut_runtime.segmentation.glossary_file import parse_glossary
from tests.cascades.fake import translate as translate_in_cascade
from tests.documents.fake import answer, phrasebook, plan_job, seen, translate
from tests.documents.generated import wayward
from tests.documents.scripted import translate as translate_scripted

TERMS = {"ticket": "Vorgang", "big ticket": "Großvorgang", "API": "Schnittstelle", "bus": "bus"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Ticket and the big  ticket.", "The Vorgang and the  Großvorgang."),
        ("THE TICKET IS HERE.", "THE VORGANG IS HERE."),
        ("Ticket", "Vorgang"),
        ("API", "Schnittstelle"),
        ("Use the API for a **ticket**.", "Use the Schnittstelle for a **Vorgang**."),
        ("See tickets, `ticket`, ticket.txt, a/ticket/b.c and {ticket}.", None),
    ],
)
def test_the_longest_term_in_any_case_comes_out_as_its_translation(text, expected):
    result = translate(text, glossary=TERMS)
    assert result["text"].split() == (expected or text).split()
    assert result["warnings"] == []


def test_terms_that_differ_only_in_case_are_told_apart():
    result = translate("In May we may go.", glossary={"may": "dürfen", "May": "Mai"})
    assert result["text"] == "In Mai we dürfen go."


WHOLE = {"^Open$": "Öffnen", "^We go. Is it far?$": "Los. Weit?", "^ticket$": "Karte", **TERMS}


@pytest.mark.parametrize(
    ("form", "text", "expected"),
    [
        ("text", "Open\nWe open the door.\n- OPEN", "Öffnen\nWe open the door.\n- ÖFFNEN"),
        ("text", "Ticket:\nA ticket", "Karte:\nA Vorgang"),
        ("text", "We go. Is it far?\nWe go.", "Los. Weit?\nWe go."),
        ("text", "We go home. Open", None),
        ("json", '["&Open…", "<b>Open</b>", "open"]', '["&Öffnen…", "<b>Öffnen</b>", "Öffnen"]'),
        ("json", '["Open %s", "Open\\nThe door", "Open<br>The door"]', None),
        ("html", "<p title=Open>Open<p>A <b>open</b>", '<p title="Öffnen">Öffnen<p>A <b>open</b>'),
        ("markdown", "# Open\n\nOpen\nthe door\n", "# Öffnen\n\nOpen\nthe door\n"),
    ],
)  # fmt: skip
def test_a_whole_term_matches_only_a_string_that_holds_nothing_else(form, text, expected):
    result = translate(text, format=form, glossary=WHOLE)
    assert (result["text"], result["warnings"]) == (expected or text, [])


def test_a_whole_term_from_a_file_is_used_whatever_the_model_writes():
    glossary = parse_glossary("^Open$;Öffnen\n^We go. Is it far?$;Los\n".encode(), "terms")
    result = translate("Open\nWe go. Is it far?", lambda _: [], glossary=glossary)
    assert (result["text"], result["warnings"]) == ("Öffnen\nLos", [])


def test_a_pivots_second_leg_keeps_a_whole_term_only_as_a_whole_string():
    kept = Glossary({"^Open$": "a" * 200, "bus": "Bus"}).of_translations()
    assert kept.terms == {f"^{'a' * 200}$": "a" * 200, "Bus": "Bus"}


def test_a_sentence_that_has_the_term_anyway_is_translated_once():
    model = phrasebook({"It is the end of the ticket.": "Das Ende des Vorgangs."})
    assert (
        translate("It is the end of the ticket.", model, glossary=TERMS)["text"]
        == "Das Ende des Vorgangs."
    )
    assert seen("We see the bus.", glossary=TERMS) == ["We see the bus."]


def test_a_broad_model_reads_the_translation_before_a_placeholder(t5):
    read, text, warnings = translate_scripted(t5, "Close the ticket.", "Zu damit.", glossary=TERMS)
    assert read[:3] == ["Close the ticket.", "Close the Vorgang.", "Close the X1."]
    assert ("Vorgang" in text, "glossary_missed" in warnings) == (True, True)


@pytest.mark.parametrize("translation", ["USB Kabel", "DIN EN ISO 9001", "ab cd"])
def test_a_translation_of_several_words_keeps_its_own_spaces(t5, translation):
    written = iter(["Nimm das.", f"Nimm das {translation}."])
    request = TranslateRequest(text="Use  the cable.", glossary={"cable": translation})
    job = plan_job(Leg(t5, "en", "de"), request)
    reply, _ = answer(job, lambda _: t5.tokenizer.encode(next(written), "target").ids)
    assert reply["results"][0]["text"] == f"Nimm  das {translation}."


def test_a_term_that_cannot_be_put_in_gets_a_warning():
    (warning,) = translate("We use API-2 now.", glossary=TERMS)["warnings"]
    assert warning["code"] == "glossary_missed"


@pytest.mark.parametrize(
    ("form", "text", "expected"),
    [
        (
            "html",
            "<p title='A dog'>A <b>dog</b>",
            "<p title='A &lt;i&gt;&#x27;*a*'>A <b>&lt;i&gt;'*a*</b>",
        ),
        ("markdown", "A dog", "A \\<i\\>'\\*a\\*"),
        ("json", '"A dog"', '"A ‹i›\'*a*"'),
    ],
)
def test_a_translation_stays_text(form, text, expected):
    assert translate(text, format=form, glossary={"dog": "<i>'*a*"})["text"] == expected


def test_whatever_a_cascades_stages_write_the_term_is_there():
    text = "We see the ticket, and the dog has 42 cats. A big ticket is here, so we go home."
    for seed in range(60):
        output = translate_in_cascade(text, wayward, seed, glossary=TERMS)
        missed = {"glossary_missed", "untranslated"} & {w["code"] for w in output["warnings"]}
        assert missed or ("Vorgang" in output["text"] and "Großvorgang" in output["text"])


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"glossary": {"a": " "}}, "translation of 'a' is empty"),
        ({"glossary": {"^ $": "a"}}, "the term .* is empty"),
        ({"glossary": {"a": "b\nc"}}, "line break"),
        ({"glossary": {"a" * 201: "b"}}, "over 200 characters"),
        ({"glossary": {f"a{n}": "b" for n in range(MAX_TERMS + 1)}}, "the limit is"),
        ({"glossary": "product"}, "no glossary 'product'"),
    ],
)
def test_a_bad_glossary_is_refused(fields, complaint):
    with pytest.raises(SutError, match=complaint):
        translate([], **fields)
