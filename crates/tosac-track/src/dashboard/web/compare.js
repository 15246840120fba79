
// Two runs side by side.

/** The menus list the runs this close to either chosen one, and every hundredth of the rest. */
const MENU_REACH = 750;

function runsInAddress(context) {
  const find = (key) => context.runs.find((run) => String(run.id) === state()[key]);
  const after = find("b") ?? context.runs.at(-1);
  return [find("a") ?? context.runs[Math.max(0, after.position - 1)], after];
}

function resultText(result, series) {
  if (isNumber(result)) return formatValue(result, series.unit);
  return result === null ? "–" : element("span.worse", { title: result }, "failed");
}

views.compare = {
  title: "Compare",

  frame(context) {
    const [before, after] = runsInAddress(context);
    // Naming both runs keeps a shared address true when newer ones arrive.
    history.replaceState(null, "", address({ ...state(), a: before.id, b: after.id }));
    const isNear = (run, chosen) => Math.abs(run.position - chosen.position) <= MENU_REACH;
    const listed = context.runs.filter((run) => isNear(run, before) || isNear(run, after) || run.position % 100 === 0);
    const runs = listed.toReversed().map((run) => [String(run.id), `${formatTime(run.time)}  ${shortCommit(run.commit)}`]);
    const filters = [
      choice("Before", "a", runs),
      choice("After", "b", runs),
      seriesFilters(context),
      choice("Sort", "sort", [["", "Most degraded"], ["improved", "Most improved"], ["name", "Name"]]),
      csvButton(context, "comparison"),
    ];
    return [element("h1.unseen", {}, "Compare two runs"), filterBar(filters)];
  },

  async content(context) {
    const [first, second] = runsInAddress(context);
    const data = await loadRuns(context, [first.position, second.position]);
    const rows = chosenSeries(context).flatMap((series) => {
      const [before, after] = [first, second].map((run) => data.values(run.position)[series.position]);
      const percent = percentChange(before, after);
      // Having stopped is worse than any slowdown.
      const worse = worsening(percent, series) ?? (isNumber(before) ? Number.MAX_VALUE : 0);
      return before === null && after === null ? [] : [{ series, before, after, percent, worse }];
    });
    const { sort } = state();
    if (sort !== "name") rows.sort((a, b) => Math.sign(b.worse - a.worse) * (sort === "improved" ? -1 : 1) || 0);
    context.csv = () => [
      ["benchmark", "unit", "before", "after", "percent"],
      ...rows.map((row) => [row.series.name, row.series.unit, row.before, row.after, row.percent]),
    ];

    const both = rows.filter((row) => row.percent !== null);
    const percents = both.map((row) => row.percent).sort((a, b) => a - b);
    const median = (percents[(percents.length - 1) >> 1] + percents[percents.length >> 1]) / 2;
    const tally = (tone, test) => element(`span.${tone}`, {}, String(both.filter(test).length));
    const cards = element("div.cards", {}, [
      card("Median change", both.length ? formatPercent(median) : "–", [commitLink(context, first.commit), " → ", commitLink(context, second.commit)]),
      card("Worse", tally("worse", (row) => row.worse >= 5), "by 5% or more"),
      card("Better", tally("better", (row) => row.worse <= -5), "by 5% or more"),
      card("Not comparable", String(rows.length - both.length), "no value in one of the runs"),
    ]);
    const cells = ({ series, before, after, percent }) => [
      trendLink(context, series),
      changeChip(percent, series),
      resultText(before, series),
      resultText(after, series),
      series.category,
    ];
    const list = (page) => table("Comparison", ["Benchmark", ">Change", ">Before", ">After", "Category"], page.map(cells));
    const disturbed = (first.disturbed || second.disturbed) && notice("One of these runs is part of a machine event.");
    return [cards, disturbed, paged(rows, "benchmark", list)];
  },
};
