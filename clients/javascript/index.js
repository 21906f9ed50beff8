// A client for sut-serve, for browsers and Node. index.d.ts describes it.

const RETRIED_STATUSES = [429, 502, 503];
const FIRST_WAIT_MS = 250, LONGEST_WAIT_MS = 60_000;

export class SutError extends Error {
  name = "SutError";

  constructor({ message, code = null, param = null }, { status = null, requestId = null, retryAfterMs = null, cause } = {}) {
    super(message, { cause });
    Object.assign(this, { code, param, status, requestId, retryAfterMs });
  }
}

export class Client {
  #url; #headers; #timeoutMs; #retries;

  constructor(url = "http://127.0.0.1:8000", { apiKey, timeoutMs = 310_000, retries = 2 } = {}) {
    this.#url = url.replace(/\/$/, "");
    this.#headers = apiKey ? { authorization: `Bearer ${apiKey}` } : {};
    this.#timeoutMs = timeoutMs;
    this.#retries = retries;
  }

  translate(text, options) { return this.#json("translate", { text }, options); }
  generate(prompt, options) { return this.#json("generate", { prompt }, options); }
  score(output, options) { return this.#json("score", { output }, options); }
  chat(messages, options) { return this.#json("chat/completions", { messages }, options); }
  chatStream(messages, options) { return this.#stream("chat/completions", { messages }, options); }
  translateStream(text, options) { return this.#stream("translate", { text }, options); }
  generateStream(prompt, options) { return this.#stream("generate", { prompt }, options); }
  async models(options) { return (await this.#json("models", null, options)).data; }

  async translateFile(content, name, { signal, ...fields } = {}) {
    const form = new FormData();
    form.set("file", new Blob([content]), name);
    for (const [key, value] of Object.entries(fields)) {
      if (value != null) form.set(key, typeof value === "string" ? value : JSON.stringify(value));
    }
    try {
      const response = await this.#send("translate/file", form, signal);
      const [, own] = response.headers.get("content-disposition").split("UTF-8''");
      const summary = JSON.parse(response.headers.get("x-sut-reply"));
      return { ...summary, name: decodeURIComponent(own), content: new Uint8Array(await response.arrayBuffer()) };
    } catch (error) {
      throw typed(error, signal);
    }
  }

  async #json(route, input, { signal, ...fields } = {}) {
    if ("stream" in fields) throw new TypeError("for a stream, call translateStream, generateStream or chatStream");
    try {
      return await (await this.#send(route, input && { ...fields, ...input }, signal)).json();
    } catch (error) {
      throw typed(error, signal);
    }
  }

  async *#stream(route, input, { signal, ...fields } = {}) {
    let reader;
    try {
      const response = await this.#send(route, { ...fields, ...input, stream: true }, signal);
      reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", part; !(part = await reader.read()).done; ) {
        const lines = (rest + part.value).split("\n");
        rest = lines.pop();
        for (const line of lines.filter((each) => each.startsWith("data: "))) {
          if (line === "data: [DONE]") return;
          const event = JSON.parse(line.slice("data: ".length));
          if (event.error) throw new SutError(event.error, { requestId: response.headers.get("x-request-id") });
          yield event;
        }
      }
      throw new Error("the stream ended before its reply");
    } catch (error) {
      throw typed(error, signal);
    } finally {
      reader?.cancel().catch(() => {}); // leaving the loop early cancels the request
    }
  }

  async #send(route, fields, ownSignal) {
    const signal = AbortSignal.any([AbortSignal.timeout(this.#timeoutMs), ...(ownSignal ? [ownSignal] : [])]);
    const isForm = fields instanceof FormData;
    const headers = isForm ? this.#headers : { ...this.#headers, "content-type": "application/json" };
    const request = { headers, signal, ...(fields && { method: "POST", body: isForm ? fields : JSON.stringify(fields) }) };
    for (let attempt = 0; ; attempt++) {
      const last = attempt >= this.#retries;
      const response = await fetch(`${this.#url}/v1/${route}`, request).catch((error) => {
        if (last || signal.aborted) throw error;
      });
      if (response?.ok) return response;
      const asked = retryAfterMs(response?.headers.get("retry-after"));
      if (response) {
        const error = await refusal(response);
        if (last || !RETRIED_STATUSES.includes(response.status) || asked > LONGEST_WAIT_MS) throw error;
      }
      const backoff = Math.min(FIRST_WAIT_MS * 2 ** attempt, LONGEST_WAIT_MS / 2);
      await sleep(Math.max(asked, backoff) * (1 + Math.random() / 4), signal);
    }
  }
}

async function refusal(response) {
  const body = await response.json().catch(() => null); // a proxy's page is not JSON
  const error = body?.error?.message ? body.error : { message: `HTTP ${response.status}` };
  const [requestId, wait] = ["x-request-id", "retry-after"].map((name) => response.headers.get(name));
  return new SutError(error, { status: response.status, requestId, retryAfterMs: wait === null ? null : retryAfterMs(wait) });
}

function typed(error, ownSignal) {
  if (error instanceof SutError || ownSignal?.aborted) return error;
  const code = error.name === "TimeoutError" ? "timeout" : "transport";
  return new SutError({ message: `no whole answer from the server: ${error.message}`, code }, { cause: error });
}

function retryAfterMs(header) {
  return 1000 * Number(header) || Date.parse(header) - Date.now() || 0;
}

function sleep(ms, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const timer = setTimeout(resolve, ms);
    signal.addEventListener("abort", () => (clearTimeout(timer), reject(signal.reason)), { once: true });
  });
}
