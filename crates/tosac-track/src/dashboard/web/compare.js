
// Two runs side by side.

const SUGGESTED_RUNS = 200;

/** The run that `text` names: by its number, by the start of its commit, or as the last of a day. */
function runNamed(context, text, key) {
  const wanted = text.trim().toLowerCase();
  const numbered = context.runs.find((run) => String(run.id) === wanted);
  if (numbered) return numbered;
  const isPrefix = isHash(wanted) && wanted.length >= 4;
  const startsAlike = (commit) => isPrefix && commit.length >= 4 && (commit.startsWith(wanted) || wanted.startsWith(commit));
  const ofCommit = context.runs.filter((run) => run.commit.toLowerCase() === wanted || startsAlike(run.commit.toLowerCase()));
  const longest = ofCommit.reduce((most, { commit }) => (commit.length > most.length ? commit : most), "");
  if (ofCommit.some((run) => !longest.startsWith(run.commit))) throw new NotThere(`Several commits start with “${text}”.`, key);
  const runs = ofCommit.length > 0 ? ofCommit : context.runs.filter((run) => formatDay(run.time) === wanted);
  if (runs.length === 0) throw new NotThere(`This machine has no run, commit or day “${text}”.`, key);
  return runs.findLast((run) => run.values > 0) ?? runs.at(-1);
}

const newestWithResults = ({ runs }) => runs.findLast((run) => run.values > 0) ?? runs.at(-1);

/** By default the newest run with results, and the last one before it that measured the same benchmarks. */
function runsInAddress(context) {
  const { a, b } = state();
  const after = b ? runNamed(context, b, "b") : newestWithResults(context);
  return [a ? runNamed(context, a, "a") : context.runs[after.before], after];
}

function resultText(result, series) {
  if (isNumber(result)) return formatValue(result, series.unit);
  return typeof result === "string" ? element("span.worse", { title: result }, "failed") : "–";
}

/** Twice the time and twice the rate are opposite news, so each kind has a median of its own. */
function medianCards(rows) {
  return [false, true].map((higher) => {
    const percents = rows.filter((row) => row.series.higher_is_better === higher).map((row) => row.percent);
    if (percents.length === 0) return null;
    percents.sort((a, b) => a - b);
    const median = (percents[(percents.length - 1) >> 1] + percents[percents.length >> 1]) / 2;
    const [tone] = shade(median, { higher_is_better: higher }).split("-");
    const detail = `of ${WHOLE.format(percents.length)} where ${higher ? "higher" : "lower"} is better`;
    return card("Median change", element(`span.${tone}`, {}, formatPercent(median)), detail);
  });
}

views.compare = {
  title: "Compare",

  /** Naming the newer run keeps a shared address true when others arrive. */
  defaults: (context) => ({ b: newestWithResults(context).id }),

  filters(context) {
    const newest = context.runs.slice(-SUGGESTED_RUNS).reverse();
    const suggestion = (run) => element("option", { value: run.id }, `${formatTime(run.time)} ${shortCommit(run.commit)}`);
    const run = (label, key, placeholder) => input(label, key, "text", { list: "runs", placeholder, autocomplete: "off", spellcheck: "false" });
    const filters = [
      run("Before", "a", "The run before"),
      run("After", "b", "The newest run"),
      seriesFilters(context),
      choice("Sort", "sort", [["", "Most degraded"], ["improved", "Most improved"], ["name", "Name"]]),
      csvButton("comparison"),
    ];
    const hint = element("p.hint", {}, "Type a commit, a run's number or a day (2026-05-16).");
    return [hint, filterBar(filters, 2), element("datalist", { id: "runs" }, newest.map(suggestion))];
  },

  async content(context) {
    const [first, second] = runsInAddress(context);
    if (!first) return notice(`No run before run ${second.id} has results for its benchmarks.`);
    const resultOf = await loadResults(context, [first, second]);
    const rows = chosenSeries(context).flatMap((series) => {
      const [before, after] = [first, second].map((run) => resultOf(run, series)).map((it) => (it === false ? null : it));
      const percent = percentChange(before, after);
      // Having stopped is worse than any slowdown.
      const worse = worsening(percent, series) ?? (isNumber(before) ? Infinity : 0);
      return before === null && after === null ? [] : [{ series, before, after, percent, worse }];
    });
    const { sort } = state();
    if (sort !== "name") rows.sort(largestFirst((row) => (sort ? -row.worse : row.worse)));
    context.csv = () => [
      ["benchmark", "unit", "before", "after", "percent"],
      ...rows.map((row) => [row.series.name, row.series.unit, row.before, row.after, row.percent]),
    ];

    const both = rows.filter((row) => row.percent !== null);
    const tally = (tone, test) => element(`span.${tone}`, {}, String(both.filter(test).length));
    const cards = element("div.cards", {}, [
      medianCards(both),
      card("Worse", tally("worse", (row) => row.worse >= 5), "by 5 % or more"),
      card("Better", tally("better", (row) => row.worse <= -5), "by 5 % or more"),
      card("Not comparable", String(rows.length - both.length), "no value in one of the runs"),
    ]);
    const side = (run) => element("span", {}, `Run ${run.id}, ${formatTime(run.time)}, `, commitLink(context, run.commit));
    const cells = ({ series, before, after, percent }) => [
      trendLink(context, series, around(context, second)),
      changeChip(percent, series),
      resultText(before, series),
      resultText(after, series),
      series.category,
    ];
    const list = (page) => table("Comparison", ["Benchmark", ">Change", ">Before", ">After", "Category"], page.map(cells));
    const remarks = [...new Set([first, second])].map((run) => [
      run.disturbed && notice(`Run ${run.id} is part of a machine event.`),
      run.values === 0 && notice(`Run ${run.id} has no results.`),
    ]);
    return [element("p.sides", {}, side(first), " → ", side(second)), cards, remarks, paged(rows, "benchmark", list)];
  },
};
