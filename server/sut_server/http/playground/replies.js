// What the page says about a reply, beside its text.

import { draftsKept, halts } from "./budget.js";
import { warningNotice } from "./messages.js";

/** What budget.js's showCost takes. The reply for a file has no results. */
export function costOf({ usage, timing, results }, model) {
  const segments = results?.[0].segments;
  let detail = ["Output tokens", usage.output_tokens];
  if (model?.stages && segments) detail = ["Segments", segments.length];
  else if (model?.draft) detail = draftsKept(usage);
  else if (halts(model)) detail = ["Mean steps", usage.mean_steps.toFixed(2)];
  return { usage, detail, latencyMs: timing.total_ms };
}

/** `source` is the text that was sent, from which the warnings quote. */
export function noticesOf(reply, source, degraded = "degraded_from" in reply) {
  const warnings = reply.warnings ?? reply.results[0].warnings;
  const notices = warnings.map((warning) => warningNotice(warning, source));
  return degraded ? [...notices, overloadNotice(reply.halting_threshold)] : notices;
}

/** A sentence to show if one of the models that ran is a demonstration. */
export function demonstrationNote(models) {
  const model = models.find((each) => each?.demonstration);
  return model ? `${model.id} is a demonstration, too small for real work.` : "";
}

export function overloadNotice(threshold) {
  return `The server is busy, and used a threshold of ${threshold}.`;
}
