// Helpers for building the page. Text always goes in as text nodes, so it is never read as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves equal text alone, or a screen reader would announce it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Unlike `disabled`, this lets a button keep the keyboard's focus. Its click handler still runs, so it must check for itself. */
export function setUsable(button, usable) {
  button.setAttribute("aria-disabled", !usable);
}

/** Fills a menu from [value, label] pairs, and selects `wanted` or else the first. Returns the selected value. */
export function offer(menu, choices, wanted) {
  const value = (choices.find(([option]) => option === wanted) ?? choices[0])?.[0] ?? "";
  const present = Array.from(menu.options, (option) => [option.value, option.textContent]);
  // Rebuilding a menu would close it under the user's hand.
  if (String(present) !== String(choices)) menu.replaceChildren(...choices.map(([option, label]) => new Option(label, option)));
  if (menu.value !== value) menu.value = value;
  return value;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
