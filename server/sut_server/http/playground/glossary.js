// The glossary: terms that are typed, pasted or loaded from a file, or the name of one on the server.

import { $, counted, setText } from "./dom.js";
import { onChosen, textOf } from "./files.js";
import { readTerms, readTermsFile, termLine } from "./glossary-lines.js";

const LISTED_PROBLEMS = 3;

let listener;

export function onGlossary(given) {
  listener = given;
  for (const id of ["terms", "glossary-name"]) $(id).addEventListener("input", () => changed());
  onChosen($("open-terms"), $("terms-file"), loadGlossary);
  summarise();
}

/** The request's `glossary` field: an object, a name, or undefined. */
export function glossary() {
  const { terms } = readTerms($("terms").value);
  return terms.size ? Object.fromEntries(terms) : $("glossary-name").value.trim() || undefined;
}

/** Adds a file's terms below those that are already there. */
export async function loadGlossary(file) {
  const text = await textOf(file);
  $("glossary").open = true;
  if (text === null) return summarise([`${file.name} is not text in UTF-8 or UTF-16. In Excel, save it as CSV UTF-8.`]);
  const { terms, problems } = readTermsFile(text), present = readTerms($("terms").value).terms;
  const added = [...terms].filter(([term, translation]) => present.get(term) !== translation);
  $("terms").value = [$("terms").value.trimEnd(), ...added.map(termLine)].filter(Boolean).join("\n");
  changed(terms.size || problems.length ? problems.map((problem) => `${file.name}: ${problem}`) : [`${file.name} holds no terms.`]);
}

function changed(fileProblems) {
  summarise(fileProblems);
  listener();
}

/** A closed glossary still says that it is in use, and whether any of it is not. */
function summarise(fileProblems = []) {
  const { terms, problems } = readTerms($("terms").value);
  const used = terms.size ? counted(terms.size, "term") : $("glossary-name").value.trim();
  const parts = [used, problems.length && `${counted(problems.length, "line")} left out`].filter(Boolean);
  $("glossary-summary").textContent = parts.length ? `Glossary: ${parts.join(", ")}` : "Glossary";
  $("glossary-name").disabled = terms.size > 0;
  const listed = [...fileProblems, ...problems], unlisted = listed.splice(LISTED_PROBLEMS);
  if (unlisted.length) listed.push(`And ${counted(unlisted.length, "more line")}.`);
  setText($("terms-problem"), listed.join("\n"));
}
