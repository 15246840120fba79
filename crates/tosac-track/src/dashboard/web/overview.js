
// The table of benchmarks by day, newest first.

const DEFAULT_COLUMNS = 12;
const MAX_COLUMNS = 90;

/** The runs of each day, or each run alone, oldest first. */
function columnsOf(context) {
  const columns = [];
  for (const run of context.runs) {
    if (state().by !== "run" && columns.at(-1)?.[0].day === run.day) columns.at(-1).push(run);
    else columns.push([run]);
  }
  return columns;
}

/** One series in each column: the last value, and its change from the last before it. */
function cellsOf(series, columns, data) {
  let previous = null;
  return columns.map((runs) => {
    const results = runs.map((run) => data.values(run.position)[series.position]);
    const value = results.findLast(isNumber) ?? results.findLast((result) => result != null) ?? null;
    const percent = percentChange(previous, value);
    const isChange = runs.some((run) => data.changes.has(`${run.position} ${series.position}`));
    if (isNumber(value)) previous = value;
    return { value, percent, isChange };
  });
}

function dayHeading(context, runs) {
  const last = runs.at(-1);
  const event = runs.some((run) => run.disturbed);
  const time = state().by === "run" ? ` ${formatTime(last.time).slice(11)}` : "";
  const title = `${formatTime(last.time)}, ${count(runs.length, "run")}${event ? ", machine event" : ""}`;
  const day = element("div", {}, event && "⚠ ", SHORT_DAY.format(last.time) + time);
  return element(`th.${event ? "event" : ""}`, { scope: "col", title }, day, commitLink(context, last.commit));
}

function dayCell({ value, percent, isChange }, series) {
  if (value === null) return element("td.absent", { title: "No result" }, "–");
  if (!isNumber(value)) return element("td.failed", { title: value }, "failed");
  const change = element("small", {}, percent === null ? "\u00a0" : formatPercent(percent));
  const selector = `td.${shade(percent, series)}.${isChange ? "marked" : ""}`;
  return element(selector, { title: isChange && "A detected change" }, formatValue(value, series.unit, state().time), change);
}

function sortRows(rows) {
  const [direction, span] = (state().sort ?? "").split("-");
  if (direction !== "degraded" && direction !== "improved") return;
  const sign = direction === "degraded" ? 1 : -1;
  const rank = (row) => {
    const worse = worsening(span === "period" ? row.overall : row.cells[0].percent, row.series);
    return worse === null ? -Number.MAX_VALUE : Math.min(sign * worse, Number.MAX_VALUE);
  };
  rows.sort((a, b) => Math.sign(rank(b) - rank(a)));
}

function overviewCards(context) {
  const newest = context.runs.at(-1);
  const open = context.alerts.filter((alert) => !alert.acknowledged);
  const recent = context.alerts.filter((alert) => context.runs[alert.position].time > newest.time - 30 * 864e5);
  const total = (key) => WHOLE.format(recent.reduce((sum, alert) => sum + alert[key], 0));
  const changes = [
    element("span.worse", {}, total("regressions"), element("small", {}, " worse ")),
    element("span.better", {}, total("improvements"), element("small", {}, " better")),
  ];
  return element("div.cards", {}, [
    card("Newest run", formatTime(newest.time).slice(0, 10), [commitLink(context, newest.commit), ` · ${count(context.runs.length, "run")} in all`]),
    card("Benchmarks", WHOLE.format(context.series.length), `${context.notRunning} failing or missing`),
    card("Changes", changes, "in the last 30 days of runs"),
    card("Open alerts", link(context, { view: "alerts" }, WHOLE.format(open.length)), `${context.alerts.length - open.length} acknowledged`),
  ]);
}

function legend() {
  const swatches = ["better-4", "better-3", "better-2", "better-1", "", "worse-1", "worse-2", "worse-3", "worse-4"];
  const scale = swatches.map((name) => element(`i.${name}`));
  return element("p.legend", {}, [
    element("span", {}, "Better", element("span.scale", {}, scale), "Worse"),
    element("span", {}, "Against the column before, in steps of 2, 5, 10 and 20%"),
    element("span", {}, element("i.marked"), "Detected change"),
  ]);
}

views.overview = {
  title: "Overview",

  frame(context) {
    const sorts = [
      ["", "Name"],
      ["degraded", "Most degraded"],
      ["improved", "Most improved"],
      ["degraded-period", "Most degraded over the period"],
      ["improved-period", "Most improved over the period"],
    ];
    const hasTimes = context.series.some((series) => series.unit === "ns");
    return [
      element("h1.unseen", {}, "Overview"),
      overviewCards(context),
      filterBar([
        seriesFilters(context),
        choice("Sort", "sort", sorts),
        dateFilters(),
        choice("Columns", "by", [["", "Days"], ["run", "Runs"]]),
        hasTimes && choice("Unit", "time", [["", "Auto"], ...Object.keys(TIME_UNITS).map((name) => [name, name])]),
        csvButton(context, "benchmarks"),
      ]),
    ];
  },

  async content(context) {
    const all = columnsOf(context);
    const chosen = all.filter((runs) => inDates(runs[0]));
    const shown = chosen.slice(state().from ? -MAX_COLUMNS : -DEFAULT_COLUMNS);
    context.csv = () => [];
    if (shown.length === 0) return notice("No run lies between those dates.");
    // One more column, unseen, gives the oldest one its change.
    const first = all.indexOf(shown[0]);
    const loaded = all.slice(Math.max(0, first - 1), first + shown.length);
    const data = await loadRuns(context, loaded.flat().map((run) => run.position));
    const rows = chosenSeries(context).map((series) => {
      const cells = cellsOf(series, loaded, data).slice(-shown.length).reverse();
      const numbers = cells.map((cell) => cell.value).filter(isNumber);
      return { series, cells, overall: numbers.length > 1 ? percentChange(numbers.at(-1), numbers[0]) : null };
    });
    sortRows(rows);
    shown.reverse();

    context.csv = () => {
      const heading = (run) => formatTime(run.time) + (run.commit ? ` (${run.commit})` : "");
      const plain = ({ value }) => (value === null || isNumber(value) ? value : "failed");
      const body = rows.map(({ series, cells }) => [series.name, series.category, series.unit, ...cells.map(plain)]);
      return [["benchmark", "category", "unit", ...shown.map((runs) => heading(runs.at(-1)))], ...body];
    };
    const head = element("tr", {}, [
      element("th", { scope: "col" }, "Benchmark"),
      shown.map((runs) => dayHeading(context, runs)),
      element("th", { scope: "col", title: "From the oldest column to the newest" }, "Period"),
    ]);
    const row = ({ series, cells, overall }) =>
      element("tr", {}, [
        element("th", { scope: "row", title: series.name }, trendLink(context, series), element("small", {}, series.category)),
        cells.map((cell) => dayCell(cell, series)),
        element("td", {}, changeChip(overall, series)),
      ]);
    const grid = (page) =>
      scroller("Benchmarks by day", element("table.grid", {}, element("thead", {}, head), element("tbody", {}, page.map(row))));
    const cut = state().from && chosen.length > shown.length;
    return [cut && notice(`These are the newest ${MAX_COLUMNS} of ${chosen.length} columns.`), legend(), paged(rows, "benchmark", grid)];
  },
};
