// The languages that translators have, from their entries in /v1/models.

export const AUTO = "auto"; // as a source, it asks the server to detect the language

const names = new Intl.DisplayNames("en", { type: "language" });

export function languageName(code) {
  if (code === AUTO) return "Detect language";
  try {
    return names.of(code);
  } catch {
    return code; // a model's own code need not be a valid tag
  }
}

export function sources(model) {
  return model.languages ?? [...new Set(model.directions.map((direction) => direction.source))];
}

export function targets(model, source) {
  if (source === AUTO) return model.languages ?? model.directions.map((direction) => direction.target);
  if (model.languages) return model.languages.includes(source) ? model.languages.filter((code) => code !== source) : [];
  return model.directions.filter((direction) => direction.source === source).map((direction) => direction.target);
}

/**
 * The models that the server is expected to choose: one, or two that meet in a pivot language.
 * This only decides whose threshold is on show. The reply says which models ran.
 */
export function likelyRoute(models, source, target) {
  const direct = (from, into) => models.find((model) => targets(model, from).includes(into));
  if (direct(source, target)) return [direct(source, target)];
  const pivots = ["en", ...models.flatMap((model) => targets(model, source))];
  const pivot = pivots.find((code) => direct(source, code) && direct(code, target));
  if (pivot) return [direct(source, pivot), direct(pivot, target)];
  // The server also joins tags that are only alike, such as pt and pt-BR.
  return models.filter((model) => sources(model).some((code) => targets(model, code).includes(target))).slice(0, 1);
}
