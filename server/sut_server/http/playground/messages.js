// The server's warnings and errors, reworded for someone who sees this page and not the API.

const QUOTED_WORDS = 6, QUOTED_CHARACTERS = 60;
// What stands around the words in a line of a PO, JSON or ASS file, and any tag.
const SYNTAX = /^(msgid\w* |"[^"]*"\s*:\s*)"|",?$|^Dialogue:([^,]*,){9}|<[^<>]*>/g;
const PLACES = / \(the segment at (.+?)( and \d+ more)?\)$/;

// What only a program or the server's operator can use, and the words that take its place.
const REWORDINGS = [
  [/give its format \(--format\).*/, "choose its format in the menu under the file"],
  [/ \(--[\w-]+\)|, with "model": "[^"]*" on \S+/g, ""],
  [/\bmax_tokens\b/g, "the token limit"],
  [/\bhalting_threshold\b/g, "the halting threshold"],
  [/\bresponse_format\.json_schema\.schema\b|\bresponse_format\b/g, "the schema"],
  [/^the body\b/, "what was sent"],
];

// The first entry whose pattern matches an error's "code param message" says what to do about it here.
const ADVICE = [
  [/\b(max|min)_tokens\b/, "Change the Token limit, under Options."],
  [/^\S+ (temperature|seed) /, "Change it under Options."],
  [/^\S+ response_format\b/, "Change the schema under Options."],
  [/^\S+ glossary /, "Change it under Glossary."],
  [/^\S+ model |^model_/, "You can choose a model in the Model menu."],
  [/^\S+ messages |^context_length_exceeded/, "Shorten the message, or start a New chat."],
  [/^too_large/, "Send less at a time."],
  [/--encoding\b|^\S+ encoding |not \S+ text;/, "Name the file's encoding in the Encoding box."],
];

/** The page's user cannot set the server's flags, so advice about the page's controls replaces any mention of them. */
export function errorNotice({ message, code, param }) {
  if (!code) return `Error: ${message}`; // an error without a code comes from the page, not the server
  const advice = ADVICE.find(([pattern]) => pattern.test(`${code} ${param} ${message}`))?.[1] ?? "";
  return `Error: ${reworded(message)}. ${advice}`.trim();
}

/** The server names places in `source` by character or by line. This quotes the words that stand there. */
export function warningNotice({ code, message }, source) {
  if (code === "budget_ignored") return `Warning: ${reworded(message)}.`;
  const [, places, more = ""] = message.match(PLACES) ?? [];
  const cause = message.replace(PLACES, "");
  if (!source) return `Warning: ${message}.`;
  if (!places) return `Warning: ${message.replace(/(?<=at )character (\d+)/, (_, at) => quoteAt(source, at))}.`;
  if (places.startsWith("line ")) {
    const lines = source.split(/\r\n?|\n/);
    const quoted = places.replace(/line (\d+)/g, (place, number) => `${place} (${quote(lines[number - 1] ?? "")})`);
    return `Warning: ${cause}. See ${quoted}${more}.`;
  }
  // After a pivot, these are offsets into the text between the two models, which the page never sees.
  if (message.startsWith("from the text in ")) return `Warning: ${cause}.`;
  return `Warning: ${cause}. See ${places.match(/\d+/g).map((at) => quoteAt(source, at)).join(", ")}${more}.`;
}

function reworded(message) {
  const plain = REWORDINGS.reduce((text, [pattern, words]) => text.replace(pattern, words), message);
  const [cause, ...rest] = plain.replace(/\.$/, "").split(/(?=[;.] )/);
  return cause + rest.filter((clause) => !/[ (`]--[a-z]/.test(clause)).join("");
}

/** The server counts code points, and a string counts UTF-16 units. */
function quoteAt(source, offset) {
  return quote(Array.from(source).slice(offset, Number(offset) + 1000).join(""));
}

/** The first words of a text's first sentence. Markup is left out, unless there is nothing else. */
function quote(text) {
  const [line] = text.trim().split(/\n|<\/(?:p|h\d|li|td|div)>/);
  const [sentence] = (line.trim().replace(SYNTAX, "").replace(/\s+/g, " ").trim() || line).split(/\.(?:\s|$)|(?<=[!?])\s/);
  const start = sentence.split(" ").slice(0, QUOTED_WORDS).join(" ");
  const shown = Array.from(start).slice(0, QUOTED_CHARACTERS).join("");
  return `“${shown}${shown.length < sentence.length ? "…" : ""}”`;
}
