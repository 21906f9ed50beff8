// The options that the Generate and Chat tabs share.

const DEMONSTRATION_TEMPERATURE = 0.6; // the bundled models have no default, and ramble at 1
const CAUTIOUS = { temperature: 0.7, top_p: 0.9 }; // for any other model that states no defaults, as in `sut chat`

/** The request fields for a tab's options. One that is left empty takes the model's or the server's default. */
export function samplingFields(task) {
  const number = (name) => (task.part(name).value === "" ? undefined : task.part(name).valueAsNumber);
  const { temperature, top_p } = fallbackSampling(task.model);
  return { temperature: number("temperature") ?? temperature, top_p, max_tokens: number("max-tokens"), seed: number("seed") };
}

/** Shows, in the empty Temperature box, the value that leaving it empty gives. */
export function showDefaultTemperature(task) {
  const { model } = task;
  task.part("temperature").placeholder = fallbackSampling(model).temperature ?? model?.sampling_defaults.temperature ?? 1;
}

/** Nothing for a model with defaults of its own, since the server applies those. */
function fallbackSampling(model) {
  if (!model || Object.keys(model.sampling_defaults).length) return {};
  return model.demonstration ? { temperature: DEMONSTRATION_TEMPERATURE } : CAUTIOUS;
}

/** The seed is fixed, so that only the threshold differs between two runs. Another sample takes the next seed. */
export function nextSeed(task) {
  task.part("seed").value = (task.part("seed").valueAsNumber || 0) + 1;
}

export function endingOf(finishReason) {
  return finishReason === "length" ? "It reached the token limit, which is under Options." : "";
}
