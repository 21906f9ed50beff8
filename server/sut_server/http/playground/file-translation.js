// Translates a file, and shows how far that has come.
//
// /v1/translate/file answers only when it has finished. So a file whose text the page can read is sent
// to /v1/translate, which streams the same translation. Any other file is uploaded as it is.

import { $, setText } from "./dom.js";
import { requireReadable, textOf } from "./files.js";
import { formatOfFile, FORMATS } from "./formats.js";
import { attachmentName, call, overNetwork } from "./server.js";

const LONGEST_PREVIEW = 20_000; // characters of a translated file
const LARGEST_STREAMED = 2 << 20; // bytes
// The server must see such a file itself, to obey the encoding that it declares or to refuse it as no text at all.
const FOR_THE_SERVER = /(charset|encoding)\s*=\s*["']?(?!["'\s]|utf-8|CHARSET)|^%PDF-|^\{\\rtf/i;
const KEEP_BYTE_ORDER_MARK = ["srt", "ass"]; // as on the server, since some players need it

/**
 * `request` is the upload, with its `file` and its `fields`. The translation's start is shown in `output`.
 * Returns {reply, blob, name, source, degraded}, where `source` is the file's text if the page could read it.
 */
export async function translateFile(request, signal, output) {
  const { file, fields } = request;
  await requireReadable(file);
  const source = file.size <= LARGEST_STREAMED && !fields.encoding ? await textOf(file) : null;
  const format = fields.format ?? formatOfFile(file);
  signal.throwIfAborted();
  const progress = startProgress();
  try {
    // How a Java file's other letters are written depends on its encoding, which only the server is told.
    const needsBytes = FOR_THE_SERVER.test(source) || (format === "properties" && /[^\0-~]/.test(source));
    if (source?.trim() && format in FORMATS && !needsBytes) {
      try {
        return { ...(await streamed(request, { source, format }, signal, output, progress)), source };
      } catch (error) {
        if (error.code !== "too_large") throw error; // an upload has other limits, which the file may be within
      }
    }
    progress.show(null);
    return { ...(await uploaded(request, signal, output)), source };
  } finally {
    progress.end();
  }
}

async function streamed({ file, fields, saveAs }, { source, format }, signal, output, progress) {
  const count = (text) => text.match(FORMATS[format].landmark)?.length ?? 0;
  const total = count(source) + 1; // there is text after the last landmark too
  const render = (text) => {
    progress.show(Math.min(count(text) / total, 0.99));
    return preview(text);
  };
  progress.show(0);
  const request = { path: "v1/translate", json: { ...fields, text: source, format, stream: true } };
  const reply = await output.stream(request, signal, "", render);
  const [{ text }] = reply.results;
  output.show(text, preview(text));
  const [firstByte] = new Uint8Array(await file.slice(0, 1).arrayBuffer());
  const mark = KEEP_BYTE_ORDER_MARK.includes(format) && [0xef, 0xfe, 0xff].includes(firstByte) ? "\ufeff" : "";
  return { reply, blob: new Blob([mark, text]), name: saveAs };
}

async function uploaded(request, signal, output) {
  const started = performance.now();
  const response = await call(request, signal);
  const blob = await overNetwork(response.blob());
  const timing = { total_ms: performance.now() - started };
  const text = await textOf(blob);
  signal.throwIfAborted();
  if (text !== null) output.show(text, preview(text));
  const reply = { ...JSON.parse(response.headers.get("x-sut-reply")), timing };
  return { reply, blob, name: attachmentName(response) ?? request.saveAs, degraded: response.headers.has("x-degraded-to") };
}

/**
 * Shows the share that is done, or with null a bar that only moves. It also counts the seconds,
 * because a stream comes in order and so stands still behind one slow sentence.
 */
function startProgress() {
  const started = performance.now();
  let share = null;
  const draw = () => {
    if (share === null) $("progress").removeAttribute("value");
    else $("progress").value = share;
    const seconds = `${Math.round((performance.now() - started) / 1000)} s`;
    setText($("progress-label"), share === null ? seconds : `${Math.floor(100 * share)}%, ${seconds}`);
  };
  const timer = setInterval(draw, 1000);
  return {
    show(done) {
      share = done;
      draw();
    },
    end: () => clearInterval(timer),
  };
}

function preview(text) {
  return text.length > LONGEST_PREVIEW ? `${text.slice(0, LONGEST_PREVIEW)}…` : text;
}
