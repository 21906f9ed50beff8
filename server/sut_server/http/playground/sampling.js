// The options that the Generate and Chat tabs share.

/** The request fields for a tab's options. One that is left empty takes the server's default. */
export function samplingFields(task) {
  const number = (name) => (task.part(name).value === "" ? undefined : task.part(name).valueAsNumber);
  return { temperature: number("temperature"), max_tokens: number("max-tokens"), seed: number("seed") };
}

/** The seed is fixed, so that only the threshold differs between two runs. Another sample takes the next seed. */
export function nextSeed(task) {
  task.part("seed").value = (task.part("seed").valueAsNumber || 0) + 1;
}

export function endingOf(finishReason) {
  return finishReason === "length" ? "It reached the token limit, which is under Options." : "";
}
