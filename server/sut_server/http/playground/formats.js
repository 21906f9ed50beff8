// What the page knows of each text format:
//   label     its name in the menus
//   suffixes  of its files
//   names     if given, found in the name of each of its files, since other files have the same suffix
//   sign      found in a text that is probably in this format. The first format whose sign is found is suggested
//   landmark  something that a translation has as many of as its source, so that counting them measures progress
//   sample    a short text, which is shown until the user enters their own

const LINE_OR_SENTENCE = /[.!?]\s+|\n\s*/g;

export const FORMATS = {
  text: {
    label: "Plain text",
    suffixes: [".txt"],
    landmark: LINE_OR_SENTENCE,
    sample: "Where is the station? My sister told me that the last train leaves at 22:45.",
  },
  mdx: {
    label: "MDX",
    suffixes: [".mdx"],
    sign: /^import \w+ from ["'].*\n\n[#<]/m,
    landmark: LINE_OR_SENTENCE,
    sample: 'import Note from "./note";\n\n<Note>\n  The train is **late**.\n</Note>\n',
  },
  markdown: {
    label: "Markdown",
    suffixes: [".md", ".markdown"],
    sign: /^```|\]\((https?:|[/#])/m,
    landmark: LINE_OR_SENTENCE,
    sample: "# Welcome\n\nPlease read [the rules](/rules)\nbefore you run `make`.\n",
  },
  po: {
    label: "PO (gettext)",
    suffixes: [".po", ".pot"],
    sign: /^msgstr "/m,
    landmark: /^msgid /gm,
    sample: 'msgid "Open the door."\nmsgstr ""\n\n#, c-format\nmsgid "I have %d new books."\nmsgstr ""\n',
  },
  xliff: {
    label: "XLIFF",
    suffixes: [".xlf", ".xliff"],
    sign: /<xliff\s/,
    landmark: /source>/g,
    sample: `<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
  <file original="app" datatype="plaintext" source-language="en"><body>
    <trans-unit id="1"><source>Open the door.</source></trans-unit>
  </body></file>
</xliff>
`,
  },
  json: {
    label: "JSON",
    suffixes: [".json", ".jsonc", ".arb"],
    sign: /^\s*\{\s*"[^"\n]*"\s*:/,
    landmark: /"\s*[:,]/g,
    sample: '{\n  "greeting": "Good morning, {name}!",\n  "help": "Can I help you?"\n}\n',
  },
  yaml: {
    label: "YAML",
    suffixes: [".yaml", ".yml"],
    sign: /^(---\s+)?(#.*\s+)*[a-z][\w-]*:\r?\n +[\w-]+:\s/,
    landmark: /^ *[\w-]+:/gm,
    sample: 'en:\n  greeting: "Good morning, %{name}!"\n  books:\n    one: I have one book.\n    other: I have %{count} books.\n',
  },
  android: {
    label: "Android strings",
    suffixes: [".xml"],
    names: /^(?!donottranslate).*(string|plural|array)/i,
    sign: /<resources[\s>]/,
    landmark: /<\/(string|item)>/g,
    sample: `<resources>
  <string name="greeting">Good morning, %1$s!</string>
  <plurals name="books">
    <item quantity="one">I have one book.</item>
    <item quantity="other">I have %d books.</item>
  </plurals>
</resources>
`,
  },
  strings: {
    label: "Apple strings",
    suffixes: [".strings"],
    sign: /^"[^"\n]*" ?= ?".*";\s*$/m,
    landmark: /"\s*;/g,
    sample: '/* Shown at the start */\n"greeting" = "Good morning, %@!";\n"help" = "Can I help you?";\n',
  },
  properties: {
    label: "Java properties",
    suffixes: [".properties"],
    sign: /^([#!].*\s+)*([a-z][\w-]*\.[\w.-]+ ?=.*(\s+|$)){2}/,
    landmark: /^[\w.-]+ *[=:]/gm,
    sample: "app.greeting=Good morning, {0}!\napp.help=Can I help you?\n",
  },
  vtt: {
    label: "WebVTT subtitles",
    suffixes: [".vtt"],
    sign: /^WEBVTT/,
    landmark: /-->/g,
    sample: "WEBVTT\n\n00:01.000 --> 00:03.500\nMy sister told me that\nthe train is late.\n",
  },
  srt: {
    label: "SRT subtitles",
    suffixes: [".srt"],
    sign: /^\d\d:\d\d:\d\d,\d+ -->/m,
    landmark: /-->/g,
    sample: "1\n00:00:01,000 --> 00:00:03,500\nMy sister told me that\nthe train is late.\n",
  },
  ass: {
    label: "ASS subtitles",
    suffixes: [".ass", ".ssa"],
    sign: /^\[Script Info\]/,
    landmark: /^Dialogue:/gm,
    sample: String.raw`[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:01.00,0:00:03.50,Default,,0,0,0,,The train is {\i1}late{\i0}.
`,
  },
  html: {
    label: "HTML",
    suffixes: [".html", ".htm", ".xhtml"],
    sign: /<\/[a-z][\w-]*>|<(br|hr|img|!doctype)[\s/>]/i,
    landmark: /<\//g,
    sample: '<h1>Welcome</h1>\n<p>Please read <a href="/rules">the rules</a> before you begin.</p>\n',
  },
};

export const LOGIC_SAMPLE = "( a ( and ( not b ) ) ) ; ( ( not b ) ( or c ) )";

/** The format that a text seems to be in, if that is not plain text. */
export function likelyFormat(text) {
  return Object.keys(FORMATS).find((name) => FORMATS[name].sign?.test(text));
}

export function formatOfFile({ name }) {
  const format = Object.keys(FORMATS).find((format) => FORMATS[format].suffixes.some((suffix) => name.toLowerCase().endsWith(suffix)));
  return FORMATS[format]?.names?.test(name) === false ? undefined : format;
}
