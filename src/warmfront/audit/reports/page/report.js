// Adds exploring to a page that reads without it. It moves and copies nodes, and never builds them from text.
"use strict";

const all = (query, root = document) => [...root.querySelectorAll(query)];
const byId = id => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Charts. Selecting a spot shows the text that it links to, in a panel below its chart.

function select(spot) {
  const explorer = spot.closest(".explorer");
  const spots = all(".spot", explorer);
  const place = spots.indexOf(spot);
  deselect(explorer);
  for (const other of spots) other.tabIndex = other === spot ? 0 : -1;
  spot.setAttribute("aria-current", "true");

  const button = (symbol, label, action) =>
    element("button", { onclick: action, disabled: !action, title: label, ariaLabel: label }, symbol);
  const stepTo = other => other && (() => selectAndFocus(other));
  const controls = element("nav", {},
    button("‹", "Previous", stepTo(spots[place - 1])),
    button("›", "Next", stepTo(spots[place + 1])),
    button("×", "Close", () => deselect(explorer)));
  const text = byId(spot.hash.slice(1)).cloneNode(true);
  text.id = `about-${spot.id}`;
  spot.setAttribute("aria-describedby", text.id);
  explorer.append(element("div", { className: "panel" }, text, controls));
}

function selectAndFocus(spot) {
  select(spot);
  spot.focus({ preventScroll: true });
}

function deselect(explorer) {
  explorer.querySelector(".panel")?.remove();
  explorer.querySelector("[aria-current]")?.removeAttribute("aria-current");
}

// A finger is wider than a spot, so a tap anywhere in a chart selects the nearest one.
function nearestSpot(plot, x) {
  const distance = spot => {
    const box = spot.getBoundingClientRect();
    return Math.abs(box.left + box.width / 2 - x);
  };
  return all(".spot", plot).reduce((best, spot) => (distance(spot) < distance(best) ? spot : best));
}

document.addEventListener("click", event => {
  const plot = event.target.closest(".plot");
  if (!plot?.querySelector(".spot")) return;
  event.preventDefault();
  const byKeyboard = event.detail === 0 && event.target.matches(".spot");
  selectAndFocus(byKeyboard ? event.target : nearestSpot(plot, event.clientX));
});

document.addEventListener("keydown", event => {
  if (!event.target.matches(".spot")) return;
  const explorer = event.target.closest(".explorer");
  if (event.key === "Escape") return deselect(explorer);
  const spots = all(".spot", explorer);
  const place = spots.indexOf(event.target);
  const wanted = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: spots.length - 1, " ": place };
  if (!(event.key in wanted)) return;
  event.preventDefault();
  selectAndFocus(spots[wanted[event.key]] ?? event.target);
});

// Lists. They can be searched, and tables can be sorted by any column of figures.

function search(input) {
  const list = input.closest(".list");
  const wanted = input.value.trim().toLowerCase();
  list.classList.toggle("searching", wanted !== "");
  for (const item of all(".item", list)) {
    item.hidden = !item.firstElementChild.textContent.toLowerCase().includes(wanted);
  }
}

function sort(header, direction) {
  const body = header.closest("table").tBodies[0];
  const rows = [...body.rows];
  const shown = rows.filter(row => !row.matches(".extra")).length;
  const value = row => Number(row.cells[header.cellIndex].dataset.value);
  rows.sort((one, other) => (value(one) - value(other)) * (direction === "ascending" ? 1 : -1));
  rows.forEach((row, place) => row.classList.toggle("extra", place >= shown));
  body.append(...rows);
  for (const other of header.parentElement.cells) other.ariaSort = other === header ? direction : null;
}

function enhance() {
  document.documentElement.classList.add("scripts");
  // A chart is one stop for the Tab key, and the arrow keys move within it.
  for (const plot of all(".plot")) all(".spot", plot).forEach((spot, place) => (spot.tabIndex = place ? -1 : 0));
  for (const input of all("input[type=search]")) input.oninput = () => search(input);
  for (const header of all(".sortable thead th:not(:first-child, .bar)")) {
    header.id = `${header.closest("table").id}-${header.cellIndex}`;
    const onclick = () => sort(header, header.ariaSort === "descending" ? "ascending" : "descending");
    header.replaceChildren(element("button", { onclick, id: `sort-${header.id}` }, header.textContent));
  }
  for (const origin of all(".origin")) origin.textContent = location.origin;
}

// The live page. It fetches itself again, and swaps its content without moving what the reader looks at.

// Returns a function that puts a new page into the state that this one is in.
function rememberPlace() {
  const restorers = [];
  const keep = (nodes, restore) => {
    for (const old of nodes) restorers.push(() => byId(old.id) && restore(byId(old.id), old));
  };
  keep(all("details[open]"), details => (details.open = true));
  keep(all("input:checked"), input => (input.checked = true));
  keep(all("th[aria-sort]"), (header, old) => sort(header, old.ariaSort));
  keep(all("input[type=search]"), (input, old) => search(Object.assign(input, { value: old.value })));
  keep(all(".spot[aria-current]"), select);
  keep([document.activeElement], node => node.focus({ preventScroll: true }));

  // Things above may grow or shrink. Hold still what is selected, or else what is nearest the window's top.
  const visible = query => all(query)
    .map(node => ({ id: node.id, box: node.getBoundingClientRect() }))
    .filter(({ box }) => scrollY > 0 && box.height && box.bottom > 0 && box.top < innerHeight)
    .sort((one, other) => Math.abs(one.box.top) - Math.abs(other.box.top));
  const inView = [...visible(".panel > [id]"), ...visible("main section, main .item, main .finding")];
  return () => {
    for (const restore of restorers) restore();
    const held = inView.find(({ id }) => byId(id)?.offsetHeight);
    if (held) scrollBy(0, byId(held.id).getBoundingClientRect().top - held.box.top);
  };
}

let shownText = "";

async function refresh() {
  // Replacing the page would drop a text that the reader is about to copy.
  if (document.hidden || !getSelection().isCollapsed) return;
  const reply = await fetch(location.href, { cache: "no-store" });
  const text = await reply.text();
  if (text === shownText) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!reply.ok || !page.getElementById("live")) throw new Error(`it answered with status ${reply.status}`);
  // A parser with no scripting reads what is in <noscript>, which would reload the page.
  for (const fallback of all("noscript", page)) fallback.remove();
  const restore = rememberPlace();
  for (const part of ["header", "main"]) document.querySelector(part).replaceWith(page.querySelector(part));
  document.title = page.title;
  shownText = text;
  enhance();
  restore();
}

async function stayLive() {
  for (;;) {
    await new Promise(resolve => setTimeout(resolve, 1000 * byId("live").dataset.seconds));
    await refresh().catch(error => {
      const restore = rememberPlace();
      byId("live").classList.add("stale");
      byId("live").textContent = `Not up to date, trying again. The proxy gave no report: ${error.message}`;
      shownText = "";
      restore();
    });
  }
}

enhance();
if (byId("live")) stayLive();
