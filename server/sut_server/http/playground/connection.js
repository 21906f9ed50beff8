// Watches the server: says when it is away, and keeps the list of what it serves up to date.

import { $, setText } from "./dom.js";
import { Away, getJson } from "./server.js";

const POLL_MS = { away: 1000, ready: 5000 };
const PATIENCE_MS = 10_000; // for /ready, which a live server answers at once

export const connection = {
  ready: false,
  models: [], // from /v1/models
  pairs: new Map(), // each language's targets, pivots included
  extensions: [], // the file extensions that the server can translate
  keyRequired: false,
};

let listener, timer, checking = false, listedModels;

/** Calls `afterCheck` each time that the server has been asked how it is. */
export function watch(afterCheck) {
  listener = afterCheck;
  for (const name of ["focus", "online", "visibilitychange"]) window.addEventListener(name, check);
  check();
}

export async function check() {
  if (checking) return;
  checking = true;
  clearTimeout(timer);
  let trouble = "";
  try {
    await getJson("ready", AbortSignal.timeout(PATIENCE_MS));
    await readCatalogue();
  } catch (error) {
    trouble = `${cause(error)} This page keeps trying, and nothing that you have entered is lost.`;
  }
  checking = false;
  connection.ready = !trouble;
  setText($("away"), trouble);
  // A page in the background asks again when it is next shown.
  timer = setTimeout(() => document.hidden || check(), trouble ? POLL_MS.away : POLL_MS.ready);
  listener();
}

async function readCatalogue() {
  const [{ data: models }, settings] = await Promise.all([getJson("v1/models"), getJson("frontend/settings")]);
  Object.assign(connection, { extensions: settings.supportedFilesFormat, keyRequired: settings.keyRequired });
  const listed = JSON.stringify(models);
  if (connection.ready && listed === listedModels) return; // the languages can be a long list
  const languages = await getJson("languages");
  listedModels = listed;
  Object.assign(connection, { models, pairs: new Map(languages.map(({ code, targets }) => [code, targets])) });
}

function cause(error) {
  if (error instanceof Away && error.code) return `The server cannot take requests just now: ${error.message}.`;
  return "The server cannot be reached.";
}
