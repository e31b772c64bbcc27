// Keeps the parts of a page that are marked data-live up to date, and says so when it cannot. Pages work without it.

const main = document.querySelector("main");
const trouble = document.getElementById("trouble");
const PATIENCE_MS = 10_000;
const RETRY_SECONDS = 3;
const SET_IN_THE_BROWSER = ["open", "tabindex"];

/** Resolves to the page at `url`, or to null after saying on this page why there is none. */
export async function fetchPage(url, options = {}) {
  let cause = "silent";
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const response = await fetch(url, { ...options, signal, headers: { "X-Tick-Script": "1" } });
    if (response.redirected && main.dataset.refresh) location.replace(response.url); // such as to history
    else if (response.ok) {
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      tell(null);
      return page;
    }
    cause = response.redirected ? null : { 401: "login", 403: "login", 404: "gone" }[response.status] ?? "error";
  } catch {
    // The server is down or restarting, or the network is.
  }
  tell(cause);
  return null;
}

function tell(cause) {
  main.classList.toggle("stale", Boolean(cause));
  for (const banner of trouble.children) banner.hidden = banner.dataset.cause !== cause;
}

// An element is kept only if it still stands for the same thing, so that the focus never lands on another button.
const keyOf = (node) =>
  `${node.nodeName} ${node.getAttribute?.("id") ?? node.getAttribute?.("action") ?? node.getAttribute?.("href") ?? ""}`;

/** Makes `old` like `fresh` in place, which keeps the focus, selections, ticked boxes and scroll positions. */
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  if (old.getAttribute("name") === "once") return; // both halves of a double click must send the same key
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (SET_IN_THE_BROWSER.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const unused = new Map();
  for (const child of old.childNodes) unused.set(keyOf(child), [...(unused.get(keyOf(child)) ?? []), child]);
  const pairs = [...fresh.childNodes].map((child) => [unused.get(keyOf(child))?.shift(), child]);
  for (const child of [...unused.values()].flat()) child.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) patch(kept, child);
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

const output = () => document.getElementById("output");
const atEnd = (box) => box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
const followOutput = () => output()?.scrollTo(0, output().scrollHeight);

function update(page) {
  const focused = document.activeElement;
  const around = focused.closest("[data-live]");
  const following = !output() || atEnd(output());
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) patch(region, fresh);
  }
  if (around && document.activeElement !== focused) {
    around.tabIndex = -1;
    (focused.isConnected ? focused : around).focus({ preventScroll: true });
  }
  if (following) followOutput();
  trouble.replaceChildren(...page.getElementById("trouble").children);
  main.dataset.refresh = page.querySelector("main").dataset.refresh;
}

let timer;

function refreshIn(seconds) {
  clearTimeout(timer);
  if (main.dataset.refresh) timer = setTimeout(refresh, seconds * 1000);
}

async function refresh() {
  if (document.hidden) return;
  const page = await fetchPage(location.href);
  if (page) update(page);
  refreshIn(page ? main.dataset.refresh : RETRY_SECONDS);
}

/** Tells the server this browser's zone. True if that is news, so that the page shows its times in another one. */
function noteZone() {
  const cookie = `tick_browser_zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}`;
  const known = () => document.cookie.split("; ").includes(cookie);
  if (known()) return false;
  const root = document.querySelector(".brand").pathname.slice(0, -1) || "/";
  document.cookie = `${cookie}; path=${root}; max-age=31536000; samesite=lax`;
  return known();
}

// A notice means that a button was just pressed, so its effect is looked for sooner.
refreshIn(noteZone() ? 0 : document.querySelector(".notice") ? 1.5 : main.dataset.refresh);
document.addEventListener("visibilitychange", () => refreshIn(0));
addEventListener("pageshow", (event) => event.persisted && main.dataset.refresh && location.reload());
followOutput();
document.querySelector("[aria-invalid]")?.focus();
