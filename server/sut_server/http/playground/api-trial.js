// The API page's form for trying a route. It shows the reply as the server sent it, errors included.

import { isFile } from "./api-schema.js";
import { copies } from "./clipboard.js";
import { curlLine } from "./curl.js";
import { $, element, setUsable } from "./dom.js";
import { offerDownload } from "./files.js";
import { Away, attachmentName, overNetwork, pieces, send, useKey } from "./server.js";

const SHOWN_HEADERS = /^(content-type|content-disposition|retry-after|x-.*)$/;

export function trialForm(route) {
  const { inputs, request } = requestEditor(route);
  const stop = element("button", { type: "button" }, "Stop");
  const copy = element("button", { type: "button" }, "Copy as curl");
  const view = {
    status: element("p", { role: "status" }),
    headers: element("pre", { className: "headers" }),
    body: element("pre", { className: "body", tabIndex: 0, role: "region", ariaLabel: "Reply" }),
    download: element("a", { className: "button", hidden: true }),
  };
  const buttons = element("div", { className: "row" }, element("button", { className: "primary" }, "Send"), stop, copy, view.download);
  const form = element("form", {}, ...inputs, buttons, view.status, view.headers, view.body);

  let controller;
  setUsable(stop, false);
  stop.addEventListener("click", () => controller?.abort());
  copies(copy, () => curlLine(request(), route));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    controller?.abort();
    const attempt = (controller = new AbortController());
    setUsable(stop, true);
    try {
      await exchange(request(), view, attempt.signal);
    } catch (error) {
      if (attempt === controller) view.status.textContent = attempt.signal.aborted ? "Stopped." : complaint(error);
    }
    if (attempt === controller) setUsable(stop, false);
  });
  return form;
}

/** The inputs for a route's parameters and body, and a function that makes a request (see server.js) of them. */
function requestEditor({ path, method, parameters, body }) {
  const isForm = body?.mediaType === "multipart/form-data";
  const field = (name, schema, required, value = "") => element("input", {
    name, required,
    ...(isFile(schema) ? { type: "file" } : { value, placeholder: schema.default ?? "", spellcheck: false }),
  });
  const inUrl = parameters.map((parameter) => field(parameter.name, parameter.schema, Boolean(parameter.required)));
  const inForm = Object.entries(isForm ? body.schema.properties : {})
    .map(([name, schema]) => field(name, schema, body.schema.required?.includes(name), body.example?.[name]))
    .sort((a, b) => b.required - a.required);
  const example = JSON.stringify(body?.example ?? {}, null, 2);
  const json = body && !isForm ? element("textarea", { value: example, rows: example.split("\n").length + 1, spellcheck: false }) : null;

  const inputs = [element("div", { className: "inputs" }, ...[...inUrl, ...inForm].map((input) => element("label", {}, input.name, input)))];
  if (json) inputs.push(element("label", {}, "Body", json));

  function request() {
    const query = new URLSearchParams();
    let filled = path.slice(1);
    for (const { name, value } of inUrl) {
      if (path.includes(`{${name}}`)) filled = filled.replace(`{${name}}`, encodeURIComponent(value));
      else if (value) query.set(name, value);
    }
    const form = isForm ? inForm.filter((input) => input.value).map((input) => [input.name, input.files?.[0] ?? input.value]) : undefined;
    const file = form?.find(([, value]) => value instanceof File)?.[1];
    const saveAs = file && path.startsWith("/v1/") ? `translated-${file.name}` : undefined; // LibreTranslate's reply is JSON
    return { method: method.toUpperCase(), path: String(query) ? `${filled}?${query}` : filled, json: json?.value, form, saveAs };
  }
  return { inputs, request };
}

async function exchange(request, view, signal) {
  view.status.textContent = "Waiting…";
  view.headers.textContent = view.body.textContent = "";
  offerDownload(view.download, null);
  useKey($("key").value);
  const response = await send(request, signal);
  view.status.textContent = `${response.status} ${response.statusText}`;
  view.headers.textContent = [...response.headers].filter(([name]) => SHOWN_HEADERS.test(name)).map((pair) => pair.join(": ")).join("\n");
  const name = attachmentName(response);
  if (name) return offerDownload(view.download, await overNetwork(response.blob()), name);
  for await (const piece of pieces(response)) {
    signal.throwIfAborted();
    view.body.append(piece);
  }
  if (response.headers.get("content-type")?.startsWith("application/json")) {
    view.body.textContent = JSON.stringify(JSON.parse(view.body.textContent), null, 2);
  }
}

function complaint(error) {
  return error instanceof Away ? "The server cannot be reached. Send the request again when it is back." : `Error: ${error.message}`;
}
