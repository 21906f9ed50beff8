// A model's calibration: quality against cost, with one threshold marked.

const LEFT = 38, RIGHT = 398, TOP = 10, BOTTOM = 150;
const MEASURES = { bleu: "BLEU", perplexity: "perplexity", exact: "% exact", agreement: "% agreement" };

/** Draws into `svg`, and returns a caption. */
export function drawCurve(svg, calibration, threshold) {
  svg.replaceChildren();
  svg.toggleAttribute("hidden", !calibration || calibration.points.length < 2);
  if (!calibration) return "This model has no calibration. Make one with sut calibrate.";
  const isCascade = Boolean(calibration.points[0].stage_shares);
  const isDrafted = Boolean(calibration.draft_digest); // a draft saves time and not MACs, so its cost is the latency
  const points = calibration.points.map((p) => ({
    ...p,
    quality: isCascade ? p.chrf : p.bleu ?? p.perplexity ?? p.exact ?? p.agreement,
    cost: isDrafted ? p.latency_ms / calibration.points.at(-1).latency_ms : p.cost,
  }));
  const measure = isCascade ? "chrF" : Object.entries(MEASURES).find(([key]) => points[0][key] != null)[1];
  const [unit, whole] = isDrafted ? ["latency", "that at threshold 1"] : ["MACs", isCascade ? "the last stage's" : "full depth"];
  if (points.length < 2) return `This model has one cost: ${measure} ${points[0].quality.toFixed(1)} on ${calibration.data.name}.`;
  const qualities = points.map((p) => p.quality);
  const low = Math.floor(Math.min(...qualities));
  const high = low + 2 * Math.ceil((Math.max(...qualities) - low + 0.01) / 2);
  const widest = Math.max(1, ...points.map((p) => p.cost));
  const x = (cost) => LEFT + ((RIGHT - LEFT) * cost) / widest;
  const y = (quality) => BOTTOM - ((BOTTOM - TOP) * (quality - low)) / (high - low);

  const add = (name, attributes, text = "") => {
    const element = document.createElementNS(svg.namespaceURI, name);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    svg.append(element);
  };
  for (const quality of [low, (low + high) / 2, high]) {
    add("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(quality), y2: y(quality) });
    add("text", { x: LEFT - 6, y: y(quality) + 4, "text-anchor": "end" }, quality);
  }
  for (const cost of [0, 0.25, 0.5, 0.75, 1]) {
    add("text", { x: x(cost), y: BOTTOM + 16, "text-anchor": "middle" }, `${100 * cost}%`);
  }
  add("text", { x: x(widest / 2), y: BOTTOM + 34, "text-anchor": "middle" }, `${measure} against ${unit}, as a share of ${whole}`);
  // At 1 a cascade jumps to its last stage, and at 0 a model with a draft jumps to the draft alone.
  const line = points.slice(isDrafted ? 1 : 0, isCascade ? -1 : undefined);
  add("polyline", { class: "line", points: line.map((p) => `${x(p.cost)},${y(p.quality)}`).join(" ") });
  const now = interpolated(0 < threshold && threshold < 1 ? line : points, threshold);
  add("circle", { class: "now", cx: x(now.cost), cy: y(now.quality), r: 7 });
  return `At this threshold: ${measure} about ${now.quality.toFixed(1)}, for ${Math.round(100 * now.cost)}% of the ${unit}, on ${calibration.data.name}.`;
}

function interpolated(points, threshold) {
  const after = points.find((p) => p.halting_threshold >= threshold) ?? points.at(-1);
  const before = points[points.indexOf(after) - 1];
  if (!before) return after;
  const share = Math.min(1, (threshold - before.halting_threshold) / (after.halting_threshold - before.halting_threshold));
  const between = (key) => before[key] + share * (after[key] - before[key]);
  return { cost: between("cost"), quality: between("quality") };
}
