// The options that the Generate and Chat tabs share.

const DEMONSTRATION_TEMPERATURE = 0.6; // the bundled models have no default, and ramble at 1

/** The request fields for a tab's options. One that is left empty takes the model's or the server's default. */
export function samplingFields(task) {
  const number = (name) => (task.part(name).value === "" ? undefined : task.part(name).valueAsNumber);
  const temperature = number("temperature") ?? (task.model?.demonstration ? DEMONSTRATION_TEMPERATURE : undefined);
  return { temperature, max_tokens: number("max-tokens"), seed: number("seed") };
}

/** The seed is fixed, so that only the threshold differs between two runs. Another sample takes the next seed. */
export function nextSeed(task) {
  task.part("seed").value = (task.part("seed").valueAsNumber || 0) + 1;
}

export function endingOf(finishReason) {
  return finishReason === "length" ? "It reached the token limit, which is under Options." : "";
}
