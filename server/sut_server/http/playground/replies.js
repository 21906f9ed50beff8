// What the page says about a reply, beside its text.

import { hasGate } from "./budget.js";

/** What budget.js's showCost takes. The reply for a file has no timing and no results. */
export function costOf({ usage, timing, results }, model, elapsedMs) {
  const segments = results?.[0].segments;
  let detail = ["Output tokens", usage.output_tokens];
  if (model?.stages && segments) detail = ["Segments", segments.length];
  else if (!model?.stages && hasGate(model)) detail = ["Mean steps", usage.mean_steps.toFixed(2)];
  return { usage, detail, latencyMs: timing?.total_ms ?? elapsedMs };
}

export function noticesOf(reply, degraded = "degraded_from" in reply) {
  const warnings = reply.warnings ?? reply.results[0].warnings;
  const notices = warnings.map(({ message }) => `Warning: ${message}.`);
  return degraded ? [...notices, overloadNotice(reply.halting_threshold)] : notices;
}

export function overloadNotice(threshold) {
  return `The server is busy, and used a threshold of ${threshold}.`;
}
