
// The open regressions, and the table of benchmarks by day, newest first.

const WORST_SHOWN = 8;
const PERIOD_DAYS = 30;
const MAX_COLUMNS = 90;
/** The table is laid out again for each letter of a search. */
const GRID_ROWS = 40;
const SHORT_DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });

const periodStart = (last) => formatDay(last.reached - (PERIOD_DAYS - 1) * DAY);
const recentSince = (context) => periodStart(context.runs.at(-1));

/** The dates in the address. Without a start, it is the 30 days up to the last run. */
function periodOf(context) {
  const { from, to } = state();
  const last = context.runs.findLast(between({ to })) ?? context.runs[0];
  return { from: from ?? periodStart(last), to };
}

/** The runs of each day, or each run alone, oldest first. */
function columnsOf(context) {
  const [columns, byRun] = [[], state().by === "run"];
  for (const run of context.runs) {
    if (!byRun && columns.at(-1)?.[0].day === run.day) columns.at(-1).push(run);
    else columns.push([run]);
  }
  return columns;
}

/** What was detected in a series between two runs: one change as the commands give it, or the net of several. */
function detected(series, first, last) {
  const changes = series.changes.filter((it) => it.position >= first.position && it.position <= last.position);
  if (changes.length === 0) return null;
  const [{ change }, title] = [changes[0], changes.map((it) => `${it.change.shown.percent} on ${it.run.day}`).join(", ")];
  if (changes.length === 1) return { percent: change.percent, text: change.shown.percent, title };
  const percent = percentChange(change.before, changes.at(-1).change.after);
  return { percent, text: formatPercent(percent), title, several: changes.length };
}

/** One series in each column: its last result, be it a failure, and its change from the value before. */
function cellsOf(series, columns, resultOf) {
  let previous = null;
  return columns.map((runs) => {
    const result = runs.map((run) => resultOf(run, series)).findLast((it) => it !== null) ?? null;
    const percent = percentChange(previous, result);
    if (isNumber(result)) previous = result;
    return { result, percent, change: detected(series, runs[0], runs.at(-1)) };
  });
}

function dayHeading(context, runs) {
  const last = runs.at(-1);
  const event = runs.some((run) => run.disturbed);
  const time = state().by === "run" ? ` ${formatTime(last.time).slice(11)}` : "";
  const title = `${formatTime(last.time)}, ${count(runs.length, "run")}${event ? ", machine event" : ""}`;
  const day = element("div", {}, event && "⚠ ", SHORT_DAY.format(time ? last.time : last.reached) + time);
  return element(`th.${event ? "event" : ""}`, { scope: "col", title }, day, commitLink(context, last.commit));
}

function dayCell({ result, percent, change }, series, timeUnit) {
  const marked = change ? "marked" : "";
  const small = element("small", {}, change?.text ?? (percent === null ? "\u00a0" : formatPercent(percent)));
  if (result === null) return element("td.absent", { title: "No result" }, "–");
  if (result === false) return element(`td.absent.${marked}`, {}, "missing", change && small);
  if (!isNumber(result)) return element(`td.failed.${marked}`, { title: result }, "failed", change && small);
  const title = change && `Detected: ${change.title}`;
  return element(`td.${shade(change?.percent ?? percent, series)}.${marked}`, { title }, formatValue(result, series.unit, timeUnit), small);
}

/** The series in the address, each with what was detected in `runs` and with its move from their start to their end. */
async function periodRows(context, runs) {
  const [all, calm] = [chosenSeries(context), runs.filter((run) => !run.disturbed)];
  const ends = await Promise.all([calm, calm.toReversed()].map((order) => firstValues(context, all, order)));
  const rows = all.map((series) => {
    const [first, last] = ends.map((values) => values.get(series));
    const overall = first?.run === last?.run ? null : percentChange(first.value, last.value);
    return { series, overall, change: detected(series, runs[0], runs.at(-1)) };
  });
  const [direction, span] = (state().sort ?? "degraded").split("-");
  const rank = ({ series, overall, change }) => {
    const worse = worsening(span ? overall : (change?.percent ?? 0), series);
    return worse === null || direction === "degraded" ? worse : -worse;
  };
  return direction === "name" ? rows : rows.sort(largestFirst(rank));
}

function legend() {
  const swatches = ["better-4", "better-3", "better-2", "better-1", "", "worse-1", "worse-2", "worse-3", "worse-4"];
  const scale = swatches.map((name) => element(`i.${name}`));
  return element("p.legend", {}, [
    element("span", {}, element("i.marked"), "A detected change, with its size. Other cells compare with the one before"),
    element("span", {}, "Better", element("span.scale", { title: "In steps of 2, 5, 10 and 20 %" }, scale), "Worse"),
  ]);
}

