// The Translate tab: a text as it is typed, or a file.

import { halts, hasGate, thresholdOf } from "./budget.js";
import { connection } from "./connection.js";
import { $, setText } from "./dom.js";
import { translateFile } from "./file-translation.js";
import { fileSize, offerDownload, onChosen, translatedName } from "./files.js";
import { FORMATS, likelyFormat, LOGIC_SAMPLE } from "./formats.js";
import { glossary, loadGlossary, onGlossary } from "./glossary.js";
import { offerLanguages, offerSwap, onLanguages, wantLanguages } from "./language-menus.js";
import { AUTO, languageName, likelyRoute, targets } from "./languages.js";
import { Output } from "./output.js";
import { costOf, demonstrationNote, noticesOf } from "./replies.js";
import { Task } from "./task.js";
import { coloured, confidenceLegend, detailFields, legend, unplaced } from "./tokens.js";

const BILINGUAL = ["po", "xliff"]; // a translation in these formats still holds its source

// These defaults are set first, so that Task can put what was kept over a reload in their place.
for (const id of ["format", "file-format"]) $(id).append(...Object.entries(FORMATS).map(([name, { label }]) => new Option(label, name)));
$("file-format").append(new Option("Word (DOCX)", "docx"));
$("input").value ||= FORMATS.text.sample;

export class Translate extends Task {
  activity = "Translating…";
  #output = new Output($("output"));
  #file = null; // while there is one, it stands in for the text, which is kept
  #detected = null; // the source language of the last reply
  #swapped = {}; // the text that the last swap `removed`, and the translation that it `inserted`

