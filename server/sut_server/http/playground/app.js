// The playground's entry point. It joins the three tabs to what they share: the model menu, the
// threshold and its cost, and the curl line. task.js has how a tab sends its requests.

import { onThreshold, showBudget, showCost } from "./budget.js";
import { Chat } from "./chat.js";
import { copies } from "./clipboard.js";
import { connection, watch } from "./connection.js";
import { curlLine } from "./curl.js";
import { $, offer, setText, setUsable } from "./dom.js";
import { onDropped } from "./files.js";
import { Generate } from "./generate.js";
import { closeKeyForm, isAskingForKey, onKey } from "./key.js";
import { keep } from "./memory.js";
import { showDefaultTemperature } from "./sampling.js";
import { onTrace, showTraces } from "./trace.js";
import { Translate } from "./translate.js";

const SLIDING_PAUSE_MS = 30; // short enough that the result follows the slider

const translate = new Translate();
const tasks = [translate, new Generate(), new Chat()];
let task = translate; // the one on show
let hasListed = false; // whether the server has ever listed its models
const lastTab = keep("tab", () => (hasListed ? task.name : lastTab));

function open(chosen) {
  task = chosen;
  for (const each of tasks) {
    const tab = $(each.name);
    tab.setAttribute("aria-selected", each === task);
    tab.tabIndex = each === task ? 0 : -1;
    each.panel.hidden = each !== task;
  }
  task.refresh();
  showShared();
}

function showShared() {
  offer($("model"), task.choices, task.choice);
  showBudget(task.model);
  if (task !== translate) showDefaultTemperature(task);
  showCost(task.cost);
  showTraces(task.cost && task.result);
  $("cost").classList.toggle("outdated", task.busy);
  if (!$("request").open) return;
  const request = task.example();
  setText($("curl"), request ? curlLine(request, connection) : "");
  setUsable($("copy-curl"), Boolean(request));
}

function afterCheck() {
  if (!connection.ready) return;
  // Only at first does the page leave a tab that has no model. Later, the user's input is on it.
  const able = tasks.filter((each) => each.models.length);
  if (!hasListed) task = able.find((each) => each.name === lastTab) ?? able[0] ?? task;
  hasListed = true;
  for (const each of tasks) {
    $(each.name).disabled = !each.models.length && each !== task;
    $(each.name).title = each.models.length ? "" : "This server has no model for that";
  }
  if (!connection.keyRequired) closeKeyForm();
  open(task);
  resume();
}

function resume() {
  if (!isAskingForKey()) for (const each of tasks) each.resume();
}

for (const each of tasks) {
  each.addEventListener("change", showShared);
  $(each.name).addEventListener("click", () => open(each));
}
$("tabs").addEventListener("keydown", (event) => {
  const usable = tasks.filter((each) => !$(each.name).disabled), at = usable.indexOf(task);
  const next = { ArrowLeft: at - 1, ArrowRight: (at + 1) % usable.length, Home: 0, End: -1 }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  open(usable.at(next));
  $(task.name).focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) task.stop();
});
$("model").addEventListener("change", () => {
  task.wantedModel = $("model").value;
  task.retuned(0);
});
onTrace(() => $("trace").open && task.refresh());
$("request").addEventListener("toggle", showShared);
copies($("copy-curl"), () => $("curl").textContent);
onThreshold(() => task.retuned(SLIDING_PAUSE_MS));
onDropped((files) => {
  if ($(translate.name).disabled) return;
  translate.take(files);
  open(translate);
});
onKey(resume, () => tasks.forEach((each) => each.stop()));
showShared();
watch(afterCheck);
