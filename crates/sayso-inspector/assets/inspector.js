// Fetches pages from the server and keeps them current. It works nothing out, but for the reader's time zone.

// A browser sends a cookie to every port of a host, and an agent may well listen on one. Storage is
// by port, so a session takes this second secret too.
const PROOF = "sayso-proof";
// A button that has just moved may be under a finger that was meant for another.
const SETTLE_MS = 1000;

const trusted = window.trustedTypes?.createPolicy("page", { createHTML: (html) => html });
const $ = (selector) => document.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const here = () => location.pathname + location.search;
const send = (url, options = {}) =>
  fetch(url, { ...options, headers: { [PROOF]: localStorage.getItem(PROOF) ?? "", ...options.headers } });

let [shown, tag, timer, latest, isLive, settled] = [null, "", 0, 0, true, 0];

async function load({ isNew = false } = {}) {
  clearTimeout(timer);
  const [turn, address] = [++latest, here()];
  let wait = 1000;
  try {
    const response = await send(address, { headers: address === shown && !isNew ? { "sayso-seen": tag } : {} });
    const html = await response.text();
    if (turn !== latest) return;
    if (response.status !== 304) show(html, isNew);
    [shown, tag] = [address, response.headers.get("sayso-tag") ?? ""];
    if (response.status === 401) return say("lost");
    wait = $("[data-hurry]") ? 200 : Number(response.headers.get("sayso-wait") ?? wait);
    say("lost");
    document.body.classList.remove("held");
  } catch {
    if (turn !== latest) return;
    document.body.classList.add("held");
    say("lost", "sayso is not answering, so this page may be out of date.", "bad");
  }
  timer = setTimeout(tick, wait);
}

function tick() {
  if (isLive && !document.hidden && getSelection().isCollapsed) return void load();
  document.body.classList.add("held");
  timer = setTimeout(tick, 500);
}

function show(html, isNew) {
  const page = new DOMParser().parseFromString(trusted?.createHTML(html) ?? html, "text/html").getElementById("page");
  if (!page) throw new Error("it is not a page");
  for (const time of $$("time", page)) {
    const date = new Date(time.dateTime);
    const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
    const year = date.getFullYear() === new Date().getFullYear() ? {} : { year: "numeric" };
    time.textContent = date.toLocaleString([], { ...year, ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });
    time.title = time.dateTime;
  }
  page.querySelector("#live")?.setAttribute("aria-pressed", isLive);
  if (!isNew) holdChanged(page);
  const places = () => $$(".card button").map((it) => `${it.id} ${it.form.shown.dataset.digest} ${it.getBoundingClientRect().top}`);
  const before = places();
  if (isNew || page.dataset.title !== $("#page").dataset.title) {
    $("#page").replaceWith(page);
    ($("[autofocus]") ?? (shown && $("#main")))?.focus({ preventScroll: true });
    reveal();
  } else morph($("#page"), page);
  if (before.length && places().some((place, at) => at < before.length && place !== before[at])) settle();
  const open = $(".top .count")?.textContent;
  document.title = `${open ? `(${open}) ` : ""}${page.dataset.title} · sayso`;
}

// An update must not change what a press of Approve agrees to.
function holdChanged(page) {
  for (const notice of $$(".changed", page)) {
    const form = notice.closest("form");
    const seen = document.getElementById(form.closest(".card").id)?.querySelector("[name=shown]");
    if (seen && seen.value !== form.shown.value) markRead(form, false);
  }
}

function markRead(form, isRead) {
  form.shown.value = isRead ? form.shown.dataset.digest : "";
  form.querySelector(".changed").hidden = isRead;
  form.querySelector("[value=approve]").disabled = !isRead;
}

function settle() {
  document.body.classList.add("settling");
  clearTimeout(settled);
  settled = setTimeout(() => document.body.classList.remove("settling"), SETTLE_MS);
}

