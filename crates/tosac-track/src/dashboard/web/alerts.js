
// The list of alerts, and one alert in full.

const FINDINGS_NAMED = 5;
/** By the value in the address: the title, and which findings it keeps. */
const ALERT_KINDS = {
  "": ["All", () => true],
  regressions: ["Regressions", (it) => it.kind === "regression"],
  improvements: ["Improvements", (it) => it.kind === "improvement"],
  failures: ["Failing or missing", (it) => ["failure", "no results", "stopped"].includes(it.kind)],
  out: ["Still not running", (it) => it.failure && !it.failure.recovered],
  machine_event: ["Machine events", (it) => it.kind === "machine event"],
};

function badges(findings) {
  const badge = (tone, kind, text) => {
    const number = findings.filter((it) => it.kind === kind && !it.withdrawn).length;
    return number > 0 && element(`span.badge.${tone}`, {}, text ? `${number} ${text}` : kind);
  };
  return element("span.badges", {}, [
    ["machine event", "no results", "stopped"].map((kind) => badge("event", kind)),
    badge("worse", "regression", "worse"),
    badge("better", "improvement", "better"),
    badge("event", "failure", "not running"),
  ]);
}

/** The alerts in the address, newest first: each with its findings in the chosen state, and those of them that were sought. */
function chosenAlerts(context) {
  const [{ kind = "", state: wanted = "open" }, matches, inDates] = [state(), search(), between()];
  return context.alerts.toReversed().flatMap(({ run, summary, findings }) => {
    const shown = findings.filter((it) => wanted === "all" || it.open === (wanted === "open"));
    const isSought = (it) => ALERT_KINDS[kind][1](it) && matches(it.benchmark, it.kind, it.failure?.reason, it.acknowledged?.note, run.commit);
    const sought = shown.filter(isSought);
    return sought.length > 0 && inDates(run) ? [{ run, summary: summary[wanted], shown, sought }] : [];
  });
}

views.alerts = {
  title: "Alerts",

  filters() {
    const kinds = Object.entries(ALERT_KINDS).map(([value, [title]]) => [value, title]);
    const choices = [choice("Kind", "kind", kinds), choice("State", "state", STATES)];
    return filterBar([searchField("Benchmark, note or commit"), choices, dateFilters(), csvButton("alerts")]);
  },

  async content(context) {
    const alerts = chosenAlerts(context);
    const notes = (findings) => [...new Set(findings.map((it) => it.acknowledged?.note))].filter(Boolean).join("; ");
    context.csv = () => [
      ["run", "date", "commit", "summary", "note"],
      ...alerts.map(({ run, summary, shown }) => [run.id, formatTime(run.time), run.commit, summary, notes(shown)]),
    ];
    const item = ({ run, summary, shown, sought }) => {
      const when = link(context, { view: "alert", run: run.id }, formatTime(run.time));
      const heading = element("div.when", {}, when, element("span.run", {}, `run ${run.id}`), commitLink(context, run.commit), badges(shown));
      const named = sought.slice(0, FINDINGS_NAMED).map((it) => it.summary).join(", ");
      const rest = sought.length > FINDINGS_NAMED ? ` and ${sought.length - FINDINGS_NAMED} more` : "";
      const found = sought.length < shown.length && element("div.found", {}, `Among them: ${named}${rest}`);
      const text = element("div.text", {}, heading, element("div.summary", {}, summary), found, acknowledgementNotes(shown));
      return element("li", {}, text, acknowledgementButton(run, shown, summaryToHandle(context, run)));
    };
    return paged(alerts, "alert", (page) => element("ul.alerts", {}, page.map(item)));
  },
};

function summaryToHandle(context, run) {
  const { summary } = context.alerts.find((alert) => alert.run === run);
  return state().state === "acknowledged" ? summary.acknowledged : (summary.open ?? summary.all);
}

/** A message may link to the run in which its findings first seemed to be. */
function alertInAddress(context) {
  const { run = "" } = state();
  const alert = context.alerts.find((it) => String(it.run.id) === run) ?? context.alerts.find((it) => it.run.id === context.summary.moved[run]);
  if (alert) return alert;
  const exists = context.runs.some((it) => String(it.id) === run);
  const problem = exists ? `Run ${run} has no alert. Later runs may have shown it to be a spike.` : `This machine has no run “${run}”.`;
  throw new NotThere(problem, "view", "run");
}

function suspectsSection(context, { suspects, commits }) {
  const rows = suspects.map((suspect) => [
    commitLink(context, suspect.commit),
    suspect.subject,
    suspect.author,
    element("code", {}, suspect.files.join("\n")),
  ]);
  const heading = element("h2", {}, `Likeliest of ${count(commits, "commit")}`);
  return rows.length > 0 && [heading, table("Commits", ["Commit", "Subject", "Author", "Related files"], rows)];
}

views.alert = {
  tab: "alerts",

  lead(context) {
    const { run, findings, summary } = alertInAddress(context);
    const title = element("h1", {}, `Run ${run.id}, ${formatTime(run.time)}`, badges(findings));
    return [
      String(run.id) !== state().run && notice(`Later results have moved the findings of run ${state().run} to this run.`),
      element("div.heading", {}, title, acknowledgementButton(run, findings, summary.open ?? summary.all)),
    ];
  },

  async content(context) {
    const { run, findings, summary, last_good } = alertInAddress(context);
    const suspects = context.index.has_repository && suspectsSection(context, await load(`${context.testbed.id}-alert-${run.id}`));
    const changes = findings.filter((it) => it.change).sort(worstFirst);
    changes.sort(largestFirst((it) => (it.kind === "regression" ? Infinity : Math.abs(it.change.percent))));
    const failures = findings.filter((it) => it.failure).map((it) => [
      trendLink(context, it.series, around(context, run)),
      it.failure.reason ?? "missing",
      [it.failure.recovered ? `Back on ${formatTime(it.failure.recovered)}` : "Still out", acknowledgementNote(it.acknowledged)],
      acknowledgementButton(run, [it], it.summary),
    ]);
    const withdrawn = findings.filter((it) => it.withdrawn).map((it) => [it.summary, acknowledgementNote(it.acknowledged)]);
    const facts = [
      ["At ", commitLink(context, run.commit)],
      last_good && [". Last good: ", commitLink(context, last_good)],
      run.commit && last_good === run.commit && ", the same commit, so look outside the code",
      ". ",
      run.before !== null && link(context, { view: "compare", b: run.id }, "Compare with the run before"),
    ];
    const section = (title, items, content) => items.length > 0 && [element("h2", {}, title), content];
    return [
      element("section.panel", {}, element("p.summary", {}, summary.all), element("p", {}, facts.map((it) => it || null)), acknowledgementNotes(findings)),
      suspects,
      section("Changes", changes, paged(changes, "change", (page) => changeTable(context, "Changes", page, ["Date"]))),
      section("Not running", failures, table("Failures", ["Benchmark", "Failure", "State", ""], failures)),
      section("Withdrawn by later results", withdrawn, table("Withdrawn", ["Finding", "Note"], withdrawn)),
    ];
  },
};
