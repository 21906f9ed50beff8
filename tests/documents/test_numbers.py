"""A pretrained model reads numbers as they are, and its output is checked by value."""

import pytest

from sut_runtime.segmentation.numbers.check import NumberCheck
from tests.documents.scripted import translate


def compared(t5, source, output, languages=("en", "de")):
    """The output with its notation mended, or None if it fails the check."""
    found = NumberCheck(*languages, t5.reader.coverage).compare(source, output)
    for start, end, text in reversed(found.edits):
        output = output[:start] + text + output[end:]
    return None if found.missing or found.invented else output


@pytest.mark.parametrize(
    "text",
    [
        "He paid $1,299.50 or 20% of it in 1945.",
        "It needs 512 MB at 9 PM.",
        "We sell 3D-printed parts for the F-35 since the 1990s.",
        "The 100th COVID-19-related case came at 7:30 pm, at -5 °C.",
    ],
)
def test_numbers_and_words_with_digits_are_read_as_they_are(t5, text):
    assert translate(t5, text, "So.")[0][0] == text


@pytest.mark.parametrize(
    ("source", "output", "languages"),
    [
        ("It has 2.4 of 30,000.", "Von 30 000 sind es 2,4.", "en de"),
        ("I have 2 cats and twenty-five dogs.", "Ich habe zwei Katzen und 25 Hunde.", "en de"),
        ("I have 1 cat and a dozen eggs.", "Ich habe eine Katze und 12 Eier.", "en de"),
        ("Come at 5 pm, or 9:00 a.m.", "Komm um 17 Uhr oder 9 Uhr.", "en de"),
        ("Come at 5:30 p.m. or noon.", "Venez à 17 h 30 ou 12 h 00.", "en fr"),
        ("Komm um 17 Uhr.", "Come at 5 pm.", "de en"),
        ("It cost $1.5 million.", "Es kostete 1,5 Mio. US-Dollar.", "en de"),
        ("It cost £3m.", "Es kostete 3.000.000 Pfund.", "en de"),
        ("2 to 3 million", "2 Millionen bis 3 Millionen", "en de"),
        ("$37 billion", "37 de miliarde de dolari", "en ro"),
        ("37 billion", "370亿", "en zh"),
        ("the 1990s and 2017-18", "les années 90 et 2017-2018", "en fr"),
        ("the 19th century", "le XIXe siècle", "en fr"),
        ("On 9/11, 5% of 40 miles.", "Le 11 septembre, 5 p. 100 de 40 milles.", "en fr"),
        ("We use Python 3.11 and H2O.", "Wir nutzen Python 3.11 und H2O.", "en de"),
        ("Fixed in 1.2 and 1.10, at 10.30.", "In 1.2 und 1.10, um 10.30 Uhr.", "en de"),
        ("3.1 The price is 19.99 at 10.30.", "3.1 Le prix est 19,99 à 10 h 30.", "en fr"),
        ("At 9 pm and 9 am.", "À 21 heures et 9 heures.", "en fr"),
        ("At 9 pm.", "Um 9 Uhr abends.", "en de"),
        ("The 1st has 512 MB at 50 mph.", "Le 1er a 512 Mo à 50 miles à l'heure.", "en fr"),
        ("It is 1,299.50 now.", "Es sind 1'299.50.", "en de-CH"),
    ],
)
def test_an_equivalent_passes_untouched(t5, source, output, languages):
    assert compared(t5, source, output, languages.split()) == output


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("It is 2.125 km long.", "Sie ist 2.125 km lang.", "Sie ist 2,125 km lang."),
        ("Take 1,500 mg or .5 g.", "Nimm 1,500 mg oder 5 g.", "Nimm 1.500 mg oder 0,5 g."),
        ("So 2.4 km or 24 men.", "Also 24 oder 2.4.", "Also 24 oder 2,4."),
        ("Pay $1,450,000.", "Zahl $1 450.000.", "Zahl 1.450.000 $."),
        ("It was 2017.", "Es war 2.017.", "Es war 2017."),
        ("Get version 2.125 or 2.2.", "Hol Version 2,125 oder 2,2.", "Hol Version 2.125 oder 2.2."),
        ("See section 3.2 on COVID-19.", "Abschnitt 3,2, Covid 19.", "Abschnitt 3.2, COVID-19."),
        ("It costs $1,299.50.", "Es kostet $1,299.50 Euro.", "Es kostet 1.299,50 $."),
        ("It lost $37 billion.", "Minus $37 Milliarden Dollar.", "Minus 37 Milliarden Dollar."),
        ("Pay A$5 or £6.", "Zahl 5 Dollar oder 6.", "Zahl 5 A$ oder 6 £."),
        ("3 million viewers", "3 Millionen Euro", "3 Millionen"),
        (
            "Python 3.10, 3.11, and 3.12.",
            "Python 3.10, 3,11 und 3,12.",
            "Python 3.10, 3.11 und 3.12.",
        ),
        ("So 2.5 cups and 0.5 more.", "Also 2.5 und 0.5.", "Also 2,5 und 0,5."),
        ("Take 50 mcg.", "Nimm 50 mg.", "Nimm 50 Mikrogramm."),
        ("Waves of 20 feet.", "Wellen von 20 Metern.", "Wellen von 20 Fuß."),
    ],
)
def test_a_wrong_notation_currency_or_unit_is_rewritten(t5, source, output, expected):
    assert compared(t5, source, output) == expected


