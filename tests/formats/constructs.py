"""Documents of any size in each format: ordinary ones, and awkward ones from its own constructs."""

import io
import random
import zipfile
from typing import NamedTuple

from sut_runtime.formats.catalogue import FileFormat


class Grammar(NamedTuple):
    """In each template, @ stands for what goes into it, and № for the number of the entry."""

    file: str
    entry: str  # of an ordinary file, which holds one sentence
    frames: tuple[str, ...]  # places in a file for a run of constructs
    constructs: tuple[str, ...]


def _split(constructs: str) -> tuple[str, ...]:
    return tuple(constructs.split("¦"))


_PLURAL = "{n, plural, one {# dog} other {# dogs}}"
_MESSAGE = _split(
    f"{_PLURAL}¦{_PLURAL} and {_PLURAL}. ¦{{n, plural, other {{¦{{n, select, a {{¦}}¦}}}}¦{{¦#¦# "
    "¦{n, selectordinal, other {#th}}¦{n}¦{0}¦%d ¦%s¦'¦''¦'{¦|¦[1,2]¦*.a¦*.a;¦yyyy¦MM-¦;;¦&amp;"
    "¦a¦ ¦a. ¦1¦`¦[[¦://¦\\\\n¦\\\\"
)
_HTML = _split(
    '<b>¦</b>¦<br>¦<p>¦<a ¦<a b="¦<a>¦</a>¦<!--¦-->¦<?¦?>¦<code>¦</code>¦&amp;¦&¦<¦>¦a¦ ¦A. ¦\n'
    "¦<script>¦</script>¦<script/>¦<svg>¦<style>¦</style>¦<noscript>¦<![CDATA[¦<img alt=a>¦ alt=a"
    "¦<p dir=ltr lang=en>¦<li translate=no>"
)
_MARKDOWN = _split(
    "*¦**¦_¦~~¦`¦``¦[¦]¦](¦)¦![¦[a](#a)¦[a]¦[a]: #a\n¦[^a]¦[^a]: ¦<¦<a ¦<b>¦</b>¦<!--¦&amp;¦\\¦$"
    "¦$$¦==¦a¦ ¦\t¦\n¦\n\n¦  \n¦# a\n¦#¦{#a}¦> ¦- ¦- a\n¦1. ¦|¦|a¦|a|\n|-|\n¦```\n¦    ¦---\n¦===\n"
    '¦:::a b\n¦!!! a "b"\n¦{{< code >}}\n¦{¦}¦{%¦<Aa>\n¦</Aa>\n¦<Aa b={¦export const a = (\n¦"¦\''
    "¦a.¦a: ¦a=1\n¦[a]\n¦,¦&a ¦*a ¦? "
)
_MARKDOWN_FRAMES = ("@", "# @", "[a](#a)\n\n@", "---\na: @\n---\n", "+++\n@b=1\n+++\n", "<p>@")
_CUE = _split(
    "<i>¦</i>¦<¦<v a>¦{\\i1}¦{\\i0}¦{\\p1}¦{\\p0}¦{¦}¦{\\¦\\N¦\\h¦\n¦a¦ ¦a. ¦- ¦...¦&amp;¦1¦:¦-->¦,"
)
_TIMES = "00:00:01,000 --> 00:00:02,000"
_DIALOGUE = "Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,"
_RUN = "<w:r><w:t>a </w:t></w:r>"
_FIELD = '<w:r><w:fldChar w:fldCharType="{}"/></w:r>'.format
_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_RELATIONSHIPS = '<a><b Type="/officeDocument" Target="word/document.xml"/></a>'

