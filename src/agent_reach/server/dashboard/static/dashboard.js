// Comforts only: every page and form works without this.
"use strict";

const root = document.documentElement;
const REFRESH_MS = 10_000;

root.classList.add("has-script");
// Before the first paint, so that the other theme never flashes.
if (localStorage.reachTheme) root.dataset.scheme = localStorage.reachTheme;

const clicks = {
  theme() {
    const isDark = root.dataset.scheme ? root.dataset.scheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.scheme = localStorage.reachTheme = isDark ? "light" : "dark";
  },
  back: () => history.back(),
  pause() {
    localStorage.reachPaused = localStorage.reachPaused ? "" : "yes";
    showPause();
  },
  async copy(button) {
    const text = button.previousElementSibling;
    // A page without TLS has no clipboard.
    if (!navigator.clipboard) return getSelection().selectAllChildren(text);
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  },
};

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  for (const name in button?.dataset) clicks[name]?.(button);
});

addEventListener("keydown", (event) => {
  const find = document.getElementById("find");
  if (event.key === "/" && find && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    find.focus();
  }
});

// The server makes a second click harmless. This keeps the first one's answer on the screen.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.ariaBusy) event.preventDefault();
  if (form.method === "post") form.ariaBusy = "true";
});

// So that the address of a search is short enough to share.
addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "get") for (const [name, value] of [...formData]) if (!value) formData.delete(name);
}, true);

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
  showPause();
});

const tip = Object.assign(document.createElement("div"), { className: "tip" });
addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const facts = target.closest?.("[data-facts]")?.dataset.facts;
  if (!facts) return tip.remove();
  tip.textContent = facts;
  document.body.append(tip);
  tip.style.left = `${Math.min(clientX + 14, root.clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${clientY + 14}px`;
});

function showPause() {
  const button = document.querySelector("[data-pause]");
  if (button) button.ariaPressed = String(!localStorage.reachPaused);
}

// Nothing is replaced under someone who is using it.
function isInUse(main) {
  return main.querySelector(":focus-visible, details[open], [aria-busy]") || !getSelection().isCollapsed;
}

setInterval(async () => {
  const main = document.querySelector("[data-live]");
  if (!main || document.hidden || localStorage.reachPaused || isInUse(main)) return;
  const reply = await fetch(location.href).catch(() => null);
  if (reply?.redirected) return location.reload(); // the session has ended
  root.classList.toggle("is-stale", !reply?.ok);
  if (!reply?.ok) return;
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of ["main", ".side nav"]) {
    const old = document.querySelector(part);
    if (!isInUse(old)) old.replaceWith(page.querySelector(part));
  }
}, REFRESH_MS);
