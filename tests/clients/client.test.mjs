// Run by test_javascript.py, which starts the server.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import test from "node:test";

import { Client } from "../../clients/javascript/index.js";

const client = new Client(process.env.SERVER_URL, { apiKey: process.env.SERVER_KEY });

async function collect(stream) {
  const events = [];
  for await (const event of stream) events.push(event);
  return events;
}

async function mock(context, answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  context.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

test("a file", async () => {
  const file = await client.translateFile('["I am tired."]', "ä.json", { glossary: { a: "b" }, beam_size: 2 });
  assert.deepEqual([file.name, new TextDecoder().decode(file.content)], ["ä.de.json", '["Ich bin müde."]']);
  assert.ok(file.usage.macs > 0);
  await assert.rejects(client.translateFile("{", "a.json"), { status: 400, message: /line 1/ });
});

test("every call", async () => {
  assert.equal((await client.translate("I am tired.")).results[0].text, "Ich bin müde.");
  assert.ok((await client.score("Danke.", { text: "Thanks." })).results[0].logprob < 0);
  assert.deepEqual((await client.models()).map((model) => model.id), ["en-de", "stories"]);
  const deltas = await collect(client.generateStream("Once", { seed: 1 }));
  const { text } = deltas.pop().results[0];
  assert.equal(deltas.map((event) => event.delta).join(""), text);
  assert.equal((await client.generate("Once", { seed: 1 })).results[0].text, text);
});

test("errors are typed", async () => {
  await assert.rejects(client.translate("Go.", { beam_size: 0 }), { name: "SutError", status: 400, param: "beam_size" });
  await assert.rejects(new Client(process.env.SERVER_URL).translate("Go."), { status: 401 });
  const late = { min_tokens: 500, max_tokens: 500, n: 64, deadline_ms: 50 };
  await assert.rejects(collect(client.generateStream("Once", late)), { code: "deadline_exceeded" });
});

test("a retry waits for Retry-After", async (context) => {
  const times = [];
  const url = await mock(context, (_, response) => {
    response.writeHead(times.push(performance.now()) < 2 ? 429 : 200, { "retry-after": "1" }).end("{}");
  });
  assert.deepEqual(await new Client(url).translate("Go."), {});
  assert.ok(times[1] - times[0] >= 990);
});

test("a spent quota says when to ask again", async (context) => {
  const body = JSON.stringify({ error: { message: "spent", code: "quota_exceeded" } });
  const url = await mock(context, (_, response) => response.writeHead(429, { "retry-after": "90" }).end(body));
  await assert.rejects(new Client(url).translate("Go.", { priority: "batch" }), { code: "quota_exceeded", retryAfterMs: 90_000 });
});

test("a silent server times out", async (context) => {
  const url = await mock(context, () => {});
  await assert.rejects(new Client(url, { timeoutMs: 50 }).translate("Go."), { code: "timeout" });
});

test("a stream that merely ends is an error", async (context) => {
  const url = await mock(context, (_, response) => response.end('data: {"index":0,"delta":"a"}\n\n'));
  await assert.rejects(collect(new Client(url).translateStream("Go.")), { code: "transport" });
});
