// The form that asks for an API key, once the server has refused a request for want of one.

import { $ } from "./dom.js";
import { useKey } from "./server.js";

let focusedBefore = null; // where the user was before they came to the form
let parked = null; // where closing the form put the focus, if the user had been nowhere

/** The form takes the focus only if the user is not using anything else. */
export function askForKey(refusal) {
  $("key-name").textContent = refusal.code === "invalid_api_key" ? "That API key was refused. Try another" : "This server needs an API key";
  if (isAskingForKey()) return;
  $("key-form").hidden = false;
  if ([document.body, parked].includes(document.activeElement)) $("key").focus();
}

export function isAskingForKey() {
  return !$("key-form").hidden;
}

export function closeKeyForm() {
  if ($("key-form").contains(document.activeElement)) {
    if (!focusedBefore?.checkVisibility()) focusedBefore = parked = document.querySelector("[role=tab][aria-selected=true]");
    focusedBefore.focus();
  }
  $("key-form").hidden = true;
  $("key").value = "";
}

/** Calls `given` when the user has entered a key, and `declined` when they have closed the form without one. */
export function onKey(given, declined) {
  const decline = () => {
    closeKeyForm();
    declined();
  };
  $("key-form").addEventListener("focusin", ({ relatedTarget }) => {
    if (!$("key-form").contains(relatedTarget)) focusedBefore = relatedTarget;
  });
  $("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    useKey($("key").value);
    closeKeyForm();
    given();
  });
  $("close-key").addEventListener("click", decline);
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && isAskingForKey()) decline();
  });
}
