// JSON Schema in words, for the API page.

import { element } from "./dom.js";

const BOUNDS = {
  minimum: "at least", exclusiveMinimum: "over", maximum: "at most", exclusiveMaximum: "under",
  minItems: "fewest items", maxItems: "most items", minLength: "least length", maxLength: "greatest length",
};

/** An object's fields, with the required ones first. */
export function fieldTable({ properties = {}, required = [] }) {
  const fields = Object.entries(properties).sort(([a], [b]) => required.includes(b) - required.includes(a));
  const made = table(["Field", "Type", "Default", "Meaning"], fields.map(([name, field]) => [
    [element("code", {}, name)],
    typeOf(field),
    required.includes(name) ? [element("span", { className: "required" }, "required")] : field.default == null ? [] : [literal(field.default)],
    prose(field.description),
  ]));
  for (const row of made.tBodies[0].rows) row.cells[2].className = "default";
  return made;
}

/** Each cell is a list of nodes and strings. A row's first cell is its heading. */
export function table(headings, rows) {
  const row = ([first, ...others]) =>
    element("tr", {}, element("th", { scope: "row" }, ...first), ...others.map((cell) => element("td", {}, ...cell)));
  return element("table", {},
    element("thead", {}, element("tr", {}, ...headings.map((heading) => element("th", { scope: "col" }, heading)))),
    element("tbody", {}, ...rows.map(row)));
}

/** A type, as a list of nodes and strings. The name of an object links to its fields. */
export function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    return [element("a", { href: `#object-${name}` }, objectName(name))];
  }
  const options = schema.anyOf ?? schema.oneOf;
  if (options) return joined(options.map(typeOf), " or ");
  if (schema.enum || "const" in schema) return joined((schema.enum ?? [schema.const]).map((value) => [literal(value)]), ", ");
  if (isFile(schema)) return ["file"];
  const bounds = Object.keys(BOUNDS).filter((key) => key in schema).map((key) => `${BOUNDS[key]} ${schema[key]}`);
  const limits = bounds.length ? [` (${bounds.join(", ")})`] : [];
  if (schema.items) return ["list of ", ...typeOf(schema.items), ...limits];
  if (typeof schema.additionalProperties === "object") return ["map to ", ...typeOf(schema.additionalProperties)];
  return [schema.type ?? "any", ...limits];
}

export function isFile(schema) {
  return schema.format === "binary" || "contentMediaType" in schema;
}

/** Where two classes share a name, the document spells out their modules: a__b__Usage is shown as "Usage (b)". */
export function objectName(name) {
  const [className, module] = name.split("__").reverse();
  return module ? `${className} (${module})` : className;
}

/** A description, in which backticks mark code. */
export function prose(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

function literal(value) {
  return element("code", {}, JSON.stringify(value));
}

function joined(lists, separator) {
  return lists.flatMap((list, index) => (index ? [separator, ...list] : list));
}
