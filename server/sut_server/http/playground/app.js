import { drawCurve } from "./curve.js";
import { languageName, offer, sources, targets } from "./languages.js";
import { chip, coloured } from "./tokens.js";

const $ = (id) => document.getElementById(id);
const TASKS = ["translate", "generate"];
const KEY_STEP = 0.05; // the slider's own step is too fine for arrow keys
const texts = {
  translate: "Where is the station? My sister told me that the last train leaves at 22:45.",
  generate: "Once upon a time",
};
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

let models = [], model, task, key = "", seed = 1;
let running = false, stale = false;

function chooseTask(chosen) {
  task = chosen;
  for (const name of TASKS) {
    $(name).setAttribute("aria-selected", name === task);
    $(name).tabIndex = name === task ? 0 : -1;
  }
  $("panel").setAttribute("aria-labelledby", task);
  $("model").replaceChildren(...models.filter((m) => m.task === task).map((m) => new Option(m.id)));
  $("input").value = texts[task];
  $("again").hidden = task !== "generate";
  chooseModel();
}

function chooseModel() {
  model = models.find((m) => m.id === $("model").value);
  chooseLanguages();
  const steps = Array.from({ length: model.max_steps }, (_, index) => index + 1);
  $("legend").hidden = model.halting_threshold === null; // every token runs every step
  $("legend").replaceChildren("Steps", ...steps.map((n) => chip(n, n, model.max_steps)));
  const ceiling = model.limits.max_halting_threshold;
  const presets = Object.entries(model.presets ?? {}).filter(([, threshold]) => threshold <= ceiling);
  $("presets").replaceChildren(...presets.map(([name, threshold]) => {
    const button = Object.assign(document.createElement("button"), { textContent: name, value: threshold });
    button.addEventListener("click", () => setThreshold(threshold));
    return button;
  }));
  Object.assign($("threshold"), { max: ceiling, disabled: model.halting_threshold === null });
  setThreshold(model.presets?.balanced ?? model.halting_threshold ?? 1);
}

/** A language is a heading where the model has no other, and a menu where it has. */
function chooseLanguages() {
  const source = offer($("source"), sources(model));
  const target = offer($("target"), targets(model, source));
  const heading = (code, menu, label) => (menu.hidden ? languageName(code) : label);
  $("input-name").textContent = source ? heading(source, $("source"), "From") : "Prompt";
  $("output-name").textContent = target ? heading(target, $("target"), "Into") : "Continuation";
  $("output").lang = target;
}

function setThreshold(value) {
  $("threshold").value = value;
  const threshold = $("threshold").valueAsNumber;
  $("threshold-value").textContent = $("threshold").disabled ? "none: this model has no gate" : threshold;
  for (const button of $("presets").children) button.setAttribute("aria-pressed", Number(button.value) === threshold);
  $("curve-caption").textContent = drawCurve($("curve"), model.calibration, threshold);
  update();
}

/** One request at a time; what changes meanwhile is sent as soon as it is answered. */
async function update() {
  stale = true;
  if (running) return;
  running = true;
  while (stale) {
    stale = false;
    const asked = { model, text: $("input").value };
    try {
      const reply = await ask(asked.text);
      if (asked.model === model) show(asked.text, reply);
    } catch (error) {
      showFailure(error.message);
    }
  }
  running = false;
}

async function ask(text) {
  const own = task === "translate"
    ? { text, source: $("source").value, target: $("target").value }
    : { prompt: text, seed, temperature: 0.6 };
  const response = await fetch(`v1/${task}`, {
    method: "POST",
    headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) },
    body: JSON.stringify({ model: model.id, halting_threshold: $("threshold").valueAsNumber, details: true, ...own }),
  });
  const asksForKey = response.status === 401 && $("key-form").hidden;
  $("key-form").hidden = response.status !== 401;
  if (asksForKey) $("key").focus();
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

function show(text, { results: [result], usage, timing, halting_threshold, degraded_from }) {
  $("input-tokens").replaceChildren(coloured(text, task === "translate" ? result.input_tokens : [], model.max_steps));
  $("input-tokens").hidden = task !== "translate";
  $("output").replaceChildren(task === "generate" ? text : "", coloured(result.text, result.output_tokens, model.max_steps));
  const notices = result.warnings.map((warning) => `Warning: ${warning.message}.`);
  if (degraded_from !== undefined) notices.push(`The server is busy, and used a threshold of ${halting_threshold}.`);
  $("notice").textContent = notices.join("\n");
  $("macs").textContent = compact.format(usage.macs);
  $("share").textContent = usage.macs ? `${Math.round((100 * usage.macs) / usage.full_depth_macs)}%` : "–";
  $("steps").textContent = usage.mean_steps.toFixed(2);
  $("latency").textContent = `${timing.total_ms.toFixed(timing.total_ms < 100 ? 1 : 0)} ms`;
}

function showFailure(message) {
  $("notice").textContent = `Error: ${message}`;
  for (const id of ["output", "input-tokens"]) $(id).replaceChildren();
  for (const id of ["macs", "share", "steps", "latency"]) $(id).textContent = "–";
}

function listen() {
  for (const name of TASKS) {
    $(name).disabled = !models.some((m) => m.task === name);
    $(name).addEventListener("click", () => chooseTask(name));
    $(name).addEventListener("keydown", (event) => {
      const other = $(TASKS.find((each) => each !== name));
      if (!["ArrowLeft", "ArrowRight"].includes(event.key) || other.disabled) return;
      other.focus();
      other.click();
    });
  }
  $("model").addEventListener("change", chooseModel);
  for (const menu of [$("source"), $("target")]) {
    menu.addEventListener("change", () => {
      chooseLanguages();
      update();
    });
  }
  $("input").addEventListener("input", () => {
    texts[task] = $("input").value;
    update();
  });
  $("threshold").addEventListener("input", (event) => setThreshold(event.target.value));
  $("threshold").addEventListener("keydown", (event) => {
    const direction = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    setThreshold((Math.round(event.target.value / KEY_STEP) + direction) * KEY_STEP);
  });
  $("again").addEventListener("click", () => {
    seed += 1;
    update();
  });
  $("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    key = $("key").value.trim();
    $("input").focus();
    update();
  });
}

try {
  models = (await (await fetch("v1/models")).json()).data;
  listen();
  chooseTask(TASKS.find((name) => !$(name).disabled));
} catch (error) {
  showFailure(`the models could not be listed (${error.message})`);
}
