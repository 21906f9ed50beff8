// Files that the user chooses or drops, and files to download.

const BYTE_ORDER_MARKS = { "255,254": "utf-16le", "254,255": "utf-16be" };

/** Makes `button` open the file chooser of the hidden `input`. */
export function onChosen(button, input, listener) {
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    const [file] = input.files;
    input.value = ""; // so that the same file can be chosen again
    if (file) listener(file);
  });
}

/** The whole page takes a drop. If it did not, a near miss would make the browser leave it for the file. */
export function onDropped(listener) {
  const showTarget = (shown) => document.body.classList.toggle("dropping", shown);
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    showTarget(true);
  });
  document.addEventListener("dragleave", () => showTarget(false));
  document.addEventListener("drop", (event) => {
    showTarget(false);
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    listener([...event.dataTransfer.files]);
  });
}

/** Sending a file that cannot be read fails just as a lost connection does, so this looks first. */
export async function requireReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(`${file.name} cannot be read. It is a folder, or has changed since it was chosen.`);
  }
}

/** The text of a file in UTF-8, or in UTF-16 with a byte order mark. Null for anything else. */
export async function textOf(blob) {
  try {
    const bytes = new Uint8Array(await blob.arrayBuffer());
    const text = new TextDecoder(BYTE_ORDER_MARKS[bytes.slice(0, 2)] ?? "utf-8", { fatal: true }).decode(bytes);
    return text.includes("\0") ? null : text;
  } catch {
    return null;
  }
}

/** Points `link` at `blob`, or hides it if there is none. */
export function offerDownload(link, blob, name) {
  if (link.href) URL.revokeObjectURL(link.href);
  link.hidden = !blob;
  if (!blob) return link.removeAttribute("href");
  // With its own type, a translated HTML page could be opened in a tab and run its scripts as this site.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(link, { href, download: name, textContent: `Download ${name}` });
}

/** As the server names them: guide.md in German is guide.de.md, and a template app.pot is app.de.po. */
export function translatedName(name, target) {
  return name.replace(/\.pot$/i, ".po").replace(/(\.[^.]+)?$/, (extension) => `.${target}${extension}`);
}

export function fileSize({ size }) {
  if (size < 1000) return `${size} bytes`;
  return size < 1e6 ? `${Math.round(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}