async function benchmarkGrid(context) {
  const [period, all, { time }] = [periodOf(context), columnsOf(context), state()];
  const chosen = all.filter(([run]) => between(period)(run));
  if (chosen.length === 0) return notice("No run lies between those dates.");
  const [runs, shown] = [chosen.flat(), chosen.slice(-MAX_COLUMNS).reverse()];
  /** A series' cells in the newest `columns`, newest first. One more column, unseen, gives the oldest its change. */
  const loadCells = async (columns) => {
    const end = all.indexOf(chosen.at(-1)) + 1;
    const loaded = all.slice(Math.max(0, end - columns - 1), end);
    const resultOf = await loadResults(context, loaded.flat());
    return (series) => cellsOf(series, loaded, resultOf).slice(-columns).reverse();
  };
  const [rows, cells] = await Promise.all([periodRows(context, runs), loadCells(shown.length)]);

  context.csv = async () => {
    const allCells = await loadCells(chosen.length);
    const heading = (run) => formatTime(run.time) + (run.commit ? ` (${run.commit})` : "");
    const plain = ({ result }) => (typeof result === "string" ? "failed" : result === false ? null : result);
    const body = rows.map(({ series }) => [series.name, series.category, series.unit, ...allCells(series).map(plain)]);
    return [["benchmark", "category", "unit", ...chosen.toReversed().map((it) => heading(it.at(-1)))], ...body];
  };
  const head = element("tr", {}, [
    element("th", { scope: "col" }, "Benchmark"),
    element("th", { scope: "col", title: "The changes of level that were detected in the period" }, "Detected"),
    element("th.divider", { scope: "col", title: "From the period's first value to its last, machine events aside" }, "Period"),
    shown.map((column) => dayHeading(context, column)),
  ]);
  const row = ({ series, overall, change }) =>
    element("tr", {}, [
      element("th", { scope: "row", title: series.name }, trendLink(context, series), element("small", {}, series.category)),
      element("td", { title: change?.title }, change && changeChip(change.percent, series, change.text), change?.several && element("small", {}, `net of ${change.several}`)),
      element("td.divider", {}, overall !== null && formatPercent(overall)),
      cells(series).map((cell) => dayCell(cell, series, time)),
    ]);
  const grid = (page) =>
    scroller("Benchmarks by day", element("table.grid", {}, element("thead", {}, head), element("tbody", {}, page.map(row))));
  const cut = chosen.length > shown.length ? `; the newest ${MAX_COLUMNS} of ${chosen.length} columns are shown` : "";
  return [
    element("h2", {}, "Benchmarks", element("span.hint", { id: "period" }, `${runs[0].day} to ${runs.at(-1).day}${cut}`)),
    legend(),
    paged(rows, "benchmark", grid, GRID_ROWS),
  ];
}

function openRegressions(context) {
  const findings = chosenChanges(context).filter((it) => it.kind === "regression" && needsAttention(it)).sort(worstFirst);
  const { q, category, from, to } = state();
  const all = link(context, { view: "changes", q, category }, `All ${WHOLE.format(findings.length)}`);
  const hint = findings.length > WORST_SHOWN && element("span.hint", {}, `The worst ${WORST_SHOWN}. `, all);
  const none = q || category || from || to ? "No open regression matches." : "No regression is open.";
  // Old and large regressions must not keep new ones out of sight.
  const recent = findings.slice(WORST_SHOWN).filter((it) => it.run.day >= recentSince(context));
  const named = recent.slice(0, WORST_SHOWN).map(({ series, change }) => element("span", {}, trendLink(context, series), ` ${change.shown.percent}`));
  const more = recent.length > WORST_SHOWN && element("span", {}, `and ${recent.length - WORST_SHOWN} more`);
  return [
    element("h2", {}, "Open regressions", hint),
    recent.length > 0 && element("p.hint.recent", {}, `Smaller, from the last ${PERIOD_DAYS} days:`, named, more),
    findings.length > 0 ? changeTable(context, "Open regressions", findings.slice(0, WORST_SHOWN)) : notice(none),
  ];
}

views.overview = {
  title: "Overview",

  lead(context) {
    const newest = context.runs.at(-1);
    const from = recentSince(context);
    const recent = (kind, word) => {
      const number = context.findings.filter((it) => it.change && it.kind === kind && it.run.day >= from).length;
      const values = { view: "changes", kind: kind === "regression" ? "" : kind, state: "all", from, to: "" };
      return link(context, values, element(`span.${word}`, {}, WHOLE.format(number), element("small", {}, ` ${word}`)));
    };
    const always = (values, text) => link(context, { from: "", to: "", ...values }, text);
    const open = context.alerts.filter((alert) => alert.summary.open).length;
    const out = context.summary.not_running;
    const stopped = context.findings.find((it) => it.kind === "stopped" && it.run === newest && !it.withdrawn);
    return [
      stopped && element("p.notice.problem", {}, `The runs have stopped: ${stopped.summary}.`),
      element("div.cards", {}, [
        card("Newest run", formatDay(newest.time), [commitLink(context, newest.commit), ` · ${count(context.runs.length, "run")}`]),
        card("Benchmarks", WHOLE.format(context.series.length), out ? always({ view: "alerts", kind: "out", state: "all" }, `${out} failing or missing`) : "all are running"),
        card("Changes", [recent("regression", "worse"), " ", recent("improvement", "better")], `in the last ${PERIOD_DAYS} days of runs`),
        card("Open alerts", always({ view: "alerts" }, WHOLE.format(open)), `${context.alerts.length - open} acknowledged`),
      ]),
    ];
  },

  filters(context) {
    const sorts = [
      ["degraded", "Most degraded"],
      ["improved", "Most improved"],
      ["degraded-period", "Worst period"],
      ["improved-period", "Best period"],
      ["name", "Name"],
    ];
    const hasTimes = context.series.some((series) => series.unit === "ns");
    return filterBar([
      seriesFilters(context),
      choice("Sort", "sort", sorts, "degraded"),
      dateFilters(),
      choice("Columns", "by", [["", "Days"], ["run", "Runs"]]),
      hasTimes && choice("Unit", "time", [["", "Auto"], ...Object.keys(TIME_UNITS).map((name) => [name, name])]),
      csvButton("benchmarks"),
    ]);
  },

  async content(context) {
    return [openRegressions(context), await benchmarkGrid(context)];
  },
};
