// A model's calibration: quality against cost, with one threshold marked.

const LEFT = 38, RIGHT = 398, TOP = 10, BOTTOM = 150;

/** Draws into `svg`, and returns a caption. */
export function drawCurve(svg, calibration, threshold) {
  svg.replaceChildren();
  svg.toggleAttribute("hidden", !calibration || calibration.points.length < 2);
  if (!calibration) return "This model has no calibration. Make one with sut calibrate.";
  const isCascade = Boolean(calibration.points[0].stage_shares);
  const points = calibration.points.map((p) => ({ ...p, quality: isCascade ? p.chrf : p.bleu ?? p.perplexity ?? p.exact }));
  const measure = isCascade ? "chrF" : points[0].bleu !== null ? "BLEU" : points[0].perplexity ? "perplexity" : "% exact";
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
  add("text", { x: x(widest / 2), y: BOTTOM + 34, "text-anchor": "middle" }, `${measure} against MACs, as a share of ${isCascade ? "the last stage's" : "full depth"}`);
  const line = isCascade ? points.slice(0, -1) : points; // at 1 a cascade jumps to its last stage
  add("polyline", { class: "line", points: line.map((p) => `${x(p.cost)},${y(p.quality)}`).join(" ") });
  const now = interpolated(threshold < 1 ? line : points, threshold);
  add("circle", { class: "now", cx: x(now.cost), cy: y(now.quality), r: 7 });
  return `At this threshold: ${measure} about ${now.quality.toFixed(1)}, for ${Math.round(100 * now.cost)}% of the MACs, on ${calibration.data.name}.`;
}

function interpolated(points, threshold) {
  const after = points.find((p) => p.halting_threshold >= threshold) ?? points.at(-1);
  const before = points[points.indexOf(after) - 1];
  if (!before) return after;
  const share = Math.min(1, (threshold - before.halting_threshold) / (after.halting_threshold - before.halting_threshold));
  const between = (key) => before[key] + share * (after[key] - before[key]);
  return { cost: between("cost"), quality: between("quality") };
}
