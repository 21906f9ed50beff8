"""Apple's .strings files. The output is read by openstep-plist."""

import openstep_plist
import pytest

from sut_runtime.errors import InvalidValueError
from tests.formats.models import translated

FILE = r"""/* The dog; "a" = "the dog"; */
"the dog" = "The dog \"%@\"\nCaf\U00e9 \UD83D\UDE00\101\\";  // the dog
bare = dog;
'single'/* a */=/* b */'the dog /* c */';
"The old dog";
"lines" = "The dog.
The cat.";
"empty" = "";
"""


def test_only_the_values_change():
    output = translated(FILE, "strings")
    assert openstep_plist.loads(output) == {
        key: text.replace("dog", "Hund").replace("cat", "Katze")
        for key, text in openstep_plist.loads(FILE).items()
    }
    assert output.startswith(FILE.splitlines()[0])
    assert '";  // the dog\nbare = "Hund";\n\'single\'/* a */=/* b */"' in output


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('"a" = "b"\n"c" = "d";', "line 1: an entry must look like"),
        ('"a" = "b";\n"c" = "The "dog"";', "line 2: an entry must look like"),
        ('"a" = "b";\n"c" = “d”;', "line 2: expected a value in straight double quotes"),
        ('"a" = "b";\n"c" = "d;', "line 2: the quote is never closed"),
        ('"a" = "b";\n/* c', "line 2: the comment has no"),
        ('"a" = "caf\\335";', "line 1: .* NeXTSTEP's encoding"),
        ('<?xml version="1.0"?><plist/>', "line 1: this is a compiled property list"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_with_its_line(text, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        translated(text, "strings")
