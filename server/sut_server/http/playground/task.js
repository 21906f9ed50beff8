// What the three tabs share: a choice of model, and one request at a time that can be stopped or outdated.

import { copies } from "./clipboard.js";
import { check, connection } from "./connection.js";
import { $, setText, setUsable } from "./dom.js";
import { askForKey, isAskingForKey } from "./key.js";
import { keep, keepFields } from "./memory.js";
import { errorNotice } from "./messages.js";
import { Away, KeyNeeded } from "./server.js";

const TYPING_PAUSE_MS = 200;
const MOST_ATTEMPTS = 3; // so that a request which itself brings the server down is not sent for ever

/**
 * A subclass gives:
 *   models                    those of the server's models that can do the task
 *   request()                 what its inputs now ask for (see server.js), or null
 *   perform(request, signal)  sends it and shows the reply; returns {cost, notices, status}
 *   clear()                   takes away a result that no longer answers the inputs
 *   text                      the result, for copying
 * It fires "change" when the parts of the page that all tabs share need redrawing.
 */
export class Task extends EventTarget {
  wantedModel; // kept while the server lacks that model, in case it returns
  cost = null; // the last reply's, as budget.js's showCost takes it
  result = null; // the last reply's first result, which the trace panel reads
  activity = "Writing…";

  #controller = null; // aborts the request that is running
  #timer = null; // sends a request after a pause in typing
  #waiting = false; // whether a request is waiting for the server or for a key
  #attempts = 0;
  #sent = null; // the last request, as text

  constructor(name) {
    super();
    this.name = name;
    this.panel = $(`${name}-panel`);
    this.part("stop").addEventListener("click", () => this.stop());
    copies(this.part("copy"), () => this.finishedText);
    this.wantedModel = keep(`${name} model`, () => this.wantedModel) ?? "";
    keepFields(name, this.panel.querySelectorAll("[data-kept]"));
  }

  part(name) {
    return this.panel.querySelector(`.${name}`);
  }

  /** The entries of the model menu, as [value, label]. */
  get choices() {
    return this.models.map(({ id, demonstration }) => [id, demonstration ? `${id} (demonstration)` : id]);
  }

  /** The models that the page may pick by itself: the demonstrations only if there is no other. */
  get preferred() {
    const real = this.models.filter((model) => !model.demonstration);
    return real.length ? real : this.models;
  }

  /** The model whose threshold is on show. */
  get model() {
    return this.models.find(({ id }) => id === this.wantedModel) ?? this.preferred[0];
  }

  /** The selected value of the model menu. */
  get choice() {
    return this.model?.id;
  }

  /** While a request is under way, the text on show is incomplete or answers an earlier input. */
  get finishedText() {
    return this.busy ? "" : this.text;
  }

  get busy() {
    return Boolean(this.#controller || this.#timer || this.#waiting);
  }

  /** The request that the curl line shows. */
  example() {
    return this.request();
  }

  /** Call when an input has changed. The request that it outdates is cancelled at once. */
  edited(pauseMs = TYPING_PAUSE_MS) {
    this.#cancel();
    this.#timer = setTimeout(() => this.run(), pauseMs);
    this.#report({ status: this.activity });
  }

  /** Call when the model or the threshold has changed. */
  retuned(pauseMs) {
    this.edited(pauseMs);
  }

  /** Sends a request that had to wait, if there is one. */
  resume() {
    if (this.#waiting) this.#attempt();
  }

  /** Sends the request unless it is the last one again. The server's models may have changed it. */
  refresh() {
    if (!this.#timer && JSON.stringify(this.request()) !== this.#sent) this.run();
  }

  run() {
    this.#attempts = 0;
    this.#attempt();
  }

  stop() {
    if (!this.busy) return;
    this.#cancel();
    this.#sent = JSON.stringify(this.request());
    this.cost = null;
    this.stopped();
    this.#report({ status: "Stopped.", unfinished: true });
  }

  /** Stops, and clears the last request's result and status. */
  reset() {
    this.#cancel();
    this.cost = null;
    this.clear();
    this.#report({ status: this.models.length ? "" : "This server has no model for that." });
  }

  /** Brings the buttons, and the parts that all tabs share, up to date. */
  showState() {
    // A screen reader then reads the result once, when it is whole.
    this.part("result").setAttribute("aria-busy", this.busy);
    setUsable(this.part("stop"), this.busy);
    setUsable(this.part("copy"), Boolean(this.finishedText));
    this.dispatchEvent(new Event("change"));
  }

  /** Subclasses tidy up here after a request was stopped, or was refused. */
  stopped() {}
  failed() {
    this.clear();
  }

  async #attempt() {
    this.#cancel();
    const request = this.request();
    this.#sent = JSON.stringify(request);
    if (!connection.ready) return this.#wait("Waiting for the server…");
    if (!request) return this.reset();
    if (isAskingForKey()) return this.#wait("Waiting for an API key…");

    const { signal } = (this.#controller = new AbortController());
    this.#report({ status: this.activity });
    let outcome;
    try {
      outcome = await this.perform(request, signal);
    } catch (error) {
      outcome = { error };
    }
    if (signal.aborted) return; // whatever cancelled the request has already updated the page
    this.#controller = null;
    this.cost = outcome.cost ?? null;
    if (outcome.error) this.#recover(outcome.error);
    else this.#report(outcome);
  }

  #recover(error) {
    if (error instanceof KeyNeeded) {
      askForKey(error);
      this.#wait("Waiting for an API key…");
    } else if (error instanceof Away && ++this.#attempts < MOST_ATTEMPTS) {
      this.#wait("Waiting for the server…");
      check();
    } else {
      this.failed();
      this.#report({ notices: [errorNotice(error)], unfinished: true });
    }
  }

  #wait(status) {
    this.#waiting = true;
    this.#report({ status });
  }

  #cancel() {
    this.#controller?.abort();
    clearTimeout(this.#timer);
    this.#controller = this.#timer = null;
    this.#waiting = false;
  }

  #report({ status = "", notices = [], unfinished = false }) {
    setText(this.part("status"), status);
    setText(this.part("notice"), notices.join("\n"));
    this.part("retry")?.toggleAttribute("hidden", !unfinished);
    this.showState();
  }
}
