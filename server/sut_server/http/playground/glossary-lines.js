// Reads a glossary's terms from typed lines or from a spreadsheet's file, and writes them as lines.
// A file is read by the rules of sut_runtime/segmentation/glossary_file.py, and a test compares the two.

const FIRST_ROWS = 20; // these show the separator, and may hold a title and a heading
const SOURCE = /^(source|term)([ _]\w+)?$/, TARGET = /^(target|translation)([ _]\w+)?$/, CODE = /^[a-z]{2}([-_]\w{2,4})?$/;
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
  let rows = [...rowsOf(text, separator)];
  const heading = headingOf(rows), columns = heading ? headedColumns(heading.cells) : [0, 1];
  if (columns.length > 2) return { terms, problems: [`Line ${heading.number} names ${columns.length} languages; keep two of the columns.`] };
  const width = (heading ?? rows[0])?.cells.length;
  if (heading) {
    // What stands above a heading is a title, unless it was typed as a term.
    const above = heading.followsGap ? undefined : rows[rows.indexOf(heading) - 1];
    if (above && isPair(above) && !above.cells[0].startsWith("#")) problems.push(`Line ${above.number} is left out: it stands above the heading.`);
    rows = rows.filter(({ number, line, cells }) => (number < heading.number ? cells.length < 2 && typedPair(line).length : `${cells}` !== `${heading.cells}`));
  }
  for (const { number, line, cells } of rows) {
    const [term, translation] = cells.length > 1 ? columns.map((at) => cells[at]) : typedPair(line);
    if (!term || !translation) {
      problems.push(`Line ${number} is left out: it needs a term, then one = or a tab, then its translation.`);
    } else if (separator !== "\t" && width > 1 && cells.slice(width).some(Boolean)) {
      problems.push(`Line ${number} is left out: it has more cells than the first row. Put double quotes around a cell that holds "${separator}".`);
    } else if (terms.has(term) && terms.get(term) !== translation) {
      problems.push(`Line ${number} is left out: its term already has a translation.`);
    } else {
      terms.set(term, translation);
    }
  }
  return { terms, problems };
}

/** A file's separator is the one that shows a heading, or else that splits the most rows. It is the tab if most rows have one. */
export function readTermsFile(text) {
  const [tab, semicolon, comma] = ["\t", ";", ","].map((separator) => {
    const rows = [...rowsOf(text, separator)].slice(0, FIRST_ROWS), split = rows.filter(isPair).length;
    const settled = separator === "\t" && split > rows.length / 2;
    return { separator, fit: settled ? Infinity : split + (headingOf(rows) ? FIRST_ROWS : 0) };
  });
  const best = [tab, semicolon, comma].reduce((first, other) => (other.fit > first.fit ? other : first));
  const isTie = best === semicolon && semicolon.fit === comma.fit;
  const tie = { terms: new Map(), problems: ["Both commas and semicolons could separate its columns. Add a heading, source,target or source;target."] };
  const table = isTie ? tie : readTerms(text, best.separator), typed = readTerms(text);
  return table.problems.length && !typed.problems.length ? typed : table; // a file may also hold typed lines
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

/** The rows that are neither empty nor comments, each with the number of its first line. A quoted cell may hold separators and line ends. */
function* rowsOf(text, separator) {
  const cell = new RegExp(`( *${QUOTED}|[^${separator}\n]*)(${separator}|\n)`, "gy");
  let number = 1, line = "", cells = [], followsGap = false;
  for (const [whole, content, end] of `${text.replace(/\r\n?/g, "\n")}\n`.matchAll(cell)) {
    line += whole;
    cells.push(unquoted(content.trimStart()).trim());
    if (end !== "\n") continue;
    const isGap = !cells.slice(1).some(Boolean) && /^($|#|sep=)/.test(cells[0]);
    if (!isGap) yield { number, line, cells, followsGap };
    number += line.split("\n").length - 1;
    [line, cells, followsGap] = ["", [], isGap];
  }
}

function isPair({ cells }) {
  return cells.filter(Boolean).length > 1;
}

function headingOf(rows) {
  return rows.slice(0, FIRST_ROWS).find(({ cells }) => headedColumns(cells));
}

/** The terms' column and their translations', if these cells are a heading such as "Source, Target" or "English, German". */
function headedColumns(row) {
  const cells = row.map((cell) => cell.toLowerCase());
  const where = (test) => [...cells.keys()].filter((at) => test(cells[at]));
  const [sources, targets] = [SOURCE, TARGET].map((pattern) => where((cell) => pattern.test(cell)));
  if (sources.length && targets.length) return [sources[0], targets[0]];
  const hasCodes = cells.some((cell) => cell.startsWith("en") && CODE.test(cell));
  const languages = where((cell) => (hasCodes ? cell !== "id" && CODE.test(cell) : LANGUAGES.has(cell.split(" (")[0])));
  return new Set(languages.map((at) => cells[at].split(" (")[0])).size > 1 ? languages : undefined;
}

/** A spreadsheet puts some cells in quotes, and doubles the quotes inside them. */
function unquoted(cell) {
  return /^"([^"]|"")*"$/.test(cell) ? cell.slice(1, -1).replaceAll('""', '"') : cell;
}
