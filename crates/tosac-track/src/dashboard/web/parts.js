
// Links, filters, cards and tables.

const PAGE_ROWS = 100;

function commitLink(context, commit) {
  if (!commit) return element("span.commit", {}, "–");
  const href = isHash(commit) && context.index.commit_url?.replaceAll("{commit}", commit);
  return element(href ? "a.commit" : "span.commit", { href, title: commit }, shortCommit(commit));
}

function trendLink(context, series, more = {}) {
  return link(context, { view: "trend", benchmark: series.name, unit: series.unit, ...more }, series.name);
}

function changeChip(percent, series, text = formatPercent(percent)) {
  return percent != null && element(`span.chip.${shade(percent, series)}`, {}, text);
}

function field(label, control) {
  return element("label.field", {}, element("span", {}, label), control);
}

function choice(label, key, options, fallback = "") {
  const current = state()[key] ?? fallback;
  if (!options.some(([value]) => value === current)) throw new NotThere(`${label}: there is no “${current}” here.`, key);
  const items = options.map(([value, text]) => element("option", { value, selected: value === current }, text));
  return field(label, element("select", { name: key, onchange: (event) => setFilter({ [key]: event.target.value }) }, items));
}

function input(label, key, type, attributes = {}) {
  const oninput = (event) => setFilter({ [key]: event.target.value });
  return field(label, element("input", { type, name: key, value: state()[key], oninput, ...attributes }));
}

function searchField(placeholder) {
  const title = 'Words, a pattern such as conv*_bw, or an "exact name". The key / comes here.';
  return input("Search", "q", "search", { id: "search", placeholder, title });
}

let filtersAreOpen = false;

/** On a phone only the first `shown` controls show until the rest are asked for. */
function filterBar(controls, shown = 1) {
  const onclick = ({ target }) => target.setAttribute("aria-expanded", (filtersAreOpen = !filtersAreOpen));
  const toggle = element("button.toggle", { "aria-expanded": String(filtersAreOpen), onclick }, "Filters");
  return element("div.filters", {}, controls.flat(Infinity).toSpliced(shown, 0, toggle));
}

function seriesFilters(context) {
  const categories = [...new Set(context.series.map((series) => series.category))].sort();
  return [searchField("Name or pattern*"), choice("Category", "category", [["", "All"], ...categories.map((name) => [name, name])])];
}

function chosenSeries(context) {
  const [{ category }, matches] = [state(), search()];
  return context.series.filter((series) => (!category || series.category === category) && matches(series.name));
}

function dateFilters() {
  return Object.entries({ from: "From", to: "To" }).map(([key, label]) => {
    const control = input(label, key, "date");
    // The browser empties a field whose value is no date.
    if (state()[key] && !control.lastChild.value) throw new NotThere(`${label}: “${state()[key]}” is not a date such as 2026-05-16.`, key);
    return control;
  });
}

/** Says whether a run lies between the dates. */
function between({ from, to } = state()) {
  return (run) => (!from || run.day >= from) && (!to || run.day <= to);
}

function card(label, value, detail) {
  return element("div.card", {}, element("div.label", {}, label), element("div.value", {}, value), element("div.detail", {}, detail));
}

function notice(...children) {
  return element("p.notice", {}, ...children);
}

/**
 * A heading that starts with ">" makes its column flush right. On a phone a row wraps, with its
 * headings beside its cells, so that all of it is in view at once.
 */
function table(label, headings, rows) {
  const kind = (column) => (headings[column].startsWith(">") ? ".number" : "");
  const titles = headings.map((heading) => heading.replace(">", ""));
  const head = titles.map((title, column) => element(`th${kind(column)}`, { scope: "col" }, title || element("span.unseen", {}, "Action")));
  const cell = (content, column) => element(`td${kind(column)}`, { "data-label": titles[column] }, content);
  const body = rows.map((cells) => element("tr", {}, cells.map(cell)));
  return scroller(label, element("table.list", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body)));
}

function scroller(label, content) {
  return element("div.scroller", { role: "region", "aria-label": label, tabindex: 0 }, content);
}

/** Builds the first page of `items`, with a button for more. */
function paged(items, noun, build, pageRows = PAGE_ROWS) {
  if (items.length === 0) return notice(`No ${noun} matches.`);
  const limit = Math.max(Number(state().rows) || 0, pageRows);
  const more = element("button", { id: "more", onclick: () => setFilter({ rows: limit * 3 }) }, "Show more");
  const shown = Math.min(limit, items.length);
  const status = element("span", { role: "status" }, `${WHOLE.format(shown)} of ${count(items.length, noun)}`);
  return [build(items.slice(0, limit)), element("p.pager", {}, status, shown < items.length && more)];
}

/** A button that saves what the current content put in its context's `csv`. */
function csvButton(name) {
  const cell = (value) => {
    // A spreadsheet would run text that starts like a formula.
    const text = typeof value === "string" && /^(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : String(value ?? "");
    return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const onclick = async () => {
    const text = (await current.csv()).map((row) => row.map(cell).join(",") + "\r\n");
    const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
    element("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
  };
  return element("button.export", { onclick }, "Export CSV");
}
