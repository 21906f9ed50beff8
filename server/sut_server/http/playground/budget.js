// The halting threshold, and what it costs: the slider, the presets, the curve and the last reply's figures.

import { drawCurve } from "./curve.js";
import { $, element, setText } from "./dom.js";
import { keep } from "./memory.js";

const KEY_STEP = 0.05; // the slider's own step is too fine for arrow keys
const DRAFTS_KEPT = "Proposals kept";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const chosen = new Map(keep("thresholds", () => [...chosen])); // thresholds that the user has set, by model id
let shown = null, listener;

export function hasGate(model) {
  return model?.halting_threshold != null;
}

/** Whether its tokens run different numbers of steps. A cascade and a model with a draft have a threshold, but theirs do not. */
export function halts(model) {
  return hasGate(model) && !model.stages && !model.draft;
}

/** Undefined for a model without a gate, which leaves the field out of a request. */
export function thresholdOf(model) {
  if (!hasGate(model)) return undefined;
  const wanted = chosen.get(model.id) ?? model.halting_threshold;
  return Math.min(wanted, model.limits.max_halting_threshold);
}

export function onThreshold(given) {
  listener = given;
  $("threshold").addEventListener("input", (event) => choose(event.target.valueAsNumber));
  $("threshold").addEventListener("keydown", (event) => {
    const direction = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    event.target.value = (Math.round(event.target.value / KEY_STEP) + direction) * KEY_STEP;
    choose(event.target.valueAsNumber);
  });
}

export function showBudget(model) {
  if (model === shown) return;
  shown = model;
  const ceiling = model?.limits.max_halting_threshold ?? 1;
  const presets = Object.entries(model?.presets ?? {}).filter(([, threshold]) => threshold <= ceiling);
  const buttons = presets.map(([name, value]) => element("button", { value, onclick: () => choose(value) }, name));
  const describe = (all) => Array.from(all, (button) => button.textContent + button.value).join();
  if (describe(buttons) !== describe($("presets").children)) $("presets").replaceChildren(...buttons); // replacing equal buttons would lose the focus
  Object.assign($("threshold"), { max: ceiling, disabled: !hasGate(model) });
  $("budget").classList.toggle("no-gate", Boolean(model) && !hasGate(model));
  $("share-name").textContent = `Of ${model?.stages?.at(-1).name ?? (model?.draft ? "the large one" : "full depth")}`;
  $("low-end").textContent = model?.draft ? `${model.draft} alone` : "cheaper";
  $("high-end").textContent = model?.draft ? `${model.id}'s own text` : "deeper";
  showThreshold();
}

/** `detail` is a figure that depends on the kind of model, as [name, value]. */
export function showCost(cost) {
  const { usage, detail, latencyMs } = cost ?? {};
  setText($("steps-name"), detail?.[0] ?? detailName(shown));
  setText($("macs"), cost ? compact.format(usage.macs) : "–");
  setText($("share"), usage?.macs ? `${Math.round((100 * usage.macs) / usage.full_depth_macs)}%` : "–");
  setText($("steps"), cost ? String(detail[1]) : "–");
  setText($("latency"), cost ? duration(latencyMs) : "–");
}

/** The `detail` for a model with a draft: the share of the proposed tokens that it kept. */
export function draftsKept({ draft_tokens, accepted_draft_tokens }) {
  return [DRAFTS_KEPT, draft_tokens ? `${Math.round((100 * accepted_draft_tokens) / draft_tokens)}%` : "–"];
}

function detailName(model) {
  if (model?.stages) return "Segments";
  if (model?.draft) return DRAFTS_KEPT;
  return hasGate(model) ? "Mean steps" : "Output tokens";
}

function choose(threshold) {
  chosen.set(shown.id, threshold);
  showThreshold();
  listener();
}

function showThreshold() {
  const threshold = thresholdOf(shown);
  $("threshold").value = threshold ?? 1;
  $("threshold-value").textContent = threshold ?? "–";
  for (const button of $("presets").children) button.setAttribute("aria-pressed", Number(button.value) === threshold);
  const caption = drawCurve($("curve"), shown?.calibration, threshold ?? 1);
  $("curve-caption").textContent = shown ? caption : "";
}

function duration(ms) {
  return ms < 1000 ? `${ms.toFixed(ms < 100 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}
