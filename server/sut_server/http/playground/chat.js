// The Chat tab: a conversation with a model that has a chat template.

import { draftsKept, thresholdOf } from "./budget.js";
import { connection } from "./connection.js";
import { $, element, setText, setUsable } from "./dom.js";
import { follow } from "./following.js";
import { keep } from "./memory.js";
import { warningNotice } from "./messages.js";
import { overloadNotice } from "./replies.js";
import { endingOf, nextSeed, samplingFields } from "./sampling.js";
import { events } from "./server.js";
import { Task } from "./task.js";
import { coloured, legend, placedByBytes } from "./tokens.js";

const SPEAKERS = { user: "You", assistant: "Model" };

/** Gives {schema}, or {} if its box is empty. Text that is not JSON is given as it stands, with a `problem`. */
function readSchema() {
  const text = $("schema").value.trim();
  try {
    return text ? { schema: JSON.parse(text) } : {};
  } catch (error) {
    return { schema: text, problem: `the schema is not JSON (${error.message}). Change it under Options.` };
  }
}

export class Chat extends Task {
  #turns = []; // each {role, content, node}; user and assistant alternate, as templates require
  #follow = follow($("log"));

  constructor() {
    super("chat");
    const turns = keep("turns", () => this.#turns.map(({ role, content }) => ({ role, content }))) ?? [];
    for (const { role, content } of turns) this.#extend(this.#add(role), content);
    this.stopped(); // a reload stopped any request
    $("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#say();
    });
    $("message").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#say();
    });
    this.panel.addEventListener("input", () => this.retuned());
    // Closed options still say that a schema is in use, since it changes every answer.
    this.addEventListener("change", () => setText($("chat-options"), $("schema").value.trim() ? "Options: with a schema" : "Options"));
    this.part("again").addEventListener("click", () => {
      if (!this.#turns.length) return;
      nextSeed(this);
      this.#follow();
      this.run();
    });
    $("new-chat").addEventListener("click", () => {
      this.reset();
      $("message").focus();
    });
    this.addEventListener("change", () => setUsable(this.part("again"), this.#turns.length > 0));
    this.showState();
  }

  get models() {
    return connection.models.filter((model) => model.chat);
  }

  get text() {
    return this.#turns.findLast(({ role }) => role === "assistant")?.content ?? "";
  }

  /** An answer stays as it was written. New settings are for the next one. */
  retuned() {
    this.dispatchEvent(new Event("change"));
  }

  refresh() {}

  /** Asks for an answer to the user's last message, whether or not it has one. */
  request() {
    const asked = this.#turns.slice(0, this.#turns.findLastIndex(({ role }) => role === "user") + 1);
    return asked.length ? this.#requestFor(asked) : null;
  }

  /** While a message is being written, the request that would send it. */
  example() {
    const content = $("message").value;
    return content.trim() && !this.#unanswered ? this.#requestFor([...this.#turns, { role: "user", content }]) : this.request();
  }

  async perform(request, signal) {
    const { problem } = readSchema();
    if (problem) throw new Error(problem);
    const started = performance.now(), { model } = this;
    let answer, usage, finishReason, logprobs, warnings = [];
    for await (const event of events(request, signal)) {
      const [choice] = event.choices;
      usage = event.usage ?? usage;
      finishReason = choice?.finish_reason ?? finishReason;
      logprobs = choice?.logprobs ?? logprobs;
      warnings = event.warnings ?? warnings;
      if (!choice?.delta.content && !choice?.finish_reason) continue;
      if (!answer) {
        if (!this.#unanswered) this.#remove(); // an earlier answer, which this one replaces
        answer = this.#add("assistant");
      }
      this.#extend(answer, choice.delta.content ?? "");
    }
    const detail = model?.draft ? draftsKept(usage) : ["Output tokens", usage.completion_tokens];
    const cost = { usage, detail, latencyMs: performance.now() - started };
    if (logprobs) this.#colour(answer, model, logprobs.content, usage.halting_threshold);
    const lowered = usage.halting_threshold !== null && usage.halting_threshold < request.json.halting_threshold;
    const notices = warnings.map((warning) => warningNotice(warning));
    if (lowered) notices.push(overloadNotice(usage.halting_threshold));
    return { cost, notices, status: endingOf(finishReason) };
  }

  clear() {
    while (this.#turns.length) this.#remove();
    this.part("legend").replaceChildren();
  }

  /** A message that got no answer goes back into the box, to be changed or sent again. */
  stopped() {
    if (this.#unanswered) $("message").value = [this.#remove().content, $("message").value].filter(Boolean).join("\n");
  }

  failed() {
    this.stopped();
  }

  get #unanswered() {
    return this.#turns.at(-1)?.role === "user";
  }

  /** If the server has no chat model left, the request is still sent: the refusal explains it, and the conversation is kept. */
  #requestFor(turns) {
    const { model } = this, system = $("system").value.trim();
    const messages = turns.map(({ role, content }) => ({ role, content }));
    if (system) messages.unshift({ role: "system", content: system });
    const json = { messages, model: model?.id, halting_threshold: thresholdOf(model), ...samplingFields(this) };
    const { schema } = readSchema();
    if (schema !== undefined) json.response_format = { type: "json_schema", json_schema: { name: "answer", schema } };
    // The entries of `logprobs` say which tokens were the draft's.
    const display = { stream: true, stream_options: { include_usage: true }, logprobs: Boolean(model?.draft) };
    return { path: "v1/chat/completions", json, display };
  }

  /** Cuts short an answer that is being written. If none has begun, the two messages go as one. */
  #say() {
    if (!$("message").value.trim()) return;
    this.stop();
    this.#extend(this.#add("user"), $("message").value);
    $("message").value = "";
    this.#follow();
    this.run();
  }

  #add(role) {
    const node = element("p", { className: `turn ${role}`, dir: "auto" });
    $("log").append(element("div", {}, element("span", { className: "unseen" }, `${SPEAKERS[role]}: `), node));
    this.#turns.push({ role, content: "", node });
    return this.#turns.at(-1);
  }

  #extend(turn, text) {
    turn.content += text;
    turn.node.append(text);
  }

  #colour(turn, model, entries, threshold) {
    turn.node.replaceChildren(coloured(turn.content, model, { tokens: placedByBytes(turn.content, entries), threshold }));
    this.part("legend").replaceChildren(...legend(model));
  }

  #remove() {
    const turn = this.#turns.pop();
    turn.node.parentNode.remove();
    return turn;
  }
}
