// Buttons that copy text.

import { $, element } from "./dom.js";

const CONFIRMATION_MS = 1500;

/** Makes `button` copy what `text()` gives, if that is anything. */
export function copies(button, text) {
  const label = button.textContent;
  let timer;
  button.addEventListener("click", async () => {
    if (!text()) return;
    button.textContent = $("announcement").textContent = (await copy(text())) ? "Copied" : "Could not copy";
    clearTimeout(timer);
    timer = setTimeout(() => {
      button.textContent = label;
      $("announcement").textContent = "";
    }, CONFIRMATION_MS);
  });
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Over plain HTTP, only localhost has navigator.clipboard. The older way copies a selection.
    const focused = document.activeElement;
    const holder = element("textarea", { value: text, readOnly: true, className: "unseen" });
    document.body.append(holder);
    holder.select();
    const copied = document.execCommand("copy");
    holder.remove();
    focused.focus();
    return copied;
  }
}
