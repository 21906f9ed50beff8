"""PO files, against gettext's own `msgfmt`."""

import io

import pytest
from babel.messages.pofile import read_po

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.document import Languages, Writer
from sut_runtime.formats.po import parser as po
from sut_runtime.formats.units import Units
from sut_runtime.schema.files import FileRequest
from tests.documents.fake import phrasebook, translate
from tests.formats.models import changing, hostile, translated
from tests.formats.samples import ENTRIES, HEADER, assert_valid

FILLED = r"""# a note
#: a.c:1
#, fuzzy, c-format
#| msgid "old"
msgctxt "the dog"
msgid "The \"dog\" is at %s.\n"
msgstr "The \"dog\" is at %s.\n"

msgid "The dog"
msgstr "Done   before"

#, fuzzy, c-format
msgid "One dog"
msgid_plural "%d dogs"
msgstr[0] "One Hund"
msgstr[1] "%d Hunde"

#~ msgid "An old dog"
#~ msgstr ""

#, fuzzy
#| msgid "old"
msgid ""
"The dog.\n"
"The\tdog."
msgstr ""
"The Hund.\n"
"The\tHund."
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_empty_entries_are_filled_and_marked_and_the_rest_stays(newline):
    output = translated((HEADER + ENTRIES).replace("\n", newline), "po")
    assert output == (HEADER + FILLED).replace("\n", newline)
    assert translated(output, "po") == output


@pytest.mark.parametrize(
    ("target", "forms"),
    [
        ("de", ["One dog", "%d dogs"]),
        ("ro", ["One dog", "%d dogs", "%d dogs"]),
        ("ru", ["%d dogs"] * 3),  # its first form is also that of 21
        ("zh-Hant", ["%d dogs"]),
    ],
)
@pytest.mark.parametrize("header", ["", HEADER.replace("de_AT", "en")])
def test_a_template_gets_the_targets_language_and_plural_forms(target, forms, header):
    entry = 'msgid "One dog"\nmsgid_plural "%d dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    document = po.parse(header + entry, Languages("en", target))
    output = Writer(document, "en", target).push(Units(document).text)
    assert_valid(output)
    catalogue = read_po(io.StringIO(output))
    assert (str(catalogue.locale), list(catalogue["One dog"].string)) == (
        target.replace("-", "_"),
        forms,
    )
    assert catalogue["One dog"].fuzzy


@pytest.mark.parametrize(
    ("named", "given", "chosen"), [("pt_BR", None, "pt-BR"), ("fr", "de", "de"), ("en", None, None)]
)
def test_a_catalogues_own_language_is_the_default_target(named, given, chosen):
    content = HEADER.replace("de_AT", named).encode()
    assert FileRequest.of(content, "a.po", {"target": given}).request.target == chosen


def test_a_catalogue_in_another_language_gets_a_warning():
    result = translate(HEADER.replace("de_AT", "fr") + ENTRIES, changing, format="po")
    assert [warning["code"] for warning in result["warnings"]] == ["language_mismatch"]
    assert "Language: fr" in result["text"]


@pytest.mark.parametrize(
    ("label", "expected"),
    [("&Open the door", "&Mach die Tür auf"), ("Open _the door", "Mach die _Tür auf")],
)
def test_a_label_keeps_its_access_key(label, expected):
    model = phrasebook({"Open the door": "Mach die Tür auf"})
    assert f'msgstr "{expected}"' in translated(f'msgid "{label}"\nmsgstr ""', "po", model)


def test_whatever_a_model_writes_the_file_is_valid():
    outputs = {translated(HEADER + ENTRIES, "po", hostile(seed)) for seed in range(120)}
    assert len(outputs) > 100
    for output in outputs:
        assert_valid(output)
        assert len(read_po(io.StringIO(output))) == 4


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ('msgid "a"\nmsgstr "b"c"', "line 8: .*quote"),
        ('msgid "a\\q"\nmsgstr ""', r"line 7: .*no escape \\q"),
        ('msgid "a"\n', "line 7: the entry has no msgstr"),
        ('msgid "a"\nmsgstr[0] ""', r"line 8: msgstr\[0\] where msgstr or"),
        ('msgid "a"\nmsgstr ""\nmsgid "a"\nmsgstr ""', "line 9: the msgid is already on line 7"),
        ('msgid "a"\nmsgid_plural "b"\nmsgstr[0] "c"', "line 7: the entry has 1 plural forms"),
        ("hello", "line 7: .*unknown keyword"),
    ],
)
def test_what_msgfmt_refuses_is_refused_with_its_line(entries, complaint):
    with pytest.raises(AssertionError):
        assert_valid(HEADER + entries)
    with pytest.raises(InvalidValueError, match=complaint):
        translated(HEADER + entries, "po")


@pytest.mark.parametrize("formula", ["n / 0", "n", "import os", "(" * 200 + "n"])
def test_a_plural_formula_that_cannot_work_is_refused(formula):
    with pytest.raises(InvalidValueError, match="line 1: the header's Plural-Forms"):
        translated(HEADER.replace("n != 1", formula) + ENTRIES, "po")
