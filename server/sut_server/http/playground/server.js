// Requests to the server.
//
// A request is a plain object, which curl.js can also write as a command:
//   path     relative to the page, so that the server may sit under a proxy's prefix
//   method   POST unless given
//   json     the body, as an object or as text
//   display  more fields for `json`, which only shape the reply for this page (such as `stream`)
//   form     a multipart body instead, as [name, string or File] pairs

/** The server did not answer, or cannot work just now. The same request may succeed later. */
export class Away extends Error {}

/** The server wants an API key, or another one. */
export class KeyNeeded extends Error {}

const BROKEN = "the connection to the server broke";
const GATEWAY_STATUSES = [502, 503, 504];

let key = ""; // in memory only

export function useKey(given) {
  key = given.trim();
}

/** Returns the response, whatever its status. */
export function send({ path, method = "POST", json, display, form }, signal) {
  const headers = new Headers(key ? { authorization: `Bearer ${key}` } : {});
  let body;
  if (form) {
    body = new FormData();
    for (const [name, value] of form) body.append(name, value);
  } else if (json !== undefined) {
    headers.set("content-type", "application/json");
    body = typeof json === "string" ? json : JSON.stringify({ ...json, ...display });
  }
  return overNetwork(fetch(path, { method, headers, body, signal, cache: "no-store" }));
}

/** Returns the response if it is a success, and throws the server's complaint if not. */
export async function call(request, signal) {
  const response = await send(request, signal);
  if (response.ok) return response;
  const { error } = (await response.json().catch(() => null)) ?? {};
  if (error?.message) throw failure(error);
  // This is not one of our errors, so a proxy wrote it.
  const Kind = GATEWAY_STATUSES.includes(response.status) ? Away : Error;
  throw new Kind(`the reply had status ${response.status}`);
}

export async function getJson(path, signal) {
  const response = await call({ method: "GET", path }, signal);
  return overNetwork(response.json());
}

/** A response's text, in pieces as they arrive. */
export async function* pieces(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece; !(piece = await overNetwork(reader.read())).done; ) yield piece.value;
}

/** The server-sent events that answer a request. Throws unless the stream reaches its proper end. */
export async function* events(request, signal) {
  let unfinished = "", complete = false;
  for await (const piece of pieces(await call(request, signal))) {
    const lines = piece.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      signal.throwIfAborted(); // what has already arrived is outdated too
      complete = line === "data: [DONE]";
      if (complete) continue;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw failure(event.error);
      yield event;
    }
  }
  signal.throwIfAborted();
  if (!complete) throw new Away(BROKEN);
}

/** The browser reports every failure of the network as a TypeError. */
export async function overNetwork(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error instanceof TypeError ? new Away(BROKEN) : error;
  }
}

/** The name under which a response asks to be saved, if it does. */
export function attachmentName(response) {
  const header = response.headers.get("content-disposition") ?? "";
  const encoded = header.match(/filename\*=UTF-8''([^;]+)/i)?.[1];
  return encoded ? decodeURIComponent(encoded) : header.match(/filename="([^"]+)"/)?.[1];
}

function failure({ code, param, message }) {
  const Kind = { engine_unavailable: Away, missing_api_key: KeyNeeded, invalid_api_key: KeyNeeded }[code] ?? Error;
  return Object.assign(new Kind(message), { code, param });
}
