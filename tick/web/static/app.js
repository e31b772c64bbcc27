// Every page works without this. It adds live updates, and a form that answers as it is filled in.
"use strict";

const main = document.querySelector("main");

async function fetchPage(url, options) {
  const response = await fetch(url, options);
  if (response.redirected) location.reload(); // the session has ended, or the task is gone
  if (!response.ok || response.redirected) throw new Error(`status ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function inUse(region) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && region.contains(selection.anchorNode);
  return selecting || region.matches(":active") || region.querySelector(":is(a, button):focus-visible");
}

// Tokens differ from one reply to the next, though all stay good.
const contentOf = (region) => region.innerHTML.replace(/name="csrf_token" value="[^"]*"/g, "");

function update(region, fresh) {
  const before = region.querySelector(".terminal");
  const following = !before || before.scrollTop + before.clientHeight >= before.scrollHeight - 8;
  const top = before?.scrollTop;
  const focused = before === document.activeElement;
  region.replaceWith(fresh);
  const after = fresh.querySelector(".terminal");
  if (!after) return;
  after.scrollTop = following ? after.scrollHeight : top;
  if (focused) after.focus({ preventScroll: true });
}

async function refresh() {
  if (!document.hidden) {
    try {
      const page = await fetchPage(location.href);
      let complete = true;
      for (const region of document.querySelectorAll("[data-live]")) {
        const fresh = page.getElementById(region.id);
        if (!fresh || contentOf(fresh) === contentOf(region)) continue;
        if (inUse(region)) complete = false;
        else update(region, fresh);
      }
      if (complete) main.dataset.refresh = page.querySelector("main").dataset.refresh;
    } catch {
      // The server may be restarting; the next turn tries again.
    }
  }
  if (main.dataset.refresh) setTimeout(refresh, main.dataset.refresh * 1000);
}

// A notice means that a button was just pressed, so its effect is looked for sooner.
if (main.dataset.refresh) setTimeout(refresh, document.querySelector(".notice") ? 1500 : main.dataset.refresh * 1000);

const SCHEDULE_FIELDS = ["name", "kind", "cron", "every", "after_finish", "at", "after", "timezone", "jitter"];
let latest;

function preview(form) {
  const turn = setTimeout(async () => {
    const box = document.getElementById("preview");
    const query = new URLSearchParams(SCHEDULE_FIELDS.map((name) => [name, form.elements[name].value]));
    const page = await fetchPage(`${box.dataset.url}?${query}`);
    if (turn === latest) box.replaceChildren(...page.body.childNodes);
  }, 150);
  clearTimeout(latest);
  latest = turn;
}

// Only the action's own fields are replaced, so that nothing typed meanwhile is lost.
async function showFieldsOfAction(form) {
  const body = new URLSearchParams(new FormData(form));
  body.set("refresh", "1");
  const page = await fetchPage(form.getAttribute("action"), { method: "POST", body });
  if (body.get("action") !== form.elements.action.value) return;
  for (const id of ["parameters", "action-note"]) document.getElementById(id).replaceWith(page.getElementById(id));
  for (const field of page.querySelectorAll("details input")) form.elements[field.name].placeholder = field.placeholder;
}

document.getElementById("editor")?.addEventListener("input", ({ target }) => {
  if (target.name === "action") showFieldsOfAction(target.form);
  else if (SCHEDULE_FIELDS.includes(target.name)) preview(target.form);
});

document.querySelector("[aria-invalid]")?.focus();
