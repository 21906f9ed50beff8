// Text, coloured by the steps that each of its tokens ran.

export function chip(text, steps, maxSteps) {
  const span = document.createElement("span");
  span.className = "token";
  span.textContent = text;
  span.title = `${steps} of ${maxSteps} steps`;
  span.style.setProperty("--depth", (steps - 1) / Math.max(maxSteps - 1, 1));
  return span;
}

export function coloured(text, tokens, maxSteps) {
  const characters = Array.from(text); // offsets count code points, and a string counts UTF-16 units
  const fragment = document.createDocumentFragment();
  const placed = tokens.filter((token) => token.end > token.start).sort((a, b) => a.start - b.start);
  let done = 0;
  for (const { start, end, steps } of placed) {
    if (start < done) continue;
    const first = start + Number(characters[start] === " " && end > start + 1);
    fragment.append(characters.slice(done, first).join(""));
    fragment.append(chip(characters.slice(first, end).join(""), steps, maxSteps));
    done = end;
  }
  fragment.append(characters.slice(done).join(""));
  if (!placed.length && tokens.length) { // this tokenizer gives no offsets
    fragment.append("\n", ...tokens.flatMap((token) => [chip(token.text, token.steps, maxSteps), " "]));
  }
  return fragment;
}
