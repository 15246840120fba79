
// The pieces of data, the token that they may need, and what the views make of a machine's summary.

const pieces = new Map();
const awaitedScripts = new Map();

/** Called by a static site's data files. */
function receive(name, piece) {
  awaitedScripts.get(name)?.(piece);
}

class StaleData extends Error {}
class NeedsToken extends Error {}

const token = {
  value: remembered("sessionStorage", "token") || remembered("localStorage", "token") || "",
  /** It lasts as long as the tab, unless it is to be `kept`. */
  set(value, kept = false) {
    this.value = remembered("sessionStorage", "token", value);
    remembered("localStorage", "token", kept ? value : "");
  },
};

/** A header cannot hold every letter, and no token has any of the others. */
const bearer = (value) => (value ? { Authorization: `Bearer ${value.replace(/[^!-~]/g, "?")}` } : {});

async function download(name) {
  if (IS_STATIC) {
    return new Promise((resolve, reject) => {
      awaitedScripts.set(name, resolve);
      const onerror = () => reject(new Error("This site does not hold that data."));
      document.head.append(element("script", { src: `data/${encodeURIComponent(name)}.js`, onerror }));
    });
  }
  const response = await fetch(`data/${encodeURIComponent(name)}.json`, { headers: bearer(token.value) });
  if (response.status === 401) throw new NeedsToken();
  // The page asks only for what the index promised.
  if (response.status === 404) throw new StaleData("The data changed while the page loaded.");
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

async function load(name) {
  if (!pieces.has(name)) pieces.set(name, download(name));
  try {
    const piece = await pieces.get(name);
    const isStale = name !== "index" && piece.state !== (await load("index")).state;
    if (isStale) throw new StaleData("The data changed while the page loaded.");
    return piece;
  } catch (error) {
    pieces.delete(name);
    throw error;
  }
}

function testbedInAddress({ testbeds }) {
  const { on } = state();
  const chosen = on ? testbeds.filter((it) => it.id === on || it.machine === on) : testbeds;
  if (on && chosen.length === 0) throw new NotThere(`There is no machine “${on}”. It may have been renamed or merged.`, "on");
  return chosen.toSorted((a, b) => b.trunk - a.trunk || b.results - a.results)[0];
}

/** Adds the machine in the address to `context`, with its runs, series, findings and alerts. */
async function loadTestbed(context) {
  const testbed = testbedInAddress(context.index);
  if (!testbed) return;
  const summary = await load(`${testbed.id}-summary-0`);
  // A run's `day` never goes backwards, though its `time` does where an old commit was measured late.
  const runs = summary.runs.map(([id, time, reached, commit, disturbed, values, before], position) => {
    return { id, time, reached, commit, disturbed, values, before, position, day: formatDay(reached) };
  });
  const series = summary.series.map((it, position) => ({ ...it, position, changes: [] }));
  const alerts = new Map(summary.alerts.map((alert) => [alert.position, { ...alert, run: runs[alert.position], findings: [] }]));
  const findings = summary.findings.map((it) => {
    const finding = { ...it, run: runs[it.position], series: series[it.series] };
    // JSON has no infinity, which is the size of a change from zero.
    if (it.change) finding.change = { ...it.change, percent: it.change.percent ?? Math.sign(it.change.after) * Infinity };
    if (it.change) finding.series.changes.push(finding);
    alerts.get(it.position)?.findings.push(finding);
    return finding;
  });
  Object.assign(context, { testbed, runs, series, findings, alerts: [...alerts.values()], summary });
}

/** Gives a function from a run and a series to a number, why it failed, false if it is missing, or null. */
async function loadResults(context, runs) {
  const size = context.index.chunk_runs;
  const numbers = new Set(runs.map((run) => Math.floor(run.position / size)));
  const chunk = async (number) => [number, await load(`${context.testbed.id}-runs-${number}`)];
  const chunks = new Map(await Promise.all([...numbers].map(chunk)));
  return (run, series) => chunks.get(Math.floor(run.position / size)).values[run.position % size][series.position];
}

/** Each series' first value in `runs`, which go forwards or backwards. Only the pieces that are needed are loaded. */
async function firstValues(context, allSeries, runs) {
  const [found, size] = [new Map(), context.index.chunk_runs];
  for (let start = 0; start < runs.length; start += size) {
    const part = runs.slice(start, start + size);
    const [low, high] = [part[0].position, part.at(-1).position].sort((a, b) => a - b);
    const sought = allSeries.filter((series) => !found.has(series) && series.span?.[0] <= high && series.span[1] >= low);
    const resultOf = sought.length > 0 && (await loadResults(context, part));
    for (const series of sought) {
      const run = part.find((it) => isNumber(resultOf(it, series)));
      if (run) found.set(series, { run, value: resultOf(run, series) });
    }
  }
  return found;
}