GRAMMARS: dict[FileFormat, Grammar] = {
    "text": Grammar("@", "@\n", ("@", f"{_PLURAL} @"), (*_MESSAGE, "\n")),
    "html": Grammar(
        "<html>@</html>", '<p id="№"><b>Then:</b> @</p>\n', ("@", "<a title='@'>"), _HTML
    ),
    "markdown": Grammar("@", "## Part №\n\n- *Then* [@](#part-№)\n\n", _MARKDOWN_FRAMES, _MARKDOWN),
    "mdx": Grammar("@", "<Note n={№}>\n  *Then:* @\n</Note>\n\n", _MARKDOWN_FRAMES, _MARKDOWN),
    "po": Grammar(
        "@",
        '#: app.c:№\nmsgctxt "№"\nmsgid "@"\nmsgstr ""\n\n',
        (
            'msgid "@"\nmsgstr ""',
            'msgid "%s a"\nmsgid_plural "@"\nmsgstr[0] ""',
            'msgid ""\nmsgstr "@"',
        ),
        (
            *_MESSAGE,
            "<b>",
            "<code>",
            "<a '",
            '"\n"',
            '""',
            "\\1",
            "\\n",
            "Language: ",
            '"\n#, a\n"',
        ),
    ),
    "xliff": Grammar(
        '<xliff version="1.2"><file>@</file></xliff>',
        '<trans-unit id="№"><source><g id="1">Then:</g> @</source></trans-unit>\n',
        (
            "@",
            "<trans-unit><source>@</source></trans-unit>",
            "<unit><segment><source>@</source></segment></unit>",
        ),
        (
            *_MESSAGE,
            *_split(
                '<x/>¦<g>a</g>¦<bx id="1"/>¦<ex id="2"/>¦<sm translate="no"/>¦<!---->¦\n ¦&lt;'
            ),
            "<trans-unit><source>a</source></trans-unit>",
        ),
    ),
    "json": Grammar(
        '{@"end": 1}',
        '"key№": "@",\n',
        ('"a": "@",', '"a": [@1],', '"a_one": "@", "a_other": "%d @",', "@"),
        (*_MESSAGE, *_split('<b>¦<code>¦<a \'¦","a":"¦"a",¦[],¦[¦1,¦{},¦/*¦/**/¦//\n¦"¦\\"¦,')),
    ),
    "yaml": Grammar(
        "en:\n  end: 1\n@",
        "  key№: @\n",
        ('  a: "@"', "  a: |\n    @", "  a: [@]", '  a: {one: "@", other: "%d @"}', "  a: b@", "@"),
        (*_MESSAGE, *_split("\n  b: ¦\n  - ¦- ¦[¦[a],¦&a b,¦*a,¦!a ¦? ¦\n---\n¦ #¦\n    ¦%{n}")),
    ),
    "android": Grammar(
        '<resources xmlns:x="xliff">@</resources>',
        '<string name="key№"><b>Then:</b> @</string>\n',
        (
            "@",
            "<string>@</string>",
            "<string><![CDATA[@]]></string>",
            '<plurals><item quantity="other">%d @</item></plurals>',
        ),
        (
            *_MESSAGE,
            *_split('"¦<b>a</b>¦<b/>¦<x:g>%d</x:g>¦<!---->¦\n ¦&lt;¦<string>a</string>¦\\u0020'),
        ),
    ),
    "strings": Grammar(
        "@",
        '/* Entry № */\n"key№" = "@";\n',
        ('"a" = "@";', '"@";', "/*@*/", "@"),
        (*_MESSAGE, *_split('";"¦a;¦a=a;¦/*¦/**/¦//\n¦"¦\\"¦\\U00e9¦%1$s¦%#¦%%')),
    ),
    "properties": Grammar(
        "@",
        "entry.key№ = @\n",
        ("a=@", "a=@ {0,choice,1#@|1<a}", "@"),
        (
            *_MESSAGE,
            *_split("\n¦\\\n¦\na=¦=¦\\u00e9¦{0,choice,¦{0,choice,1#a}¦{0,choice,1#{¦|1#a¦a=a\n"),
        ),
    ),
    "srt": Grammar("@", f"№\n{_TIMES}\n@\n\n", (f"1\n{_TIMES}\n@", "@"), (*_CUE, f"\n{_TIMES}\n")),
    "vtt": Grammar(
        "WEBVTT\n\n@",
        "00:01.000 --> 00:02.000\n@\n\n",
        ("00:01.000 --> 00:02.000\n@", "@"),
        (*_CUE, "\n00:01.000 --> 00:02.000\n"),
    ),
    "ass": Grammar(
        "[Events]\n@", f"{_DIALOGUE}@\n", (f"{_DIALOGUE}@", "@"), (*_CUE, f"\n{_DIALOGUE}")
    ),
    "docx": Grammar(
        f'<w:document xmlns:w="{_WORD}"><w:body>@</w:body></w:document>',
        '<w:p w:rsidR="№"><w:r><w:rPr><w:b/></w:rPr><w:t>@</w:t></w:r></w:p>',
        (
            "@",
            "<w:p>@</w:p>",
            f"<w:p>{_RUN}<w:r>@</w:r></w:p>",
            "<w:p><w:r><w:t>@</w:t></w:r></w:p>",
        ),
        (
            *_split(
                "<w:p/>¦<w:r/>¦<w:tab/>¦<w:bidi/>¦<w:lang/>¦<w:sectPr/>¦<w:t>a</w:t>¦<!---->¦a¦ ¦😀"
            ),
            *(_RUN, f"<w:p>{_RUN}</w:p>", "<w:r><w:rPr><w:b/></w:rPr><w:t>a</w:t></w:r>"),
            *map(_FIELD, ("begin", "separate", "end")),
        ),
    ),
}
_SUBJECTS = ("My sister", "The doctor", "Our teacher", "A friend", "Her father", "The driver")
_DEEDS = ("has found", "wants to buy", "does not like", "has never seen", "is looking for")
_THINGS = ("the red car", "an old book", "this house", "a small dog", "your keys", "the station")


def ordinary(name: FileFormat, entries: int) -> bytes:
    grammar, rng = GRAMMARS[name], random.Random(0)
    sentences = (" ".join(map(rng.choice, (_SUBJECTS, _DEEDS, _THINGS))) for _ in range(entries))
    body = (
        grammar.entry.replace("№", str(n)).replace("@", f"{s}.") for n, s in enumerate(sentences)
    )
    return as_file(name, "".join(body))


def awkward(name: FileFormat, seed: int, characters: int) -> bytes:
    """One or two long runs, each of a few constructs over and over. The seed chooses them."""
    grammar, rng = GRAMMARS[name], random.Random(seed)
    frame = rng.choice(grammar.frames)
    units = [
        "".join(rng.choices(grammar.constructs, k=rng.choice((1, 1, 2, 3))))
        for _ in range(rng.choice((1, 2)))
    ]
    share = characters // len(units) // frame.count("@")
    return as_file(name, frame.replace("@", "".join(u * (share // len(u)) for u in units) + "a"))


def as_file(name: FileFormat, body: str) -> bytes:
    text = GRAMMARS[name].file.replace("@", body)
    if name != "docx":
        return text.encode()
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", _RELATIONSHIPS)
        archive.writestr("word/document.xml", text)
    return output.getvalue()
