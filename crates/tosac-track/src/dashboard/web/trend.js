
// One benchmark over time. The horizontal axis counts runs, since several can share a date.

const TREND_RUNS = 150;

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
  const labels = [];
  const inView = changes.filter((it) => it.position >= chart.scales.x.min && it.position <= chart.scales.x.max);
  // Where labels would overlap, the larger change keeps its own.
  for (const { position, kind, change } of inView.sort(largestFirst((it) => Math.abs(it.change.percent)))) {
    ctx.strokeStyle = ctx.fillStyle = colour(kind === "regression" ? "worse" : "better");
    ctx.beginPath();
    ctx.moveTo(x(position), bbox.top);
    ctx.lineTo(x(position), bbox.top + bbox.height);
    ctx.stroke();
    const label = change.shown.percent;
    const half = ctx.measureText(label).width / 2 + 3 * scale;
    const centre = Math.min(Math.max(x(position), bbox.left + half), bbox.left + bbox.width - half);
    if (labels.every((other) => Math.abs(other.centre - centre) > other.half + half)) {
      ctx.fillText(label, centre, bbox.top - 4 * scale);
      labels.push({ centre, half });
    }
  }
  ctx.restore();
}

/** Labels for `ticks`, from the first of `styles` that tells them all apart. */
function distinctLabels(ticks, styles) {
  const tried = styles.map((style) => ticks.map((tick) => (tick == null ? null : style(tick))));
  const differ = (labels) => new Set(labels).size === labels.length;
  return tried.find((labels) => differ(labels.filter((label) => label !== null))) ?? tried.at(-1);
}

function valueLabels(ticks, unit) {
  // Enough figures that a label is its tick's value, and not only different from the next.
  const isExact = (figures) => ticks.every((tick) => !tick || Math.abs(tick.toPrecision(figures) / tick - 1) < 1e-14);
  const figures = [3, 4, 5, 6, 7, 8, 9, 10, 11, 12].find(isExact) ?? 15;
  return ticks.map((tick) => (tick == null ? null : formatValue(tick, unit, null, figures)));
}

function runLabels(context, ticks) {
  const runs = ticks.map((position) => context.runs[position]);
  const withDay = (more) => (run) => `${run.day}\n${more(run)}`;
  return distinctLabels(runs, [(run) => run.day, withDay((run) => formatTime(run.reached).slice(11)), withDay((run) => `run ${run.id}`)]);
}

/** The room that the widest label needs. */
function axisWidth({ ctx }, labels) {
  ctx.save();
  ctx.font = `12px ${colour("font")}`;
  const widths = (labels ?? []).map((label) => ctx.measureText(label ?? "").width);
  ctx.restore();
  return Math.ceil(Math.max(30, ...widths)) + 12;
}

function trendChart(context, series, runs, results) {
  const readout = element("p.readout", { "aria-live": "polite" });
  let at = runs.length - 1;
  const describe = (index) => {
    at = index;
    const run = runs[index];
    const result = results.get(run.position);
    const text = isNumber(result) ? formatValue(result, series.unit) : result ? `Failed: ${result}` : "No result";
    const parts = [formatTime(run.time), commitLink(context, run.commit), run.disturbed && element("span.badge.event", {}, "machine event")];
    readout.replaceChildren(element("strong", {}, text), ...parts.filter(Boolean).map((part) => element("span", {}, part)));
  };
  describe(at);

  const values = runs.map((run) => results.get(run.position)).map((result) => (isNumber(result) ? result : null));
  const axis = { stroke: colour("muted"), font: `12px ${colour("font")}`, ticks: { show: false }, grid: { stroke: colour("line"), width: 1 } };
  const wholeSteps = [1, 10, 100, 1e3, 1e4, 1e5].flatMap((power) => [power, 2 * power, 5 * power]);
  const isLogarithmic = state().scale === "log" && values.every((value) => value === null || value > 0);
  const options = {
    width: 300,
    height: Math.min(380, Math.max(240, innerHeight * 0.45)),
    // Half a date fits on the right.
    padding: [24, 38, 0, 0],
    legend: { show: false },
    cursor: { y: false },
    scales: { x: { time: false, range: (_, min, max) => (min === max ? [min - 0.9, max + 0.9] : [min, max]) }, y: { distr: isLogarithmic ? 3 : 1 } },
    axes: [
      { ...axis, grid: { show: false }, size: 44, gap: 10, space: 90, incrs: wholeSteps, values: (_, ticks) => runLabels(context, ticks) },
      { ...axis, size: axisWidth, values: (_, ticks) => valueLabels(ticks, series.unit) },
    ],
    series: [{}, { stroke: colour("accent"), width: 1.75, points: { size: 5, fill: colour("accent") } }],
    hooks: {
      drawAxes: [(chart) => drawMarks(chart, runs, series.changes)],
      setCursor: [(chart) => chart.cursor.idx != null && describe(chart.cursor.idx)],
    },
  };
  const onkeydown = (event) => {
    const target = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: runs.length - 1 }[event.key];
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
  const hint = [element("span", { id: "period" }, `${count(runs.length, "run")}, ${runs[0].day} to ${runs.at(-1).day}`), ". Drag to zoom; double-click to go back."];
  return element("section.panel", {}, readout, holder, element("p.hint", {}, hint));
}

function seriesInAddress(context) {
  const { benchmark = "", unit } = state();
  const named = context.series.filter((series) => series.name === benchmark);
  const series = named.find((it) => it.unit === (unit ?? "")) ?? (!unit && named[0]);
  if (series) return series;
  const problem = named.length > 0 ? `“${benchmark}” is not measured in “${unit}” here.` : `This machine has no benchmark called “${benchmark}”.`;
  throw new NotThere(problem, "view", "benchmark", "unit");
}

views.trend = {
  tab: "overview",

  lead(context) {
    const series = seriesInAddress(context);
    return element("h1", {}, series.name, element("span.badge", {}, series.category));
  },

  filters() {
    const spans = [["30", "30 runs"], [String(TREND_RUNS), `${TREND_RUNS} runs`], ["all", "All runs"]];
    const scales = [["", "Linear"], ["log", "Logarithmic"]];
    const span = choice("Show", "span", spans, String(TREND_RUNS));
    return filterBar([span, dateFilters(), choice("Scale", "scale", scales), csvButton("trend")]);
  },

  async content(context) {
    const series = seriesInAddress(context);
    const piece = await load(`${context.testbed.id}-series-${series.id}`);
    const results = new Map([...piece.runs.map((position, at) => [position, piece.values[at]]), ...piece.failures]);
    const [{ from, span = TREND_RUNS }, inDates] = [state(), between()];
    const runs = context.runs.filter((run) => results.has(run.position) && inDates(run)).slice(from ? 0 : -Number(span) || 0);
    context.csv = () => [
      ["date", "commit", "benchmark", "unit", "value"],
      ...runs.map((run) => {
        const result = results.get(run.position);
        return [new Date(run.time).toISOString(), run.commit, series.name, series.unit, isNumber(result) ? result : "failed"];
      }),
    ];
    const changes = series.changes.toReversed();
    return [
      runs.length > 0 ? trendChart(context, series, runs, results) : notice("No run lies between those dates."),
      element("h2", {}, "Changes"),
      changes.length > 0 ? changeTable(context, "Changes", changes, ["Benchmark"]) : notice("This benchmark has kept its level."),
    ];
  },

  /** A first date says how far back the chart goes, so a number of runs does not. */
  hides: () => (state().from ? ["span"] : []),
};
