// A short text in each format. One is shown until the user enters their own.

export const SAMPLES = {
  text: "Where is the station? My sister told me that the last train leaves at 22:45.",
  html: '<h1>Welcome</h1>\n<p>Please read <a href="/rules">the rules</a> before you begin.</p>\n',
  markdown: "# Welcome\n\nPlease read [the rules](/rules)\nbefore you run `make`.\n",
  po: 'msgid "Open the door."\nmsgstr ""\n\n#, c-format\nmsgid "I have %d new books."\nmsgstr ""\n',
  xliff: `<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
  <file original="app" datatype="plaintext" source-language="en"><body>
    <trans-unit id="1"><source>Open the door.</source></trans-unit>
  </body></file>
</xliff>
`,
  json: '{\n  "greeting": "Good morning, {name}!",\n  "help": "Can I help you?"\n}\n',
  srt: "1\n00:00:01,000 --> 00:00:03,500\nMy sister told me that\nthe train is late.\n",
  vtt: "WEBVTT\n\n00:01.000 --> 00:03.500\nMy sister told me that\nthe train is late.\n",
  ass: String.raw`[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:01.00,0:00:03.50,Default,,0,0,0,,The train is {\i1}late{\i0}.
`,
};

export const LOGIC_SAMPLE = "( a ( and ( not b ) ) ) ; ( ( not b ) ( or c ) )";
