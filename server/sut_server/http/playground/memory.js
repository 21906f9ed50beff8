// Keeps what the user has entered over a reload. It goes into the tab's session storage, which no
// other tab reads and which ends with the tab. Only what is named here is kept, and never an API key.

const kept = new Map(); // for each name, a function that gives its present value

/** Stores what `present()` gives whenever the page is left. Returns what the last page stored under `name`, or null. */
export function keep(name, present) {
  const storageKey = `${location.pathname} ${name}`; // a proxy may put several servers on one host
  kept.set(storageKey, present);
  try {
    return JSON.parse(sessionStorage.getItem(storageKey));
  } catch {
    return null; // the browser is set to allow no storage
  }
}

/** Keeps the value of each of these form fields. */
export function keepFields(name, fields) {
  for (const field of fields) {
    field.value = keep(`${name} ${field.id || field.className}`, () => field.value) ?? field.value;
  }
}

/** Returns false if something was too large to store. */
function store() {
  let fits = true;
  for (const [name, present] of kept) {
    try {
      sessionStorage.removeItem(name); // or an older value would come back in place of one that is too large
      sessionStorage.setItem(name, JSON.stringify(present()));
    } catch (error) {
      fits &&= error.name !== "QuotaExceededError";
    }
  }
  return fits;
}

// A phone may discard a page in the background with no other event than this one.
document.addEventListener("visibilitychange", store);
window.addEventListener("pagehide", store);
window.addEventListener("beforeunload", (event) => {
  if (!store()) event.preventDefault(); // the browser then asks the user before it leaves the page
});
