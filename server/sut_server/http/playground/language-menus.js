// The menus of source and target languages, and the button that swaps them.

import { connection } from "./connection.js";
import { $, offer, setText, setUsable } from "./dom.js";
import { AUTO, languageName, sources, targets } from "./languages.js";
import { keep } from "./memory.js";

// The source and the target that the user chose. They are kept while the chosen model lacks them.
const wanted = keep("languages", () => wanted) ?? {};

export function onLanguages(listener) {
  for (const side of ["source", "target"]) {
    $(side).addEventListener("change", () => {
      wanted[side] = $(side).value;
      listener();
    });
  }
}

export function wantLanguages(source, target) {
  Object.assign(wanted, { source, target });
}

/**
 * Offers the languages of `model`, or with none those of the whole server.
 * Until the user chooses, the pair is one of the `preferred` models', if they have one.
 */
export function offerLanguages(model, preferred) {
  const pairs = model ? new Map(sources(model).map((code) => [code, targets(model, code)])) : connection.pairs;
  const from = [...pairs.keys()].filter((code) => pairs.get(code).length), favoured = preferred.flatMap(sources);
  const source = fill("source", from.length > 1 ? [...from, AUTO] : from, [favoured.includes("en") && "en", ...favoured, "en"]);
  setText($("input-name"), heading("source", "From", "Text"));
  const into = source === AUTO ? [...new Set([...pairs.values()].flat())] : pairs.get(source) ?? [];
  fill("target", into, [$("target").value, ...preferred.flatMap((each) => targets(each, source))]);
  setText($("output-name"), heading("target", "Into", model ? "Output" : "Translation"));
  $("input").lang = source === AUTO ? "" : source;
}

/** Shows the swap button if the server has any pair in both directions. Returns whether the present pair can be swapped. */
export function offerSwap(source) {
  const { pairs } = connection, isServed = (from, into) => Boolean(pairs.get(from)?.includes(into));
  const swappable = isServed($("target").value, source);
  $("swap").hidden = ![...pairs].some(([from, all]) => all.some((into) => isServed(into, from)));
  $("swap").title = swappable ? "Swap the languages" : "This server does not translate in the other direction";
  setUsable($("swap"), swappable);
  return swappable;
}

/** Selects the user's choice, or else the first of `defaults` that is among `codes`. Returns the selected code. */
function fill(side, codes, defaults) {
  const choices = codes.map((code) => [code, languageName(code)]);
  choices.sort((a, b) => (b[0] === AUTO) - (a[0] === AUTO) || a[1].localeCompare(b[1]));
  $(side).hidden = codes.length < 2;
  return offer($(side), choices, [wanted[side], ...defaults, ...codes].find((code) => codes.includes(code)));
}

/** The text above a pane: the name of the only language, or else the word that stands before the menu. */
function heading(side, beforeMenu, withNoLanguage) {
  if (!$(side).value) return withNoLanguage;
  return $(side).hidden ? languageName($(side).value) : beforeMenu;
}
