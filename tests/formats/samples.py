"""Sample files of several formats, and gettext's own check of a PO file."""

import subprocess

from tests.tools import tool

HEADER = """\
msgid ""
msgstr ""
"Language: de_AT\\n"
"Content-Type: text/plain; charset=UTF-8\\n"
"Plural-Forms: nplurals=2; plural=n != 1;\\n"

"""
ENTRIES = r"""# a note
#: a.c:1
#, c-format
#| msgid "old"
msgctxt "the dog"
msgid "The \"dog\" is at %s.\n"
msgstr ""

msgid "The dog"
msgstr "Done   before"

#, c-format
msgid "One dog"
msgid_plural "%d dogs"
msgstr[0] ""
msgstr[1] ""

#~ msgid "An old dog"
#~ msgstr ""

#| msgid "old"
msgid ""
"The dog.\n"
"The\tdog."
msgstr ""
"""


def assert_valid(text):
    command = [*tool("msgfmt"), "-c", "--use-fuzzy", "-o", "-", "-"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    assert done.returncode == 0, (done.stderr.decode(), text)


# Each has a page's bytes, and the text that they stand for. None has anything to translate.
PAGES = {
    "iso-8859-1 with curly quotes": (
        b'<meta charset="iso-8859-1"><code>\x93caf\xe9\x94</code>',
        '<meta charset="utf-8"><code>“café”</code>',
    ),
    "a declaration in a comment": (
        b'<!-- <meta charset="koi8-r"> --><code>caf\xc3\xa9</code>',
        '<!-- <meta charset="koi8-r"> --><code>café</code>',
    ),
    "ASCII that declares utf-16": (
        b'<meta charset="utf-16"><code>cafe</code>',
        '<meta charset="utf-8"><code>cafe</code>',
    ),
}

FILES = {
    "srt": """\
1
00:00:01,000 --> 00:00:03,000 X1:10
{\\an8}<i>I see the
dog now.</i>

2
00:00:04,000 --> 00:00:05,000
- The <font color="red">dog</font> is
- here
3
00:00:06,000 --> 00:00:07,000
42
""",
    "vtt": """\
WEBVTT the cow

NOTE the cow

the cow
00:01.000 --> 00:03.000 align:start
<v Ann>I see the
dog now.

00:04.000 --> 00:05.000
- The <c.red>dog</c> <00:04.500>is
- here

00:06.000 --> 00:07.000
42 &amp; &lt;
""",
    "ass": """\
[Script Info]
Title: the cow
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,the cow
Dialogue: 0,0:00:01.00,0:00:03.00,Default,the cow,0,0,0,,{\\pos(1,2)}I see the\\Ndog now.
Dialogue: 0,0:00:04.00,0:00:05.00,Default,,0,0,0,,- The {\\i1}dog{\\i0}\\his\\N- here
Dialogue: 0,0:00:06.00,0:00:07.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9{\\p0}
""",
}


def version_1(units, target=' target-language="de-CH"'):
    return (
        '<?xml version="1.0"?>\n<!-- é --><xliff version="1.2" '
        'xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f"<file source-language='en'{target}><body>{units}</body></file></xliff>"
    )
