// Makes the task form answer as it is filled in. The form works without it.
import { fetchPage } from "./live.js";

const form = document.getElementById("editor");
const field = (name) => form.elements.namedItem(name);
const parameters = document.getElementById("parameters");

/** The form as the server would show it with what is typed now. Nothing is saved. */
function redrawn() {
  const body = new URLSearchParams(new FormData(form));
  body.set("refresh", "1");
  return fetchPage(form.getAttribute("action"), { method: "POST", body });
}

let latest;

function preview() {
  clearTimeout(latest);
  const box = document.getElementById("preview");
  box.ariaBusy = "true";
  const turn = (latest = setTimeout(async () => {
    const page = await redrawn();
    if (turn !== latest || !page) return;
    box.replaceChildren(...page.getElementById("preview").childNodes);
    box.ariaBusy = "false";
  }, 200));
}

// Each action's fields are put aside with what was typed in them, in case that action is chosen again.
const fieldsOf = new Map();
let shown = field("action").value;

async function showFieldsOfAction() {
  const action = field("action").value;
  if (shown !== null) fieldsOf.set(shown, [...parameters.childNodes]);
  shown = fieldsOf.has(action) ? action : null;
  parameters.replaceChildren(...(fieldsOf.get(action) ?? []));
  const page = await redrawn();
  if (!page || action !== field("action").value) return;
  if (shown === null) parameters.replaceChildren(...page.getElementById("parameters").childNodes);
  shown = action;
  document.getElementById("action-note").replaceWith(page.getElementById("action-note"));
  for (const fresh of page.querySelectorAll("details input")) field(fresh.name).placeholder = fresh.placeholder;
}

form.addEventListener("input", ({ target }) => {
  if (target.name === "action") showFieldsOfAction();
  // The calendar's fields and the cron expression say the same thing, so the one that was touched last counts.
  if (target.name === "cron") field("repeat").value = "cron";
  else if (target.closest("#calendar") && field("repeat").value !== "cron") field("cron").value = "";
  if (target.closest("#schedule") || ["name", "jitter", "mode"].includes(target.name)) preview();
});

form.addEventListener("click", (event) => {
  const { target } = event;
  if (!target.matches(".add-row")) return;
  event.preventDefault(); // without this script, the server adds the row
  const last = [...target.parentElement.querySelectorAll(".pair")].at(-1);
  const row = last.cloneNode(true);
  for (const input of row.querySelectorAll("input")) input.value = "";
  last.after(row);
  row.querySelector("input").focus();
});
