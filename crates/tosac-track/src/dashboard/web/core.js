"use strict";

// What every view uses: elements, the address, data and formats. Imported text only ever becomes
// text nodes and attribute values.

const IS_STATIC = document.documentElement.hasAttribute("data-static");
const PAGE_ROWS = 100;
/** By name: `frame` builds what stays while filters change, and `content` what they select. */
const views = {};

function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

// The address holds the whole state, so that any view can be shared.

function state() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function address(values) {
  return "#" + new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
}

function link(context, values, ...children) {
  return element("a", { href: address({ on: context.testbed?.id, ...values }) }, ...children);
}

function setFilter(values) {
  history.replaceState(null, "", address({ ...state(), rows: "", ...values }));
  render({ keepFrame: true });
}

/** Storage is refused in some private windows; the page then merely forgets. */
function remembered(area, key, value) {
  try {
    if (value !== undefined) window[area].setItem(key, value);
    return window[area].getItem(key);
  } catch {
    return value ?? null;
  }
}

// Data

const pieces = new Map();
const awaitedScripts = new Map();

/** Called by a static site's data files. */
function receive(name, piece) {
  awaitedScripts.get(name)?.(piece);
}

class StaleData extends Error {}

async function download(name) {
  if (IS_STATIC) {
    return new Promise((resolve, reject) => {
      awaitedScripts.set(name, resolve);
      const onerror = () => reject(new Error("This site does not hold that data."));
      document.head.append(element("script", { src: `data/${encodeURIComponent(name)}.js`, onerror }));
    });
  }
  const response = await fetch(`data/${encodeURIComponent(name)}.json`);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

async function load(name) {
  if (!pieces.has(name)) pieces.set(name, download(name));
  try {
    const piece = await pieces.get(name);
    if (name !== "index" && piece.edits !== (await load("index")).edits) throw new StaleData("The data changed.");
    return piece;
  } catch (error) {
    pieces.delete(name);
    throw error;
  }
}

/** For the runs at these positions: each one's values, and the "run series" pairs that are changes. */
async function loadRuns(context, positions) {
  const size = context.index.chunk_runs;
  const numbers = [...new Set(positions.map((position) => Math.floor(position / size)))];
  const chunks = await Promise.all(numbers.map((number) => load(`${context.testbed.id}-runs-${number}`)));
  const byNumber = new Map(numbers.map((number, at) => [number, chunks[at]]));
  return {
    values: (position) => byNumber.get(Math.floor(position / size)).values[position % size],
    changes: new Set(chunks.flatMap((chunk) => chunk.changes.map((pair) => pair.join(" ")))),
  };
}

// Formats

const TIME_UNITS = { s: 1e9, ms: 1e6, µs: 1e3, ns: 1 };
const FIGURES = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const isNumber = (value) => typeof value === "number";

function formatValue(value, unit, timeUnit) {
  if (value === 0) return "0";
  if (unit === "ns") {
    const fitting = Object.keys(TIME_UNITS).find((name) => Math.abs(value) >= TIME_UNITS[name] * 0.9995);
    unit = Object.hasOwn(TIME_UNITS, timeUnit ?? "") ? timeUnit : (fitting ?? "ns");
    value /= TIME_UNITS[unit];
  }
  return `${(Math.abs(value) >= 100 ? WHOLE : FIGURES).format(value)} ${unit}`.trim();
}

function percentChange(before, after) {
  if (!isNumber(before) || !isNumber(after)) return null;
  return before === after ? 0 : ((after - before) / Math.abs(before)) * 100;
}

function formatPercent(percent) {
  if (!Number.isFinite(percent)) return "from zero";
  const size = Math.abs(percent).toFixed(Math.abs(percent) < 99.95 ? 1 : 0);
  return `${Number(size) === 0 ? "" : percent > 0 ? "+" : "−"}${size}%`;
}

/** Positive is worse, whichever way the series is better. */
function worsening(percent, series) {
  return percent == null ? null : series.higher_is_better ? -percent : percent;
}

function shade(percent, series) {
  const worse = worsening(percent, series) ?? 0;
  const band = [2, 5, 10, 20].filter((edge) => Math.abs(worse) >= edge).length;
  return band === 0 ? "" : `${worse > 0 ? "worse" : "better"}-${band}`;
}

function changeChip(percent, series) {
  return percent != null && element(`span.chip.${shade(percent, series)}`, {}, formatPercent(percent));
}

const formatTime = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");
const SHORT_DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const count = (number, noun) => `${WHOLE.format(number)} ${noun}${number === 1 ? "" : "s"}`;
const isHash = (commit) => /^[0-9a-f]+$/i.test(commit);
const shortCommit = (commit) => (isHash(commit) ? commit.slice(0, 7) : commit);

function commitLink(context, commit) {
  if (!commit) return element("span.commit", {}, "–");
  const href = isHash(commit) && context.index.commit_url?.replaceAll("{commit}", commit);
  return element(href ? "a.commit" : "span.commit", { href, title: commit }, shortCommit(commit));
}

function trendLink(context, series, more = {}) {
  return link(context, { view: "trend", benchmark: series.name, unit: series.unit, ...more }, series.name);
}

// Parts

function field(label, control) {
  return element("label.field", {}, element("span", {}, label), control);
}

function choice(label, key, options, fallback = "") {
  const current = state()[key] ?? fallback;
  const items = options.map(([value, text]) => element("option", { value, selected: value === current }, text));
  return field(label, element("select", { name: key, onchange: (event) => setFilter({ [key]: event.target.value }) }, items));
}

function input(label, key, type, attributes = {}) {
  const oninput = (event) => setFilter({ [key]: event.target.value });
  return field(label, element("input", { type, name: key, value: state()[key], oninput, ...attributes }));
}

const searchField = (placeholder) => input("Search", "q", "search", { id: "search", placeholder: `${placeholder}  ( / )` });

function matchesSearch(text) {
  const words = (state().q ?? "").toLowerCase().split(/\s+/);
  return words.every((word) => text.toLowerCase().includes(word));
}

/** On a phone only the first control shows until the rest are asked for. */
function filterBar(...controls) {
  const onclick = ({ target }) => target.setAttribute("aria-expanded", target.parentNode.classList.toggle("open"));
  const [first, ...rest] = controls.flat(Infinity);
  return element("div.filters", {}, first, element("button.toggle", { "aria-expanded": "false", onclick }, "Filters"), rest);
}

function seriesFilters(context) {
  const categories = [...new Set(context.series.map((series) => series.category))].sort();
  return [searchField("Benchmark"), choice("Category", "category", [["", "All"], ...categories.map((name) => [name, name])])];
}

function chosenSeries(context) {
  const { category } = state();
  return context.series.filter((series) => (!category || series.category === category) && matchesSearch(series.name));
}

function dateFilters() {
  return [input("From", "from", "date"), input("To", "to", "date")];
}

function inDates(run) {
  const { from, to } = state();
  return (!from || run.day >= from) && (!to || run.day <= to);
}

function card(label, value, detail) {
  return element("div.card", {}, element("div.label", {}, label), element("div.value", {}, value), element("div.detail", {}, detail));
}

function notice(...children) {
  return element("p.notice", {}, ...children);
}

/** A heading that starts with ">" makes its column flush right. */
function table(label, headings, rows) {
  const kind = (column) => (headings[column].startsWith(">") ? ".number" : "");
  const head = headings.map((heading, column) => element(`th${kind(column)}`, { scope: "col" }, heading.replace(">", "")));
  const body = rows.map((cells) => element("tr", {}, cells.map((cell, column) => element(`td${kind(column)}`, {}, cell))));
  return scroller(label, element("table.list", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body)));
}

function scroller(label, content) {
  return element("div.scroller", { role: "region", "aria-label": label, tabindex: 0 }, content);
}

/** Builds the first page of `items`, with a button for more. */
function paged(items, noun, build) {
  if (items.length === 0) return notice(`No ${noun} matches.`);
  const limit = Number(state().rows) || PAGE_ROWS;
  const more = element("button", { id: "more", onclick: () => setFilter({ rows: limit * 3 }) }, "Show more");
  const shown = Math.min(limit, items.length);
  const status = element("span", { role: "status" }, `${WHOLE.format(shown)} of ${count(items.length, noun)}`);
  return [build(items.slice(0, limit)), element("p.pager", {}, status, shown < items.length && more)];
}

/** A button that saves what the current content put in `context.csv`. */
function csvButton(context, name) {
  const cell = (value) => {
    // A spreadsheet would run text that starts like a formula.
    const text = typeof value === "string" && /^(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : String(value ?? "");
    return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const onclick = () => {
    const text = context.csv().map((row) => row.map(cell).join(",") + "\r\n");
    const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
    element("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
  };
  return element("button.export", { onclick }, "Export CSV");
}
