// Reads a glossary's terms from typed lines or from a spreadsheet's file, and writes them as lines.

const SOURCE = /^(source|term)( \w+)?$/, TARGET = /^(target|translation)( \w+)?$/, CODE = /^[a-z]{2}([-_]\w{2,4})?$/;
const LETTERS = [..."abcdefghijklmnopqrstuvwxyz"], IN_ENGLISH = new Intl.DisplayNames("en", { type: "language", fallback: "none" });
const LANGUAGES = new Set(LETTERS.flatMap((first) => LETTERS.map((second) => IN_ENGLISH.of(first + second)?.toLowerCase())));

// A typed line is two sides with = or an arrow between them. A side that itself holds one of those must be in double quotes.
const QUOTED = '"(?:[^"]|"")*"', SIDE = `${QUOTED}|[^"=→>\\s](?:(?!->)[^=→])*?`;
const TYPED_LINE = new RegExp(`^(${SIDE})\\s*(?:<?[-=]+>|:?=|→)\\s*(${SIDE})[,;]?$`);

/**
 * Returns {terms, problems}: a Map of the terms, and a sentence for each line that is left out.
 * A line with a tab in it was pasted from a spreadsheet. A file may have another `separator` between its cells.
 */
export function readTerms(text, separator = "\t") {
  const terms = new Map(), problems = [];
  let columns; // of the terms and of their translations, from the first row that fills two cells
  for (const { number, line, cells } of rowsOf(text, separator)) {
    if (!cells.some(Boolean) || (line.startsWith("#") && !cells.slice(1).some(Boolean))) continue;
    if (!columns && cells.filter(Boolean).length > 1) {
      const heading = headedColumns(cells.map((cell) => cell.toLowerCase()));
      if (heading?.length > 2) return { terms, problems: [`Line ${number} names ${heading.length} languages; keep two of the columns.`] };
      columns = heading ?? [0, 1];
      if (heading && !terms.size) problems.length = 0; // what stood above the heading was a title
      if (heading) continue;
    }
    const [term, translation] = cells.length > 1 ? (columns ?? [0, 1]).map((at) => cells[at]) : typedPair(line);
    if (!term || !translation) {
      problems.push(`Line ${number} is left out: it needs a term, then one = or a tab, then its translation.`);
    } else if (terms.has(term) && terms.get(term) !== translation) {
      problems.push(`Line ${number} is left out: its term already has a translation.`);
    } else {
      terms.set(term, translation);
    }
  }
  return { terms, problems };
}

/** A file's separator is the one under which the most terms can be read. */
export function readTermsFile(text) {
  const readings = ["\t", ";", ","].map((separator) => readTerms(text, separator));
  return readings.reduce((best, reading) => (reading.terms.size > best.terms.size ? reading : best));
}

/** A line that `readTerms` reads back as this term and translation. */
export function termLine(pair) {
  const [term, translation] = pair.map((side) => side.replace(/\s+/g, " "));
  const plain = `${term} = ${translation}`;
  if (readTerms(plain).terms.get(term) === translation) return plain;
  return [term, translation].map((side) => `"${side.replaceAll('"', '""')}"`).join(" = ");
}

function typedPair(line) {
  const sides = line.trim().match(TYPED_LINE)?.slice(1) ?? [];
  return sides.map((side) => (side.startsWith('"') ? unquoted(side) : side.replace(/^['‘‚“„«](.+)['’‘”“»]$/, "$1")).trim());
}

/** The rows of a table, each with the number of its first line. A quoted cell may hold separators and line ends. */
function* rowsOf(text, separator) {
  const cell = new RegExp(`(${QUOTED}|[^${separator}\n]*)(${separator}|\n)`, "gy");
  let number = 1, line = "", cells = [];
  for (const [whole, content, end] of `${text.replace(/\r\n?/g, "\n")}\n`.matchAll(cell)) {
    line += whole;
    cells.push(unquoted(content).trim());
    if (end !== "\n") continue;
    yield { number, line, cells };
    number += line.split("\n").length - 1;
    [line, cells] = ["", []];
  }
}

/** The terms' column and their translations', if these cells are a heading such as "Source, Target" or "English, German". */
function headedColumns(cells) {
  const where = (test) => [...cells.keys()].filter((at) => test(cells[at]));
  const [sources, targets] = [SOURCE, TARGET].map((pattern) => where((cell) => pattern.test(cell)));
  if (sources.length && targets.length) return [sources[0], targets[0]];
  const hasCodes = cells.some((cell) => cell.startsWith("en") && CODE.test(cell));
  const languages = where((cell) => (hasCodes ? cell !== "id" && CODE.test(cell) : LANGUAGES.has(cell.split(" (")[0])));
  return new Set(languages.map((at) => cells[at])).size > 1 ? languages : undefined;
}

/** A spreadsheet puts some cells in quotes, and doubles the quotes inside them. */
function unquoted(cell) {
  return /^"([^"]|"")*"$/.test(cell) ? cell.slice(1, -1).replaceAll('""', '"') : cell;
}
