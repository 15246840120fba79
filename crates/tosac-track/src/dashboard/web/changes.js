
// Detected changes, with the figures of `track changes`.

const RULES = { step: "Lasting", threshold: "Not yet confirmed", drift: "Several small steps" };
const STATES = [["", "Open"], ["acknowledged", "Acknowledged"], ["all", "All"]];

const worstFirst = largestFirst(({ change, series }) => worsening(change.percent, series));
/** A regression that has recovered needs nobody. */
const needsAttention = (finding) => finding.open && !finding.change.recovered;

function changeState({ change, series, acknowledged }) {
  const newest = series.changes.at(-1).change;
  const since = newest === change ? RULES[change.rule] : `Now ${newest.shown.after}`;
  const title = newest !== change && "The level after later changes";
  return [element("span", { title }, change.recovered ? `Recovered ${formatDay(change.recovered)}` : since), acknowledgementNote(acknowledged)];
}

/** A trend opens with the change in view. */
function around(context, run) {
  const { from, to } = state();
  if ((from || to) && between()(run)) return {};
  const isRecent = context.runs.length - run.position < TREND_RUNS - 10;
  return { from: "", to: isRecent ? "" : context.runs[run.position + 30].day };
}

/** `without` names the columns that would say the same in every row. */
function changeTable(context, label, findings, without = []) {
  const columns = Object.entries({
    Benchmark: ({ series, run }) => trendLink(context, series, around(context, run)),
    ">Change": ({ change, series }) => changeChip(change.percent, series, change.shown.percent),
    ">Before": ({ change }) => change.shown.before,
    ">After": ({ change }) => change.shown.after,
    "Last good": ({ change }) => commitLink(context, change.last_good),
    "First bad": ({ run }) => commitLink(context, run.commit),
    Date: ({ run }) => link(context, { view: "alert", run: run.id }, formatTime(run.time)),
    State: changeState,
    "": (finding) => acknowledgementButton(finding.run, [finding], finding.summary),
  }).filter(([heading]) => !without.includes(heading));
  // "Bad" is the commands' word for the new level. Beside an improvement it would puzzle.
  const neutral = findings.some((it) => it.kind === "improvement") ? { "Last good": "Last before", "First bad": "First after" } : {};
  const rows = findings.map((finding) => columns.map(([, cell]) => cell(finding)));
  return table(label, columns.map(([heading]) => neutral[heading] ?? heading), rows);
}

function chosenChanges(context) {
  const inDates = between();
  return chosenSeries(context).flatMap((series) => series.changes.filter((finding) => inDates(finding.run)));
}

views.changes = {
  title: "Changes",

  filters(context) {
    return filterBar([
      seriesFilters(context),
      choice("Kind", "kind", [["", "Regressions"], ["improvement", "Improvements"], ["all", "Both"]]),
      choice("State", "state", STATES.with(0, ["", "Open, not recovered"])),
      choice("Sort", "sort", [["", "Largest"], ["newest", "Newest"]]),
      dateFilters(),
      csvButton("changes"),
    ]);
  },

  async content(context) {
    const { kind = "regression", state: wanted, sort } = state();
    const inState = (it) => wanted === "all" || (wanted ? it.acknowledged : needsAttention(it));
    const findings = chosenChanges(context).filter((it) => (kind === "all" || it.kind === kind) && inState(it));
    findings.sort(largestFirst((it) => Math.abs(it.change.percent)));
    if (sort) findings.sort(largestFirst((it) => it.position));
    context.csv = () => [
      ["date", "benchmark", "unit", "before", "after", "percent", "rule", "last_good", "commit", "note"],
      ...findings.map(({ run, series, change, acknowledged }) => {
        const { before, after, percent, rule, last_good } = change;
        return [formatTime(run.time), series.name, series.unit, before, after, percent, rule, last_good, run.commit, acknowledged?.note];
      }),
    ];
    return paged(findings, "change", (page) => changeTable(context, "Changes", page));
  },
};
