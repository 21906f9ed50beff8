// One token's trace: at each of its steps, the gate's halting probability and the experts that it was sent to.

import { $, element, offer, setText } from "./dom.js";

export const LONGEST_TRACED = 2_000; // characters; a trace is several times larger than the rest of a record

let tokens = new Map(); // the last reply's traced tokens, by key
let wanted; // the key of the token that the user chose

/** Traces are asked for only while their panel is open. */
export function wantsTrace() {
  return $("trace").open;
}

export function onTrace(listener) {
  $("trace").addEventListener("toggle", listener);
  $("traced-token").addEventListener("change", () => {
    wanted = $("traced-token").value;
    draw();
  });
}

/** With no result, there is nothing to show. */
export function showTraces(result) {
  const traced = [...(result?.input_tokens ?? []), ...(result?.output_tokens ?? [])].filter((token) => token.experts?.length);
  tokens = new Map(traced.map((token, index) => [token.start === null ? `#${index}` : keyOf(token), token]));
  draw();
}

export function chooseToken(token) {
  wanted = keyOf(token);
  $("trace").open = true;
  draw();
  $("trace").scrollIntoView({ block: "nearest" });
}

function keyOf(token) {
  return `${sideOf(token)} ${token.start} ${token.end} ${token.id}`;
}

function sideOf(token) {
  return "logprob" in token ? "output" : "input";
}

function draw() {
  const choices = Array.from(tokens, ([key, token]) => [key, `${sideOf(token)}: ${token.text.trim() || "␣"}`]);
  const token = tokens.get(offer($("traced-token"), choices, wanted));
  $("traced").hidden = !token;
  setText($("no-trace"), token ? "" : `A trace needs a model with a gate, and a text of up to ${LONGEST_TRACED.toLocaleString("en")} characters to translate or continue.`);
  if (!token) return;
  const routers = token.experts[0].length;
  const names = { 2: ["Attention", "Feed-forward"], 3: ["Attention", "Cross-attention", "Feed-forward"] }[routers];
  const headings = ["Step", "Halts", "Given away", ...Array.from({ length: routers }, (_, at) => `${names?.[at] ?? `Router ${at + 1}`} experts`)];
  let remaining = 1;
  const rows = token.experts.map((chosen, step) => {
    const halt = token.halts[step];
    remaining *= 1 - (halt ?? 1);
    const cells = [step + 1, halt === undefined ? "–" : percent(halt), percent(1 - remaining), ...chosen.map((experts) => experts.join(", "))];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  });
  $("trace-table").replaceChildren(element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text))), ...rows);
}

function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}