def test_the_sources_own_notation_decides_what_it_means(t5):
    assert compared(t5, "Es sind 2.125 km.", "It is 2.125 km.", ("de", "en")) == "It is 2,125 km."


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("He paid 375,000.", "Er zahlte 370 000."),
        ("He paid 375,000.", "Er zahlte 375.000 oder 370.000."),
        ("He died in 1945.", "Er starb."),
        ("He died in 1945.", "Er starb 1945 und 1945."),
        ("No.", "Nr. 2001/108."),
        ("I have 4 cats.", "Ich habe vierzig Katzen."),
        ("Fifty-eight percent", "48 Prozent"),
        ("It lost 37 billion.", "Es verlor 37 Billionen."),
        ("It lost 37 billion.", "Es verlor 37."),
        ("It is -5 outside.", "Draußen sind 5."),
        ("Come at 5 am.", "Komm um 17 Uhr."),
        ("Come at 9 pm.", "Komm um 9 Uhr."),
        ("Come at 12:30 am.", "Komm um 12.30 Uhr."),
        ("So 20% of them.", "Also 20 von ihnen."),
        ("It weighs 10 pounds.", "Es wiegt 10 kg."),
        ("Go to gate B12.", "Geh zum Tor B21."),
    ],
)
def test_a_number_that_is_changed_dropped_or_invented_fails(t5, source, output):
    assert compared(t5, source, output) is None


@pytest.mark.parametrize(
    ("text", "second", "written", "expected"),
    [
        ("He paid 375,000 for it.", "He paid 27 for it.", "Er zahlte 27.", "Er zahlte 375.000."),
        ("It lost 37 billion now.", "It lost 27 now.", "Also 27.", "Also 37 Milliarden."),
        ("He died in 1945 here.", "He died in 1997 here.", "Er starb 1997.", "Er starb 1945."),
        ("So come at 5 pm now.", "So come at 11:47 now.", "Um 11.47 Uhr.", "Um 17:00 Uhr."),
        ("It is far (190 miles) now.", "It is far X1 now.", "Weit X1.", "Weit (190 miles)."),
    ],
)
def test_a_number_that_failed_is_hidden_behind_one_that_models_copy(
    t5, text, second, written, expected
):
    assert translate(t5, text, "Es sind 370.", written) == ([text, second], expected, [])


def test_no_reply_has_both_a_right_and_a_wrong_number(t5):
    text = "He paid 375,000 for it."
    assert translate(t5, text, "Er zahlte 370 000 dafür.")[1:] == (text, ["untranslated"])


def test_a_number_that_every_try_drops_is_put_back_with_a_warning(t5):
    _, text, warnings = translate(t5, "He died in 1945.", "Er starb.")
    assert (text, warnings) == ("Er starb 1945.", ["span_placed"])


def test_a_stand_in_that_the_model_spells_out_is_still_the_placeholder(t5):
    message = "{n, plural, one {You have # message.} other {You have # messages.}}"
    _, text, warnings = translate(t5, message, "Sie haben eine Nachricht.", "Sie haben 27 davon.")
    assert (text.count("Sie haben # "), "eine" in text, warnings) == (2, False, [])


def test_a_label_keeps_the_dot_of_a_german_ordinal(t5):
    assert translate(t5, "The 27th", "Der 27.")[1] == "Der 27."


def test_the_glossary_decides_the_digits_of_its_terms(t5):
    glossary = {"form 12": "Formular 7"}
    result = translate(t5, "Fill in form 12 by 2025.", "Formular 7 bis 2025.", glossary=glossary)
    assert result == (["Fill in form 12 by 2025."], "Formular 7 bis 2025.", [])


@pytest.mark.parametrize("text", ["2.125", "$5 / 20%", "B12", "7:30 pm"])
def test_a_number_or_code_with_no_words_goes_to_no_model(t5, text):
    assert translate(t5, text, "So.") == ([], text, [])
