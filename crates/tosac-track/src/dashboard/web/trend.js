
// One benchmark over time. The horizontal axis counts runs, since several can share a date.

const RULES = { step: "Lasting", threshold: "Not yet confirmed", drift: "Several small steps" };

function changeCells(context, change) {
  const series = { higher_is_better: (change.after > change.before) === (change.direction === "improvement") };
  return [
    changeChip(change.percent ?? Math.sign(change.after) * Infinity, series),
    formatValue(change.before, change.unit),
    formatValue(change.after, change.unit),
    RULES[change.rule],
  ];
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Shades machine events, and draws a labelled line at each change. */
function drawMarks(chart, runs, changes) {
  const { ctx, bbox } = chart;
  const scale = devicePixelRatio;
  const x = (position) => Math.round(chart.valToPos(position, "x", true));
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, 0, bbox.width, bbox.top + bbox.height);
  ctx.clip();
  ctx.fillStyle = colour("event-band");
  for (const { position } of runs.filter((run) => run.disturbed)) {
    ctx.fillRect(x(position - 0.5), bbox.top, x(position + 0.5) - x(position - 0.5), bbox.height);
  }
  ctx.font = `600 ${12 * scale}px ${colour("font")}`;
  ctx.textAlign = "center";
  ctx.textBaseline = "bottom";
  ctx.lineWidth = scale;
  ctx.setLineDash([4 * scale, 3 * scale]);
  let labelledUpTo = -Infinity;
  for (const { position, change } of changes.filter((it) => it.position >= chart.scales.x.min && it.position <= chart.scales.x.max)) {
    ctx.strokeStyle = ctx.fillStyle = colour(change.direction === "regression" ? "worse" : "better");
    ctx.beginPath();
    ctx.moveTo(x(position), bbox.top);
    ctx.lineTo(x(position), bbox.top + bbox.height);
    ctx.stroke();
    const label = formatPercent(change.percent);
    const half = ctx.measureText(label).width / 2 + 3 * scale;
    const centre = Math.min(Math.max(x(position), bbox.left + half), bbox.left + bbox.width - half);
    if (centre - half > labelledUpTo) {
      ctx.fillText(label, centre, bbox.top - 4 * scale);
      labelledUpTo = centre + half;
    }
  }
  ctx.restore();
}

function trendChart(context, series, runs, results, changes) {
  const readout = element("p.readout", { "aria-live": "polite" });
  let current = runs.length - 1;
  const describe = (index) => {
    current = index;
    const run = runs[index];
    const result = results.get(run.position);
    const text = isNumber(result) ? formatValue(result, series.unit) : result ? `Failed: ${result}` : "No result";
    const parts = [formatTime(run.time), commitLink(context, run.commit), run.disturbed && element("span.badge.event", {}, "machine event")];
    readout.replaceChildren(element("strong", {}, text), ...parts.filter(Boolean).map((part) => element("span", {}, part)));
  };
  describe(current);

  const values = runs.map((run) => results.get(run.position)).map((result) => (isNumber(result) ? result : null));
  const axis = { stroke: colour("muted"), font: `12px ${colour("font")}`, ticks: { show: false }, grid: { stroke: colour("line"), width: 1 } };
  const dayOf = (position) => context.runs[position]?.day ?? "";
  const isLogarithmic = state().scale === "log" && values.every((value) => value === null || value > 0);
  const options = {
    width: 300,
    height: Math.min(380, Math.max(240, innerHeight * 0.45)),
    padding: [24, 12, 0, 0],
    legend: { show: false },
    cursor: { y: false },
    scales: { x: { time: false }, y: { distr: isLogarithmic ? 3 : 1 } },
    axes: [
      { ...axis, grid: { show: false }, size: 32, space: 100, values: (_, ticks) => ticks.map(dayOf) },
      { ...axis, size: 76, values: (_, ticks) => ticks.map((tick) => (tick === null ? "" : formatValue(tick, series.unit))) },
    ],
    series: [{}, { stroke: colour("accent"), width: 1.75, points: { size: 5, fill: colour("accent") } }],
    hooks: {
      drawAxes: [(chart) => drawMarks(chart, runs, changes)],
      setCursor: [(chart) => chart.cursor.idx != null && describe(chart.cursor.idx)],
    },
  };
  const onkeydown = (event) => {
    const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: runs.length - 1 }[event.key];
    if (runs[target] === undefined) return;
    event.preventDefault();
    chart.setCursor({ left: chart.valToPos(runs[target].position, "x"), top: 0 });
    describe(target);
  };
  const label = `${series.name} over ${count(runs.length, "run")}. The arrow keys move from run to run.`;
  const holder = element("div.chart", { id: "chart", tabindex: 0, role: "img", "aria-label": label, onkeydown });
  const chart = new uPlot(options, [runs.map((run) => run.position), values], holder);
  const resizer = new ResizeObserver(() => {
    if (holder.isConnected) return chart.setSize({ width: holder.clientWidth, height: options.height });
    resizer.disconnect();
    chart.destroy();
  });
  resizer.observe(holder);
  return element("section.panel", {}, readout, holder, element("p.hint", {}, "Drag to zoom; double-click to go back."));
}

function seriesInAddress(context) {
  const { benchmark, unit } = state();
  const named = context.series.filter((series) => series.name === benchmark);
  const series = named.find((it) => it.unit === (unit ?? "")) ?? named[0];
  if (!series) throw new Error(`This machine has no benchmark called “${benchmark ?? ""}”.`);
  return series;
}

views.trend = {
  tab: "overview",

  frame(context) {
    const series = seriesInAddress(context);
    const spans = [["30", "30 runs"], ["150", "150 runs"], ["all", "All runs"]];
    return [
      element("h1", {}, series.name, element("span.badge", {}, series.category)),
      filterBar([
        choice("Show", "span", spans, "150"),
        dateFilters(),
        choice("Scale", "scale", [["", "Linear"], ["log", "Logarithmic"]]),
        csvButton(context, "trend"),
      ]),
    ];
  },

  async content(context) {
    const series = seriesInAddress(context);
    const piece = await load(`${context.testbed.id}-series-${series.id}`);
    const results = new Map([...piece.runs.map((position, at) => [position, piece.values[at]]), ...piece.failures]);
    const { from, span = "150" } = state();
    const runs = context.runs.filter((run) => results.has(run.position) && inDates(run)).slice(from ? 0 : -Number(span) || 0);
    context.csv = () => [
      ["date", "commit", "benchmark", "unit", "value"],
      ...runs.map((run) => {
        const result = results.get(run.position);
        return [new Date(run.time).toISOString(), run.commit, series.name, series.unit, isNumber(result) ? result : "failed"];
      }),
    ];
    const rows = piece.changes.toReversed().map(({ change }) => [
      link(context, { view: "alert", run: change.run }, formatTime(change.date)),
      commitLink(context, change.last_good),
      commitLink(context, change.commit),
      ...changeCells(context, change),
    ]);
    const headings = ["Run", "Last at the old level", "First at the new", ">Change", ">Before", ">After", "State"];
    return [
      runs.length ? trendChart(context, series, runs, results, piece.changes) : notice("No run lies between those dates."),
      element("h2", {}, "Changes"),
      rows.length ? table("Changes", headings, rows) : notice("This benchmark has kept its level."),
    ];
  },
};
