// The glossary: terms that are typed, pasted or read from a TSV file, or the name of one on the server.

import { $, counted, setText } from "./dom.js";
import { onChosen, textOf } from "./files.js";

const SOURCE = /^(source|term)( \w+)?$/, TARGET = /^(target|translation)( \w+)?$/, CODE = /^[a-z]{2}([-_]\w{2,4})?$/;
const LETTERS = [..."abcdefghijklmnopqrstuvwxyz"], IN_ENGLISH = new Intl.DisplayNames("en", { type: "language", fallback: "none" });
const LANGUAGES = new Set(LETTERS.flatMap((first) => LETTERS.map((second) => IN_ENGLISH.of(first + second)?.toLowerCase())));

let listener;

export function onGlossary(given) {
  listener = given;
  for (const id of ["terms", "glossary-name"]) $(id).addEventListener("input", changed);
  onChosen($("open-terms"), $("terms-file"), loadGlossary);
  summarise();
}

/** The request's `glossary` field: an object, a name, or undefined. */
export function glossary() {
  const { terms } = parse($("terms").value);
  return terms.size ? Object.fromEntries(terms) : $("glossary-name").value.trim() || undefined;
}

export async function loadGlossary(file) {
  const text = await textOf(file);
  $("glossary").open = true;
  if (text === null) return setText($("terms-problem"), `${file.name} is not text in UTF-8 or UTF-16.`);
  $("terms").value = text;
  changed();
}

function changed() {
  summarise();
  listener();
}

/** A closed glossary still says that it is in use, and whether any of it is not. */
function summarise() {
  const { terms, problems } = parse($("terms").value);
  const used = terms.size ? counted(terms.size, "term") : $("glossary-name").value.trim();
  const parts = [used, problems.length && `${counted(problems.length, "line")} left out`].filter(Boolean);
  $("glossary-summary").textContent = parts.length ? `Glossary: ${parts.join(", ")}` : "Glossary";
  $("glossary-name").disabled = terms.size > 0;
  setText($("terms-problem"), problems.slice(0, 3).join("\n"));
}

/**
 * A line is a term and its translation, with a tab between them, as in the TSV files that the server reads.
 * The Tab key moves the focus, so = will do too.
 */
function parse(text) {
  const terms = new Map(), problems = [];
  let columns;
  for (const [index, line] of text.split("\n").entries()) {
    if (!line.trim() || (line.startsWith("#") && !line.trimEnd().includes("\t"))) continue;
    const cells = (line.includes("\t") ? line.split("\t").map(unquoted) : line.split(/=(.*)/)).map((cell) => cell.trim());
    if (!columns) {
      const heading = headedColumns(cells.map((cell) => cell.toLowerCase()));
      if (heading?.length > 2) return { terms, problems: [`The heading names ${heading.length} languages; keep two of the columns.`] };
      columns = heading ?? [0, 1];
      if (heading) continue;
    }
    const [term, translation] = columns.map((at) => cells[at]);
    if (!term || !translation) {
      problems.push(`Line ${index + 1} is left out: it needs a term, then = or a tab, then its translation.`);
    } else if (terms.has(term) && terms.get(term) !== translation) {
      problems.push(`Line ${index + 1} is left out: its term already has a translation.`);
    } else {
      terms.set(term, translation);
    }
  }
  return { terms, problems };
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
