// The form that asks for an API key, once the server has refused a request for want of one.

import { $ } from "./dom.js";
import { useKey } from "./server.js";

let focusedBefore;

export function askForKey(refusal) {
  $("key-name").textContent = refusal.code === "invalid_api_key" ? "That API key was refused. Try another" : "This server needs an API key";
  if (!$("key-form").hidden) return;
  $("key-form").hidden = false;
  focusedBefore = document.activeElement;
  $("key").focus();
  $("key").select();
}

export function isAskingForKey() {
  return !$("key-form").hidden;
}

export function onKey(listener) {
  $("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    useKey($("key").value);
    $("key-form").hidden = true;
    (focusedBefore === document.body ? document.querySelector("[role=tab][aria-selected=true]") : focusedBefore).focus();
    listener();
  });
}