// Makes `old` like `wanted`, and keeps the focus, what is typed and what is unfolded.
function morph(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = wanted.nodeValue);
  for (const { name } of [...old.attributes]) if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const ids = new Set([...wanted.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of [...wanted.childNodes]) {
    if (next?.nodeName === child.nodeName && next.id === child.id) {
      morph(next, child);
      next = next.nextSibling;
    } else old.insertBefore(child, next);
  }
  while (next) [next] = [next.nextSibling, next.remove()];
}

function say(id, words, mood) {
  if (document.getElementById(id)?.textContent === words) return;
  document.getElementById(id)?.remove();
  if (!words) return;
  const message = Object.assign(document.createElement("p"), { id, textContent: words, className: `notice ${mood}` });
  $("#messages").append(message);
  if (id !== "lost") setTimeout(() => message.remove(), mood === "bad" ? 12000 : 5000);
}

function reveal() {
  const target = location.hash && document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
  if (target) target.scrollIntoView();
}

function go(address) {
  history.pushState(null, "", address);
  load({ isNew: true }).then(() => scrollTo(0, 0));
}

// A filter, or a step of a run: the page stays as it is, and so does the field that is being changed.
function apply(form) {
  const pairs = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", form.getAttribute("action") + (pairs.length ? `?${new URLSearchParams(pairs)}` : ""));
  load();
}

async function post(path, fields) {
  let isDone = false;
  try {
    const response = await send(path, { method: "POST", body: JSON.stringify(fields) });
    const answer = await response.json();
    isDone = response.ok;
    if (answer.proof) localStorage.setItem(PROOF, answer.proof);
    say("answer", answer.error ?? answer.message, response.ok ? "good" : "bad");
    if (answer.download) Object.assign(document.createElement("a"), { href: answer.download, download: "" }).click();
  } catch {
    say("answer", "No answer came, so that may or may not have been done.", "bad");
  }
  tag = "";
  await load();
  return isDone;
}

addEventListener("submit", async (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.method !== "post") return apply(form);
  if (form.inert || (form.closest(".card") && document.body.matches(".settling"))) return;
  const fields = Object.fromEntries(new FormData(form, event.submitter));
  form.inert = true;
  const isDone = await post(form.getAttribute("action"), fields);
  form.inert = false;
  if (isDone || form.token) form.reset();
  if (document.activeElement === document.body) ($("[autofocus]") ?? $("#main"))?.focus({ preventScroll: true });
});

addEventListener("input", ({ target }) => {
  if (target.form?.method !== "get") return;
  clearTimeout(timer);
  latest++;
  timer = setTimeout(() => apply(target.form), target.type === "search" ? 250 : 0);
});

addEventListener("click", (event) => {
  if (event.target.id === "live") return event.target.setAttribute("aria-pressed", (isLive = !isLive));
  if (event.target.matches("body:not(.settling) .changed button")) {
    markRead(event.target.form, true);
    return settle();
  }
  const row = getSelection().isCollapsed ? event.target.closest("tr")?.querySelector(".row-link") : null;
  const link = event.target.closest("a[href]") ?? row;
  const address = link?.getAttribute("href");
  if (!address?.startsWith("/") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(address);
});

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = $$(".row-link, .unit > summary, .card .id");
  const step = { j: 1, k: -1 }[event.key];
  const target = event.key === "/" ? $("#filters input") : step && rows[Math.max(rows.indexOf(event.target) + step, 0)];
  if (!target) return;
  event.preventDefault();
  target.focus();
});

// Another tab has signed in.
addEventListener("storage", () => load());

addEventListener("popstate", () => (here() === shown ? reveal() : load({ isNew: true })));

// The tour's link has its token after the #, which is never sent anywhere.
const token = new URLSearchParams(location.hash.slice(1)).get("token");
if (token) history.replaceState(null, "", here());
await (token ? post("/sign-in", { token }) : load());
