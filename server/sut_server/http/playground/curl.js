// A request (see server.js) as a curl command for a POSIX shell.

// Linux takes 128 KiB in one argument, and a character is up to three bytes.
const LONGEST_ARGUMENT = 40_000;

/** The key itself is never written: the command reads it from the environment. `saveAs` names a file for the reply. */
export function curlLine({ path, json, form, saveAs }, { keyRequired }) {
  const words = ["curl", quoted(new URL(path, document.baseURI).href)];
  if (keyRequired) words.push("-H", '"Authorization: Bearer $SUT_API_KEY"');
  if (json !== undefined) {
    const body = typeof json === "string" ? json : JSON.stringify(json);
    words.push("-H", quoted("Content-Type: application/json"));
    if (body.length <= LONGEST_ARGUMENT) words.push("--data-raw", quoted(body));
    else return ["printf %s", quoted(body), "|", ...words, "--data-binary @-"].join(" ");
  }
  for (const [name, value] of form ?? []) {
    // In -F, curl gives @ < ; and , a meaning. Its own double quotes, and --form-string, take that away.
    if (value instanceof File) words.push("-F", quoted(`${name}=@"${value.name.replace(/["\\]/g, "\\$&")}"`));
    else words.push("--form-string", quoted(`${name}=${value}`));
  }
  if (saveAs) words.push("--fail", "-o", quoted(saveAs)); // or an error would be saved as the translation
  return words.join(" ");
}

/** Between single quotes, only a single quote is special. */
function quoted(word) {
  return /^[\w./:=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
