"use strict";

// What every view uses: elements, the address and formats. Imported text only ever becomes text nodes
// and attribute values.

const IS_STATIC = document.documentElement.hasAttribute("data-static");
const byId = (id) => document.getElementById(id);
/** By name: `lead` builds what is above the filters, `filters` those, and `content` what they select. */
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

/** Storage is refused in some private windows; the page then merely forgets. */
function remembered(area, key, value) {
  try {
    if (value !== undefined) window[area].setItem(key, value);
    return window[area].getItem(key);
  } catch {
    return value ?? null;
  }
}

// The address holds the whole state, so that any view can be shared.

function state() {
  return Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([, value]) => value !== ""));
}

function address(values) {
  return "#" + new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
}

/** The machine and the period stay from view to view. */
function link(context, values, ...children) {
  const { from, to } = state();
  return element("a", { href: address({ on: context.testbed?.id, from, to, ...values }) }, ...children);
}

function setFilter(values) {
  history.replaceState(null, "", address({ ...state(), rows: "", ...values }));
  render("filter");
}

/** The address names something that is not there. Showing anything else in its place would mislead. */
class NotThere extends Error {
  /** Without `keys`, the address leads somewhere. */
  constructor(message, ...keys) {
    super(message);
    this.keys = keys;
  }
}

/** Whether `pattern`, with * and ? as the commands take them, matches all of `text`. */
function matchesPattern([...pattern], [...text]) {
  let [at, star, resume] = [0, -1, 0];
  for (let letter = 0; letter < text.length; ) {
    if (pattern[at] === "*") [star, resume] = [at++, letter];
    else if (pattern[at] === "?" || pattern[at] === text[letter]) [at, letter] = [at + 1, letter + 1];
    else if (star >= 0) [at, letter] = [star + 1, ++resume];
    else return false;
  }
  return pattern.slice(at).every((rest) => rest === "*");
}

/** Says whether each word of the search is in one of some texts. A word with wildcards or in quotes must be all of one. */
function search() {
  const words = (state().q ?? "").toLowerCase().match(/"[^"]*"?|\S+/g) ?? [];
  const tests = words.map((word) => {
    if (word.startsWith('"')) return (text) => text === word.replace(/^"|"$/g, "");
    return (text) => text.includes(word) || (/[*?]/.test(word) && matchesPattern(word, text));
  });
  return (...texts) => tests.every((test) => texts.some((text) => test(String(text ?? "").toLowerCase())));
}

// Formats. What was detected arrives in words, as the commands print it. These are for single results,
// and follow `words.rs`.

const TIME_UNITS = { s: 1e9, ms: 1e6, µs: 1e3, ns: 1 };
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const isNumber = (value) => typeof value === "number";

/** As `toFixed`, but an exact half goes to the even digit, as it does in Rust. */
function fixed(value, decimals) {
  const tie = Number.isInteger(value * 2 ** (decimals + 1)) && value.toFixed(decimals + 1).match(/^(.*[02468])\.?5$/);
  return tie ? tie[1] : value.toFixed(decimals);
}

function formatValue(value, unit, timeUnit, figures = 3) {
  if (unit === "ns") {
    unit = timeUnit ?? Object.keys(TIME_UNITS).find((name) => Math.abs(value) >= TIME_UNITS[name] * 0.9995) ?? "ns";
    value /= TIME_UNITS[unit];
  }
  const magnitude = value === 0 ? figures - 1 : Math.floor(Math.log10(Math.abs(value) * 1.0005));
  const isPlain = magnitude >= -4 && magnitude <= 14;
  const number = isPlain ? fixed(value, Math.max(0, figures - 1 - magnitude)) : value.toExponential(figures - 1);
  return `${number} ${unit}`.trim();
}

function percentChange(before, after) {
  if (!isNumber(before) || !isNumber(after)) return null;
  return before === after ? 0 : ((after - before) / Math.abs(before)) * 100;
}

function formatPercent(percent) {
  if (!Number.isFinite(percent)) return "from zero";
  const size = fixed(Math.abs(percent), 1);
  return `${Number(size) === 0 ? "" : percent > 0 ? "+" : "-"}${size} %`;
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

/** An order that puts the larger `rank` first, and null last. */
const largestFirst = (rank) => (a, b) => {
  const [first, second] = [rank(a) ?? -Infinity, rank(b) ?? -Infinity];
  return (first < second) - (first > second);
};

const formatTime = (time) => new Date(time).toISOString().slice(0, 16).replace("T", " ");
const formatDay = (time) => formatTime(time).slice(0, 10);
const DAY = 864e5;
const count = (number, noun) => `${WHOLE.format(number)} ${noun}${number === 1 ? "" : "s"}`;
const isHash = (commit) => /^[0-9a-f]+$/i.test(commit);
const shortCommit = (commit) => (isHash(commit) && commit.length > 12 ? commit.slice(0, 10) : commit);
