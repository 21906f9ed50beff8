// A result's text on the page: plain while it streams in, and coloured once it is whole.

import { events } from "./server.js";

// A reply that is quicker than this replaces the last one in a single step, with no flicker.
const PAINT_MS = 80;

export class Output {
  text = "";
  #node;

  constructor(node) {
    this.#node = node;
  }

  /** Shows `text`, as `content` if that is given. */
  show(text, content = text) {
    this.text = text;
    this.#node.classList.remove("outdated");
    this.#node.replaceChildren(content);
  }

  /** Dims what is on show until something replaces it. */
  outdate() {
    this.#node.classList.add("outdated");
  }

  /** Takes away text that was outdated and never replaced. */
  dropOutdated() {
    if (this.#node.classList.contains("outdated")) this.show("");
  }

  /** Shows the deltas of /v1/translate or /v1/generate after `text`, and returns the whole reply. `render` gives what to show for the text so far. */
  async stream(request, signal, text = "", render = (all) => all) {
    let timer = null, reply;
    const paint = () => {
      if (timer === null) return;
      clearTimeout(timer);
      timer = null;
      this.show(text, render(text));
    };
    this.outdate();
    signal.addEventListener("abort", paint); // a stopped stream keeps all that had arrived
    try {
      for await (const event of events(request, signal)) {
        if (event.results) reply = event;
        else text += event.delta;
        timer ??= setTimeout(paint, PAINT_MS);
      }
      return reply;
    } finally {
      paint();
    }
  }
}
