// The API page's entry point: every route and object in the server's OpenAPI document.

import { fieldTable, objectName, prose, table, typeOf } from "./api-schema.js";
import { trialForm } from "./api-trial.js";
import { $, element, setText } from "./dom.js";
import { getJson } from "./server.js";

const RETRY_MS = 1000;

function routeCard(path, method, operation, schemas) {
  const [mediaType, content] = Object.entries(operation.requestBody?.content ?? {})[0] ?? [];
  const schema = content && (schemas[content.schema.$ref?.split("/").pop()] ?? content.schema);
  const parameters = operation.parameters ?? [];
  const [firstLine, ...rest] = (operation.description ?? operation.summary).split("\n\n");
  const card = element("details", { className: "card", id: `${method}${path}`.replace(/\W+/g, "-") },
    element("summary", {},
      element("span", { className: "method" }, method.toUpperCase()), " ",
      element("code", {}, path), " ",
      element("span", { className: "small" }, ...prose(firstLine))),
    ...rest.map((paragraph) => element("p", {}, ...prose(paragraph))));
  const section = (title, body) => card.append(element("h3", {}, title), body);
  if (parameters.length) {
    const properties = Object.fromEntries(parameters.map((p) => [p.name, { description: `In the ${p.in}. ${p.description ?? ""}`, ...p.schema }]));
    section("Parameters", fieldTable({ properties, required: parameters.filter((p) => p.required).map((p) => p.name) }));
  }
  const body = content && { mediaType, schema, example: content.example };
  section("Try it", trialForm({ path, method, parameters, body, keyRequired: Boolean(operation.security) }));
  if (schema) section(`Fields (${mediaType})`, fieldTable(schema));
  section("Replies", table(["Status", "Meaning", "Body"], Object.entries(operation.responses).map(replyRow)));
  return card;
}

function replyRow([status, { description, content = {} }]) {
  const bodies = Object.entries(content).map(([mediaType, { schema = {} }]) =>
    mediaType === "application/json" && Object.keys(schema).length ? typeOf(schema) : [mediaType]);
  return [[status], prose(description), bodies.flatMap((body, index) => (index ? [" or ", ...body] : body))];
}

function objectCard([name, schema]) {
  return element("details", { className: "card", id: `object-${name}` },
    element("summary", {}, element("code", {}, objectName(name))),
    element("p", {}, ...prose(schema.description)),
    schema.properties ? fieldTable(schema) : element("p", {}, ...typeOf(schema)));
}

/** A link to a route or an object opens it. */
function reveal(hash) {
  const card = $(hash.slice(1));
  if (!(card instanceof HTMLDetailsElement)) return;
  card.open = true;
  card.scrollIntoView();
}

async function load() {
  let description;
  try {
    description = await getJson("openapi.json");
  } catch {
    setText($("away"), "The server cannot be reached. This page keeps trying.");
    return setTimeout(load, RETRY_MS);
  }
  const { info, paths, components: { schemas, securitySchemes } } = description;
  setText($("away"), "");
  setText($("version"), `version ${info.version}`);
  setText($("summary"), info.summary);
  $("key-row").hidden = !securitySchemes;
  for (const [path, methods] of Object.entries(paths)) {
    for (const [method, operation] of Object.entries(methods)) $("routes").append(routeCard(path, method, operation, schemas));
  }
  $("objects").append(...Object.entries(schemas).sort(([a], [b]) => objectName(a).localeCompare(objectName(b))).map(objectCard));
  document.querySelector("main").hidden = false;
  reveal(location.hash);
}

window.addEventListener("hashchange", () => reveal(location.hash));
document.addEventListener("click", (event) => reveal(event.target.hash ?? "")); // the same link twice changes no hash
load();
