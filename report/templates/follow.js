// Keeps a page up to date. The server draws it afresh, and only what differs is changed here.

const page = document.getElementById("page");
const trouble = document.getElementById("trouble");
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
const slowParts = (root) => [...root.querySelectorAll("[data-slow]")];
const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;
let asking = new AbortController();
let isSlow = false;

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if ("pending" in fresh.dataset && old.dataset.slow === fresh.dataset.slow) {
    return void (old.dataset.pending = ""); // what it said stays until there is something newer
  }
  const isVisitors = (name) => name === "open";
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !isVisitors(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isVisitors(name)) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const unused = new Map();
  for (const each of [...old.childNodes].reverse()) {
    (unused.get(keyOf(each)) ?? unused.set(keyOf(each), []).get(keyOf(each))).push(each);
  }
  const children = [...fresh.childNodes].map((each) => {
    const kept = unused.get(keyOf(each))?.pop();
    if (kept) morph(kept, each);
    return kept ?? each;
  });
  for (const each of [...unused.values()].flat()) each.remove();
  // To move an element takes the focus and the scroll anchor from it, so text is moved instead.
  let next = old.firstChild;
  for (const each of children) {
    while (each.parentNode === old && next !== each && next.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
      next.previousSibling.remove();
    }
    if (each === next) next = next.nextSibling;
    else old.insertBefore(each, next);
  }
}

async function drawn(parameters) {
  const address = new URL(location.origin + location.pathname + location.search);
  for (const [name, value] of Object.entries(parameters)) address.searchParams.set(name, value);
  const reply = await fetch(address, { signal: asking.signal });
  const text = await reply.text();
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("page");
  if (!fresh) throw new Error(text.slice(0, 200));
  return { fresh, seconds: Number(reply.headers.get("X-Steppe-Seconds")) };
}

async function followChanges() {
  const asked = { index: page.dataset.index, ...(isSlow && { patience: 0 }) };
  const { fresh, seconds } = await drawn(trouble.hidden ? asked : {});
  const focused = document.activeElement;
  morph(page, fresh);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  trouble.hidden = true;
  return seconds;
}

async function fillSlowParts() {
  const isPending = page.querySelector("[data-pending]");
  if (!isPending && !page.querySelector("[data-growing]")) return 0;
  const { fresh, seconds } = await drawn({ patience: 10 });
  isSlow = seconds > 0.5;
  const parts = new Map(slowParts(fresh).map((each) => [each.dataset.slow, each]));
  for (const each of slowParts(page)) {
    if (parts.has(each.dataset.slow)) morph(each, parts.get(each.dataset.slow));
  }
  return Math.max(seconds, isPending ? 0 : 0.5);
}

// It rests four times as long as the server worked, and asks nothing while nobody looks.
async function repeat(step) {
  for (;;) {
    let seconds = 0;
    try {
      if (!document.hidden) seconds = await step();
    } catch (error) {
      if (error.name !== "AbortError") {
        trouble.textContent = `This page is not up to date: ${error.message}`;
        trouble.hidden = false;
        seconds = 1;
      }
    }
    await sleep(Math.max(1000, 4000 * seconds));
  }
}

document.addEventListener("visibilitychange", () => {
  asking.abort();
  asking = new AbortController();
});
document.addEventListener("keydown", (event) => {
  const search = document.getElementById("q");
  if (event.key === "/" && search && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
repeat(followChanges);
repeat(fillSlowParts);
