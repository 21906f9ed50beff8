// Text, coloured by the steps that each token ran, by whether a draft proposed it, or by the stage of a cascade that wrote each segment.

import { halts } from "./budget.js";
import { element } from "./dom.js";
import { chooseToken, LONGEST_TRACED, wantsTrace } from "./trace.js";

const LONGEST_COLOURED = 20_000; // characters; a record for each token makes a reply many times larger

/** The request fields that make the server send what `coloured` needs. */
export function detailFields(text, models) {
  const details = text.length <= LONGEST_COLOURED && models.some(coloursTokens);
  return details && wantsTrace() && text.length <= LONGEST_TRACED ? { details, trace: true } : { details };
}

/** What a model's colours mean. Nothing, if all its tokens run every step. */
export function legend(model) {
  if (model?.stages) return ["Written by", ...model.stages.map(({ name }) => stageChip(name, name, model)), "(small to large)"];
  if (model?.draft) return ["Written by", draftChip(model.draft, true, model), draftChip(model.id, false, model)];
  if (!halts(model)) return [];
  return ["Steps", ...Array.from({ length: model.max_steps }, (_, index) => stepChip(index + 1, index + 1, model))];
}

/** What the percentages and the wavy lines in `node` mean, if it has any. */
export function confidenceLegend(node) {
  const entries = [];
  if (node.querySelector("[data-confidence]")) entries.push(element("span", {}, element("sup", {}, "%"), " confidence in the sentence"));
  if (node.querySelector(".doubted")) entries.push(element("span", { className: "doubted" }, "may be poor"));
  return entries;
}

/** `tokens` and `segments` have a `start` and an `end` in `text`, or nulls where their place is not known. `threshold` is the reply's. */
export function coloured(text, model, { tokens = [], segments = [], threshold }) {
  const isDoubted = ({ confidence }) => confidence !== null && confidence < (model?.calibration?.min_confidence ?? 0);
  if (coloursTokens(model) && tokens.some(isPlaced)) {
    const doubted = segments.filter(isDoubted);
    return marked(text, tokens, (piece, token) => {
      const span = tokenChip(piece, token, model, threshold);
      if (halts(model)) span.addEventListener("click", () => getSelection().isCollapsed && chooseToken(token));
      span.classList.toggle("doubted", doubted.some(({ start, end }) => start < token.end && token.end <= end));
      return span;
    });
  }
  return marked(text, segments, (piece, segment) => {
    const span = model?.stages ? stageChip(piece, segment.model, model) : element("span", { title: segment.model }, piece);
    span.classList.toggle("doubted", isDoubted(segment));
    if (segment.confidence !== null) {
      span.dataset.confidence = `${Math.round(100 * segment.confidence)}%`;
      span.title += `, with a confidence of ${span.dataset.confidence}`;
    }
    return span;
  });
}

/** The tokens one by one, if none of them has a place in the text: some tokenizers and formats give no offsets. */
export function unplaced(model, tokens = [], threshold) {
  const fragment = document.createDocumentFragment();
  if (!coloursTokens(model) || tokens.some(isPlaced)) return fragment;
  for (const token of tokens) if (token.text.trim()) fragment.append(tokenChip(token.text.trim(), token, model, threshold), " ");
  return fragment;
}

/** Gives offsets in `text` to the tokens of a chat's `logprobs`, which have only their bytes. */
export function placedByBytes(text, entries) {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true }); // a character goes to the token that completes it
  const pieces = entries.map(({ bytes }) => decoder.decode(Uint8Array.from(bytes), { stream: true }));
  // Some tokenizers drop the space that a reply starts with.
  let end = pieces.join("").search(/[^ ]|$/) > text.search(/[^ ]|$/) ? -1 : 0;
  return entries.map((entry, index) => ({ ...entry, start: Math.max(end, 0), end: (end += Array.from(pieces[index]).length) }));
}

function coloursTokens(model) {
  return halts(model) || Boolean(model?.draft);
}

function isPlaced({ start, end }) {
  return start !== null && end > start;
}

/** All of `text`, with each range wrapped by `wrap`. Of ranges that overlap, the first is used. */
function marked(text, ranges, wrap) {
  const characters = Array.from(text); // offsets count code points, and a string counts UTF-16 units
  const fragment = document.createDocumentFragment();
  let done = 0;
  for (const range of ranges.filter(isPlaced).sort((a, b) => a.start - b.start)) {
    const { start, end } = range;
    if (start < done) continue;
    const first = start + Number(characters[start] === " " && end > start + 1);
    fragment.append(characters.slice(done, first).join(""), wrap(characters.slice(first, end).join(""), range));
    done = end;
  }
  fragment.append(characters.slice(done).join(""));
  return fragment;
}

/** At threshold 0 the draft writes every token, and none is marked as a proposal. */
function tokenChip(text, token, model, threshold) {
  return model.draft ? draftChip(text, token.draft || threshold === 0, model) : stepChip(text, token.steps, model);
}

function draftChip(text, isDrafts, model) {
  return chip(text, isDrafts ? model.draft : model.id, isDrafts ? 0 : 1, 2);
}

function stepChip(text, steps, model) {
  return chip(text, `${steps} of ${model.max_steps} steps`, steps - 1, model.max_steps);
}

function stageChip(text, name, { stages }) {
  return chip(text, name, Math.max(stages.findIndex((stage) => stage.name === name), 0), stages.length);
}

function chip(text, title, level, levels) {
  const span = element("span", { className: "token", title }, text);
  span.style.setProperty("--depth", level / Math.max(levels - 1, 1));
  return span;
}