  constructor() {
    super("translate");
    $("input").addEventListener("input", () => this.edited());
    onLanguages(() => this.retuned(0));
    $("swap").addEventListener("click", () => this.#swap());
    $("format").addEventListener("change", () => {
      if (Object.values(FORMATS).some(({ sample }) => sample === $("input").value)) $("input").value = FORMATS[$("format").value].sample;
      this.edited(0);
    });
    $("suggestion").addEventListener("click", () => {
      $("format").value = $("suggestion").value;
      $("format").focus(); // this button is about to be hidden
      this.edited(0);
    });
    this.addEventListener("change", () => this.#showOffers());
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
    const hasChoice = this.models.length > 1 || this.models[0]?.demonstration;
    return hasChoice ? [["", "Any that fits"], ...super.choices] : super.choices;
  }

  get choice() {
    return this.#chosen?.id ?? "";
  }

  get model() {
    return this.#route.findLast(hasGate) ?? this.#route.at(-1);
  }

  get text() {
    return this.#output.text;
  }

  /** A TSV or CSV file is the glossary, and the first other file is translated. */
  take(files) {
    const terms = files.find((file) => /\.[ct]sv$/i.test(file.name));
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
    offerLanguages(this.#only, this.preferred);
    this.#offerSample();
    super.retuned(pauseMs);
  }

  refresh() {
    offerLanguages(this.#only, this.preferred);
    this.#offerSample();
    $("file").accept = connection.extensions.join();
    $("open-file").title = connection.extensions.join(" ");
    super.refresh();
  }

  request() {
    if (!this.models.length) return null;
    const fields = {
      model: (this.#chosen ?? this.#inPlaceOfDemonstration)?.id,
      // A source that the user could not choose is not stated, so that the server refuses a text in another language.
      source: $("source").hidden ? undefined : $("source").value,
      target: $("target").value || undefined, // a task has no languages
      halting_threshold: thresholdOf(this.model),
      glossary: glossary(),
    };
    if (this.#file) {
      const all = { ...fields, format: $("file-format").value, encoding: $("encoding").value.trim() };
      const given = Object.entries(all).filter(([, value]) => value !== undefined && value !== "");
      const form = given.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);
      const file = this.#file, saveAs = translatedName(file.name, fields.target);
      return { path: "v1/translate/file", form: [["file", file], ...form], saveAs, file, fields: Object.fromEntries(given) };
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

  /** The model that the user chose, if they chose one. */
  get #chosen() {
    return this.models.find(({ id }) => id === this.wantedModel);
  }

  /** The model that is sure to translate: the server's only one, or the user's choice. */
  get #only() {
    return this.models.length === 1 ? this.models[0] : this.#chosen;
  }

  /** Where the server would choose a demonstration, a real model that has the same pair of languages. */
  get #inPlaceOfDemonstration() {
    const source = $("source").value, target = $("target").value;
    if (source === AUTO || !likelyRoute(this.models, source, target).some((model) => model.demonstration)) return undefined;
    return this.models.find((model) => !model.demonstration && targets(model, source).includes(target));
  }

  get #route() {
    const model = this.#only ?? this.#inPlaceOfDemonstration;
    if (model) return [model];
    return likelyRoute($("source").value === AUTO ? this.preferred : this.models, $("source").value, $("target").value);
  }

  /** The source language, which may have been detected. */
  get #source() {
    return $("source").value === AUTO ? this.#detected : $("source").value;
  }

  async #translateText(request, signal) {
    const reply = await this.#output.stream(request, signal);
    const result = (this.result = reply.results[0]);
    const model = this.#entry(reply.model), reader = this.#entry(reply.pivot_model ?? reply.model);
    const threshold = reply.halting_threshold;
    // At threshold 1 a cascade's last stage writes everything, so there is nothing for colours to tell apart.
    const writer = model?.stages && threshold === 1 ? { calibration: model.calibration } : model;
    // After a pivot, a segment names only the model that wrote it, which is not one that read the source.
    const read = result.pivot ? [] : result.segments?.map((s) => ({ ...s, start: s.source_start, end: s.source_end }));
    const source = coloured(request.json.text, reader, { tokens: result.input_tokens, segments: read });
    this.#clearDetails();
    // The source is shown again only if its colours say something, which one model's colour does not.
    const colours = new Set(Array.from(source.querySelectorAll(".token"), (token) => token.style.getPropertyValue("--depth")));
    if (colours.size > (halts(reader) ? 0 : 1)) $("input-tokens").append(source);
    this.#output.show(result.text, coloured(result.text, writer, { tokens: result.output_tokens, segments: result.segments, threshold }));
    $("output-tokens").append(unplaced(writer, result.output_tokens, threshold));
    if (this.panel.querySelector(".token")) this.part("legend").append(...legend(legend(writer).length ? writer : reader));
    this.part("legend").append(...confidenceLegend($("output")));
    this.#detected = result.source;
    return { cost: costOf(reply, model), notices: noticesOf(reply, request.json.text), status: this.#credit(reply) };
  }

  async #translateFile(request, signal) {
    this.clear();
    this.result = null;
    const { reply, blob, name, source, degraded } = await translateFile(request, signal, this.#output);
    signal.throwIfAborted();
    offerDownload($("download"), blob, name);
    this.#detected = (reply.results?.[0] ?? reply).source;
    const status = `The file is ready. ${this.#credit(reply)}`.trim();
    return { cost: costOf(reply, this.#entry(reply.model)), notices: noticesOf(reply, source, degraded), status };
  }

  #entry(id) {
    return this.models.find((model) => model.id === id);
  }

  /** Sentences that tell the user which source language was detected, and which models ran. */
  #credit(reply) {
    const { model, pivot_model } = reply, { source, pivot } = reply.results?.[0] ?? reply;
    const sentences = [
      $("source").value === AUTO && source && `Detected ${languageName(source)}.`,
      pivot && `Translated into ${languageName(pivot)}${pivot_model ? ` by ${pivot_model}` : ""}, and from that by ${model}.`,
      !pivot && !this.#only && `Translated by ${model}.`,
      demonstrationNote([this.#entry(model), this.#entry(pivot_model)]),
    ];
    return sentences.filter(Boolean).join(" ");
  }

  /** The translation becomes the text. Swapping straight back restores the text that it replaced. */
  #swap() {
    const source = this.#source, target = $("target").value, typed = $("input").value;
    if (!offerSwap(source)) return;
    const translation = this.#file || BILINGUAL.includes($("format").value) ? "" : this.finishedText;
    $("input").value = typed === this.#swapped.inserted ? this.#swapped.removed : translation || typed;
    this.#swapped = { removed: typed, inserted: $("input").value };
    if (this.#chosen && !targets(this.#chosen, target).includes(source)) this.wantedModel = "";
    wantLanguages(target, source);
    this.retuned(0);
  }

  /** Shows the swap, a format that the text seems to be in and a file's progress, each where it applies. */
  #showOffers() {
    offerSwap(this.#source);
    const format = $("format").value === "text" && likelyFormat($("input").value);
    Object.assign($("suggestion"), { hidden: !format, value: format });
    if (format) setText($("suggestion"), `This looks like ${FORMATS[format].label}. Switch to it`);
    $("file-progress").hidden = !(this.#file && this.busy);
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
    const [shown, other] = this.#only?.id === "logic" ? [LOGIC_SAMPLE, FORMATS.text.sample] : [FORMATS.text.sample, LOGIC_SAMPLE];
    if ($("input").value === other) $("input").value = shown;
  }
}
