"""Writes a list of sentences in each format, and makes the changes that a person might."""

import itertools
import json
import re
from collections.abc import Callable
from typing import NamedTuple

import yaml


class Sentence(NamedTuple):
    number: int  # It gives the key, and the kind of block.
    text: str


class Writer(NamedTuple):
    suffix: str
    write: Callable[[list[Sentence]], str]
    # Each is a pattern, and what a person puts in front of a match. MARK stands for their words.
    additions: list[tuple[str, str]]
    removal: str  # a pattern of what a person may delete, or swap with another like it


def markdown(sentences):
    blocks = (
        "{}\n\n",
        "## {}\n\n",
        "- {}\n",
        "- {}\n",
        "{}\n\n```\ncode\n\nmore\n```\n\n",
        "> {}\n\n",
    )
    text = "".join(blocks[number % len(blocks)].format(text) for number, text in sentences)
    return re.sub(r"(?m)^(- .*\n)(?=[^-])", r"\1\n", text)


def html(sentences, gap="\n"):
    blocks = ("<p>{}</p>", "<h2>{}</h2>", "<div><p><b>{}</b></p></div>", "<p>{}</p><hr>")
    body = "".join(blocks[number % len(blocks)].format(text) + gap for number, text in sentences)
    return f'<html lang="en">{gap}<body>{gap}{body}</body>{gap}</html>\n'


def subtitles(sentences):
    return "".join(
        f"{index}\n00:{number % 60:02}:00,000 --> 00:{number % 60:02}:02,000\n{text}\n\n"
        for index, (number, text) in enumerate(sentences, 1)
    )


def tree(sentences):
    """Some are at the top, some in a group, some in lists, and some are plurals."""
    top = {}
    for number, text in sentences:
        if number % 6 == 0:
            top.setdefault("group", {})[f"k{number}"] = text
        elif number % 6 == 1:
            top.setdefault("list", []).append(text)
        elif number % 6 == 2:
            top.setdefault("cards", []).append({"title": text, "width": number})
        elif number % 6 == 3:
            top[f"k{number}"] = {"one": f"{{count}} {text}", "other": f"{{count}} all {text}"}
        else:
            top[f"k{number}"] = text
    return top


def po(sentences):
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
    plural = 'msgid_plural "%d {}"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    return header + "".join(
        f'\n#: app.c:{number}\nmsgctxt "k{number}"\nmsgid "{text}"\n'
        + ('msgstr ""\n' if number % 3 else plural.format(text))
        for number, text in sentences
    )


def xliff(sentences):
    units = "".join(
        f'\n  <trans-unit id="k{number}">\n    <source>{text}</source>\n  </trans-unit>'
        for number, text in sentences
    )
    return f'<xliff version="1.2"><file original="a"><body>{units}\n</body></file></xliff>\n'


def xliff_2(sentences):
    groups = itertools.groupby(
        sorted(sentences, key=lambda s: s.number % 2), lambda s: s.number % 2
    )
    unit = '\n  <unit id="k{}"><segment><source>{}</source></segment></unit>'
    body = "".join(
        f'\n <group id="g{name}">{"".join(itertools.starmap(unit.format, group))}\n </group>'
        for name, group in groups
    )
    return f'<xliff version="2.0" srcLang="en"><file id="a">{body}\n</file></xliff>\n'


def android(sentences):
    item = "\n        <item{}>{}</item>".format
    elements, array = ['<string name="id" translatable="false">Never</string>'], ""
    for number, text in sentences:
        forms = item(' quantity="one"', f"%d {text}") + item(' quantity="other"', f"%d all {text}")
        if number % 3 == 0:
            elements.append(f'<plurals name="k{number}">{forms}\n    </plurals>')
        elif number % 3 == 1:
            array += item("", text)
        else:
            elements.append(f'<!-- On {number} -->\n    <string name="k{number}">{text}</string>')
    elements += [f'<string-array name="list">{array}\n    </string-array>'] * bool(array)
    return "<resources>" + "".join(f"\n    {each}" for each in elements) + "\n</resources>\n"


