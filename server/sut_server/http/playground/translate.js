// The Translate tab: a text as it is typed, or a file.

import { hasGate, thresholdOf } from "./budget.js";
import { connection } from "./connection.js";
import { $, offer, setText } from "./dom.js";
import { fileSize, offerDownload, onChosen, requireReadable, textOf, translatedName } from "./files.js";
import { glossary, loadGlossary, onGlossary } from "./glossary.js";
import { languageName, likelyRoute, sources, targets } from "./languages.js";
import { Output } from "./output.js";
import { costOf, noticesOf } from "./replies.js";
import { LOGIC_SAMPLE, SAMPLES } from "./samples.js";
import { attachmentName, call, overNetwork } from "./server.js";
import { Task } from "./task.js";
import { coloured, detailFields, legend, unplaced } from "./tokens.js";

const LONGEST_PREVIEW = 20_000; // characters of a translated file

export class Translate extends Task {
  activity = "Translating…";
  #output = new Output($("output"));
  #file = null; // while there is one, it stands in for the text, which is kept
  #wanted = {}; // the source and target that the user chose, which another model may lack

  constructor() {
    super("translate");
    $("input").value ||= SAMPLES[$("format").value];
    $("input").addEventListener("input", () => this.edited());
    for (const side of ["source", "target"]) {
      $(side).addEventListener("change", () => {
        this.#wanted[side] = $(side).value;
        this.retuned(0);
      });
    }
    $("format").addEventListener("change", () => {
      if (Object.values(SAMPLES).includes($("input").value)) $("input").value = SAMPLES[$("format").value];
      this.edited(0);
    });
    $("file-format").append(...$("format").cloneNode(true).options, new Option("Word (DOCX)", "docx"));
    $("file-format").addEventListener("change", () => this.edited(0));
    $("encoding").addEventListener("input", () => this.edited());
    onChosen($("open-file"), $("file"), (file) => this.#useFile(file));
    $("remove-file").addEventListener("click", () => {
      this.#useFile(null);
      $("input").focus();
    });
    onGlossary(() => this.edited());
    this.part("retry").addEventListener("click", () => {
      this.part("stop").focus(); // this button is about to be hidden
      this.run();
    });
  }

  get models() {
    return connection.models.filter((model) => model.task === "translate");
  }

  /** A request that names no model can have any pair that the server reaches, if need be through a pivot. */
  get choices() {
    return this.models.length > 1 ? [["", "Any that fits"], ...super.choices] : super.choices;
  }

  get model() {
    return this.#route.findLast(hasGate) ?? this.#route.at(-1);
  }

  get text() {
    return this.#output.text;
  }

  /** A TSV file is the glossary, and the first other file is translated. */
  take(files) {
    const terms = files.find((file) => /\.tsv$/i.test(file.name));
    const others = files.filter((file) => file !== terms);
    if (terms) loadGlossary(terms);
    if (others.length) this.#useFile(others[0], others.length - 1);
  }

  edited(pauseMs) {
    super.edited(pauseMs);
    this.#output.outdate();
    $("input-tokens").classList.add("outdated");
    offerDownload($("download"), null);
  }

  retuned(pauseMs) {
    this.#offerLanguages();
    this.#offerSample();
    super.retuned(pauseMs);
  }

  refresh() {
    this.#offerLanguages();
    this.#offerSample();
    $("file").accept = connection.extensions.join();
    $("open-file").title = connection.extensions.join(" ");
    super.refresh();
  }

  request() {
    if (!this.models.length) return null;
    const fields = {
      model: this.#named?.id,
      source: $("source").value || undefined, // a task has no languages
      target: $("target").value || undefined,
      halting_threshold: thresholdOf(this.model),
      glossary: glossary(),
    };
    if (this.#file) {
      const all = { ...fields, format: $("file-format").value, encoding: $("encoding").value.trim() };
      const given = Object.entries(all).filter(([, value]) => value !== undefined && value !== "");
      const form = given.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);
      return { path: "v1/translate/file", form: [["file", this.#file], ...form], saveAs: translatedName(this.#file.name, fields.target) };
    }
    const text = $("input").value;
    if (!text.trim()) return null;
    const display = { stream: true, segments: true, ...detailFields(text, this.#route) };
    return { path: "v1/translate", json: { text, format: $("format").value, ...fields }, display };
  }

  perform(request, signal) {
    $("output").lang = $("target").value;
    return request.form ? this.#translateFile(request, signal) : this.#translateText(request, signal);
  }

  clear() {
    this.#output.show("");
    this.#clearDetails();
  }

  stopped() {
    this.#output.dropOutdated();
    this.#clearDetails();
  }

  /** The model that requests name, if they name one. */
  get #named() {
    return this.models.length === 1 ? this.models[0] : this.models.find(({ id }) => id === this.wantedModel);
  }

  get #route() {
    return this.#named ? [this.#named] : likelyRoute(this.models, $("source").value, $("target").value);
  }

  async #translateText(request, signal) {
    const reply = await this.#output.stream(request, signal);
    const result = (this.result = reply.results[0]);
    const writer = this.#entry(reply.model), reader = this.#entry(reply.pivot_model ?? reply.model);
    // After a pivot, a segment names only the model that wrote it, which is not one that read the source.
    const read = result.pivot ? [] : result.segments?.map((s) => ({ ...s, start: s.source_start, end: s.source_end }));
    const source = coloured(request.json.text, reader, { tokens: result.input_tokens, segments: read });
    this.#clearDetails();
    if (source.querySelector(".token")) $("input-tokens").append(source);
    this.#output.show(result.text, coloured(result.text, writer, { tokens: result.output_tokens, segments: result.segments }));
    $("output-tokens").append(unplaced(writer, result.output_tokens));
    if (this.panel.querySelector(".token")) this.part("legend").append(...legend(legend(writer).length ? writer : reader));
    return { cost: costOf(reply, writer), notices: noticesOf(reply), status: this.#credit(reply, result.pivot) };
  }

  async #translateFile(request, signal) {
    this.clear();
    this.result = null;
    await requireReadable(this.#file);
    const started = performance.now();
    const response = await call(request, signal);
    const blob = await overNetwork(response.blob());
    const elapsedMs = performance.now() - started;
    const text = await textOf(blob);
    signal.throwIfAborted();
    const reply = JSON.parse(response.headers.get("x-sut-reply"));
    offerDownload($("download"), blob, attachmentName(response) ?? request.saveAs);
    if (text !== null) this.#output.show(text, text.length > LONGEST_PREVIEW ? `${text.slice(0, LONGEST_PREVIEW)}…` : text);
    const status = `The file is ready. ${this.#credit(reply)}`.trim();
    const notices = noticesOf(reply, response.headers.has("x-degraded-to"));
    return { cost: costOf(reply, this.#entry(reply.model), elapsedMs), notices, status };
  }

  #entry(id) {
    return this.models.find((model) => model.id === id);
  }

  /** Which models the server chose, where it had the choice. */
  #credit({ model, pivot_model }, pivot) {
    if (pivot) return `Translated into ${languageName(pivot)} by ${pivot_model}, and from that by ${model}.`;
    return this.#named ? "" : `Translated by ${model}.`;
  }

  #clearDetails() {
    for (const node of [$("input-tokens"), $("output-tokens"), this.part("legend")]) node.replaceChildren();
    $("input-tokens").classList.remove("outdated");
    offerDownload($("download"), null);
  }

  #useFile(file, othersDropped = 0) {
    this.#file = file;
    $("file-format").value = $("encoding").value = "";
    $("file-name").textContent = file ? `${file.name} (${fileSize(file)})` : "";
    $("file-note").hidden = !othersDropped;
    this.panel.classList.toggle("has-file", Boolean(file));
    this.clear();
    this.edited(0);
  }

  /** The bundled logic model reads only formulas. */
  #offerSample() {
    const [shown, other] = this.#named?.id === "logic" ? [LOGIC_SAMPLE, SAMPLES.text] : [SAMPLES.text, LOGIC_SAMPLE];
    if ($("input").value === other) $("input").value = shown;
  }

  /** A language is a heading where there is no other, and a menu where there is. */
  #offerLanguages() {
    const model = this.#named, { pairs } = connection;
    const fill = (side, codes, heading, menuLabel, plainLabel) => {
      const choices = codes.map((code) => [code, languageName(code)]);
      const wanted = [this.#wanted[side], $(side).value, side === "source" && "en"].find((code) => codes.includes(code));
      const code = offer($(side), choices, wanted, { sorted: true });
      $(side).hidden = codes.length < 2;
      setText(heading, !code ? plainLabel : $(side).hidden ? languageName(code) : menuLabel);
      return code;
    };
    const from = model ? sources(model) : [...pairs.keys()].filter((code) => pairs.get(code).length);
    const source = fill("source", from, $("input-name"), "From", "Text");
    fill("target", model ? targets(model, source) : pairs.get(source) ?? [], $("output-name"), "Into", model ? "Output" : "Translation");
    $("input").lang = source;
  }
}
