/** The languages that a model of /v1/models has, and the menus that offer them. */

const names = new Intl.DisplayNames("en", { type: "language" });

export function languageName(code) {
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
  if (model.languages) return model.languages.filter((code) => code !== source);
  return model.directions.filter((direction) => direction.source === source).map((direction) => direction.target);
}

/** Fills a menu, keeping its choice if that is still on offer. Returns the choice. */
export function offer(menu, codes) {
  const chosen = codes.includes(menu.value) ? menu.value : codes[0];
  const options = codes.map((code) => new Option(languageName(code), code, false, code === chosen));
  menu.replaceChildren(...options.sort((a, b) => a.text.localeCompare(b.text)));
  menu.value = chosen ?? "";
  menu.hidden = codes.length < 2;
  return menu.value;
}