def lines(pattern):
    return lambda sentences: "".join(itertools.starmap(pattern.format, sentences))


_LINE = r"(?m)^(?=.*Senten)"
_MEMBER = r'(?m)^(?= *"k\d+": )'
WRITERS = {
    "markdown": Writer(
        ".md",
        markdown,
        [
            (_LINE, "MARK\n\n"),
            (_LINE, "MARK\n"),
            ("(?=saysen)", "MARK\n\n"),
            ("(?m)^(?=more)", "MARK\n"),
        ],
        r"(?m)^.*Senten.*\n",
    ),
    "text": Writer(".txt", lines("{1}\n"), [(_LINE, "MARK\n")], r".+\n"),
    "html": Writer(
        ".html", html, [(_LINE, "<p>MARK</p>\n"), (_LINE, "<!-- MARK -->")], r"<h2>.*?</h2>"
    ),
    "minified html": Writer(
        ".html", lambda all_: html(all_, ""), [("(?=<h2>)", "<p>MARK</p>")], r"<h2>.*?</h2>"
    ),
    "srt": Writer(
        ".srt",
        subtitles,
        [(_LINE, "MARK\n"), (r"(?m)^(?=\d+\r?$)", "0\n01:00:00,000 --> 01:00:01,000\nMARK\n\n")],
        r"(?m)^\d+\r?\n.*-->.*\n(?:\S.*\n)+\r?\n",
    ),
    "json": Writer(
        ".json",
        lambda all_: json.dumps(tree(all_), indent=2) + "\n",
        [
            (_MEMBER, '"MARK": "x",\n'),
            (_MEMBER, "// MARK\n"),
            ('(?m)^(?= *"other")', '"zero": "MARK",\n'),
            (r'(?m)^(?= *"Senten.*",?\r?$)', '"MARK",\n'),
            (r'(?m)(?<=\.",)(?=\r?$)', " /* MARK */"),
        ],
        r'(?m)^ *(?:"k\d+": )?"Senten.*,\r?\n',
    ),
    "po": Writer(
        ".po",
        po,
        [("(?m)^(?=#: )", "# MARK\n"), ("(?m)^(?=#: )", 'msgid "MARK"\nmsgstr "x"\n\n')],
        r"(?m)^#: (?:.*\S.*\n)+",
    ),
    "xliff": Writer(
        ".xlf",
        xliff,
        [("(?=</trans-unit>)", "<note>MARK</note>"), ("(?=</?trans-unit)", "<!-- MARK -->")],
        r"(?s)<trans-unit.*?</trans-unit>",
    ),
    "yaml": Writer(
        ".yml",
        lambda all_: "---\n" + yaml.safe_dump({"en": tree(all_)}, sort_keys=False, width=200),
        [(r"(?m)^(?=  k\d+:)", "  MARK: x\n"), (r"(?m)^(?= +k\d+:)", "# MARK\n")],
        r"(?m)^  (?:k\d+:|-) Senten.*\n",
    ),
    "android": Writer(
        ".strings.xml",
        android,
        [
            ("(?=<plurals)", '<string name="MARK">x</string>'),
            ("(?=<string|<item)", "<!-- MARK -->"),
        ],
        "<string .*?</string>",
    ),
    "strings": Writer(
        ".strings",
        lines('/* On {0} */\n"k{0}" = "{1}";\n\n'),
        [(_LINE, '"MARK" = "x";\n'), (_LINE, "// MARK\n")],
        r'(?m)^"k.*\n',
    ),
    "properties": Writer(
        ".properties", lines("k{}={}\n"), [(_LINE, "MARK=x\n"), (_LINE, "# MARK\n")], r"(?m)^k.*\n"
    ),
    "xliff 2": Writer(".xlf", xliff_2, [("(?=<unit)", "<!-- MARK -->")], r"<unit.*?</unit>"),
}
