// The Generate tab: a prompt, continued as it is typed.

import { thresholdOf } from "./budget.js";
import { connection } from "./connection.js";
import { $ } from "./dom.js";
import { follow } from "./following.js";
import { Output } from "./output.js";
import { costOf, demonstrationNote, noticesOf } from "./replies.js";
import { endingOf, nextSeed, samplingFields } from "./sampling.js";
import { Task } from "./task.js";
import { coloured, detailFields, legend, unplaced } from "./tokens.js";

export class Generate extends Task {
  #output = new Output($("continuation"));
  #follow = follow($("continuation"));

  constructor() {
    super("generate");
    this.panel.addEventListener("input", () => this.edited());
    this.part("again").addEventListener("click", () => {
      nextSeed(this);
      this.run();
    });
  }

  get models() {
    return connection.models.filter((model) => model.task === "generate");
  }

  get text() {
    return this.#output.text;
  }

  edited(pauseMs) {
    super.edited(pauseMs);
    this.#output.outdate();
  }

  request() {
    const { model } = this, prompt = $("prompt").value;
    if (!model || !prompt) return null;
    const json = { prompt, model: model.id, halting_threshold: thresholdOf(model), ...samplingFields(this) };
    return { path: "v1/generate", json, display: { stream: true, ...detailFields(prompt, [model]) } };
  }

  async perform(request, signal) {
    const { model } = this, { prompt } = request.json;
    this.#follow();
    const reply = await this.#output.stream(request, signal, prompt);
    const result = (this.result = reply.results[0]);
    const content = coloured(result.text, model, { tokens: result.output_tokens, threshold: reply.halting_threshold });
    content.prepend(prompt);
    this.#output.show(prompt + result.text, content);
    $("continuation-tokens").replaceChildren(unplaced(model, result.output_tokens, reply.halting_threshold));
    this.part("legend").replaceChildren(...legend(model));
    const status = `${endingOf(result.finish_reason)} ${demonstrationNote([model])}`.trim();
    return { cost: costOf(reply, model), notices: noticesOf(reply, prompt), status };
  }

  clear() {
    this.#output.show("");
    this.stopped();
  }

  stopped() {
    this.#output.dropOutdated();
    for (const node of [$("continuation-tokens"), this.part("legend")]) node.replaceChildren();
  }
}
