// Keeps an open page current, and says so when it cannot. The page's own address is all that it fetches.
"use strict";

const EVERY_MS = 5000;
const LOST_AFTER_MS = 20000;
const main = document.querySelector("main");
const lost = document.getElementById("lost");
let title = document.title;
let heardAt = Date.now();
let hasFailed = false;

// Changes `shown` in place to match `fresh`, so that what is open stays open and what is selected stays selected.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const spare = [...shown.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((old) => old.nodeName === child.nodeName && old.id === child.id);
    if (index < 0) return child;
    const [old] = spare.splice(index, 1);
    patch(old, child);
    return old;
  });
  for (const old of spare) old.remove();
  let next = shown.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else shown.insertBefore(child, next);
  }
}

// Behind a proxy, only the browser knows the page's address. Commands have it between single quotes.
function fillInAddress(root) {
  const address = location.origin + location.pathname.replace(/\/?$/, "/").replaceAll("'", "%27");
  for (const place of root.querySelectorAll(".address")) place.textContent = address;
}

function showContact() {
  const isLost = hasFailed || Date.now() - heardAt > LOST_AFTER_MS;
  lost.hidden = !isLost;
  lost.querySelector("time").textContent = main.dataset.time;
  main.classList.toggle("outdated", isLost);
  document.title = isLost ? `No contact. ${title}` : title;
}

async function refresh() {
  showContact();
  try {
    const reply = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(LOST_AFTER_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.querySelector("main[data-time]");
    hasFailed = !reply.ok || !fresh;
    // A cache that repeats an old copy is no sign of life.
    if (!hasFailed && fresh.dataset.time !== main.dataset.time) {
      const focused = document.activeElement;
      fillInAddress(fresh);
      patch(main, fresh);
      focused?.focus({ preventScroll: true });
      title = page.title;
      heardAt = Date.now();
    }
  } catch {
    hasFailed = true;
  }
  showContact();
}

fillInAddress(main);
setInterval(refresh, EVERY_MS);
// Timers stand still in a hidden tab and on a sleeping laptop.
document.addEventListener("visibilitychange", refresh);
