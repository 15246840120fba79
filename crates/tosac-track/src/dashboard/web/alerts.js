
// The list of alerts, one alert in full, and acknowledging.

function badges(alert) {
  const badge = (kind, show, text) => Boolean(show) && element(`span.badge.${kind}`, {}, text);
  return element("span.badges", {}, [
    badge("event", alert.machine_event, "machine event"),
    badge("event", alert.empty_runs, "no results"),
    badge("worse", alert.regressions, `${alert.regressions} worse`),
    badge("better", alert.improvements, `${alert.improvements} better`),
    badge("event", alert.failures, `${alert.failures} not running`),
  ]);
}

/** Asks for a note, and for the token until one has worked. */
function acknowledgementDialog(context, alert) {
  const dialog = document.getElementById("dialog");
  const action = alert.acknowledged ? "Reopen" : "Acknowledge";
  const note = element("input", { name: "note", maxlength: 500, autocomplete: "off" });
  const token = element("input", { type: "password", name: "token", required: true });
  token.value = remembered("sessionStorage", "token") ?? "";
  const tokenField = field("Token", token);
  tokenField.hidden = token.value !== "";
  const problem = element("p.problem", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      const response = await fetch(`api/alerts/${alert.run}/acknowledgement`, {
        method: alert.acknowledged ? "DELETE" : "PUT",
        headers: { Authorization: `Bearer ${token.value.trim()}` },
        body: JSON.stringify({ note: note.value }),
      });
      tokenField.hidden &&= response.status !== 401;
      if (response.status === 401) throw new Error("That is not this server's token.");
      if (!response.ok) throw new Error((await response.json()).error);
    } catch (error) {
      problem.textContent = error.message;
      return;
    }
    remembered("sessionStorage", "token", token.value);
    pieces.delete(`${context.testbed.id}-summary-0`);
    dialog.close();
    render();
  };
  const buttons = [element("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), element("button.primary", {}, action)];
  dialog.replaceChildren(
    element("form", { onsubmit }, [
      element("h2", { id: "dialog-title" }, `${action} alert ${alert.run}`),
      element("p", {}, alert.summary),
      !alert.acknowledged && field("Note", note),
      tokenField,
      problem,
      element("p.actions", {}, buttons),
    ]),
  );
  dialog.showModal();
}

function acknowledgementButton(context, alert) {
  const onclick = () => acknowledgementDialog(context, alert);
  if (IS_STATIC) return alert.acknowledged && element("span.badge", {}, "acknowledged");
  return element("button", { id: `acknowledge-${alert.run}`, onclick }, alert.acknowledged ? "Reopen" : "Acknowledge");
}

function acknowledgementNote({ acknowledged }) {
  return acknowledged && element("div.hint", {}, `Acknowledged ${formatTime(acknowledged.date)}. ${acknowledged.note}`);
}

views.alerts = {
  title: "Alerts",

  frame(context) {
    const kinds = [
      ["", "All"],
      ["regressions", "Regressions"],
      ["improvements", "Improvements"],
      ["failures", "Failing or missing"],
      ["machine_event", "Machine events"],
    ];
    const states = [["", "Open"], ["acknowledged", "Acknowledged"], ["all", "All"]];
    const filters = [searchField("Summary or commit"), choice("Kind", "kind", kinds), choice("State", "state", states), dateFilters()];
    return [element("h1.unseen", {}, "Alerts"), filterBar(filters, csvButton(context, "alerts"))];
  },

  async content(context) {
    const { kind, state: wanted } = state();
    const alerts = context.alerts.toReversed().filter((alert) => {
      const run = context.runs[alert.position];
      const inState = wanted === "all" || Boolean(alert.acknowledged) === (wanted === "acknowledged");
      const ofKind = !kind || alert[kind] || (kind === "failures" && alert.empty_runs);
      return inState && ofKind && inDates(run) && matchesSearch(`${alert.summary} ${run.commit}`);
    });
    context.csv = () => [
      ["run", "date", "commit", "summary", "note"],
      ...alerts.map((alert) => {
        const run = context.runs[alert.position];
        return [alert.run, formatTime(run.time), run.commit, alert.summary, alert.acknowledged?.note];
      }),
    ];
    const item = (alert) => {
      const run = context.runs[alert.position];
      const when = link(context, { view: "alert", run: alert.run }, formatTime(run.time));
      const heading = element("div.when", {}, when, commitLink(context, run.commit), badges(alert));
      const text = element("div.text", {}, heading, element("div.summary", {}, alert.summary), acknowledgementNote(alert));
      return element("li", {}, text, acknowledgementButton(context, alert));
    };
    return paged(alerts, "alert", (page) => element("ul.alerts", {}, page.map(item)));
  },
};

function alertInAddress(context) {
  const alert = context.alerts.find((it) => String(it.run) === state().run);
  if (!alert) throw new Error("That run has no alert. Later runs may have shown it to be a spike.");
  return alert;
}

function suspectsSection(context, alert, commits) {
  const rows = (alert.suspects ?? []).map((suspect) => [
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

  frame(context) {
    const alert = alertInAddress(context);
    const title = element("h1", {}, `Run ${alert.run}, ${formatTime(context.runs[alert.position].time)}`, badges(alert));
    return element("div.heading", {}, title, acknowledgementButton(context, alert));
  },

  async content(context) {
    const entry = alertInAddress(context);
    const { alert, commits } = await load(`${context.testbed.id}-alert-${entry.run}`);
    const around = { to: context.runs[Math.min(entry.position + 30, context.runs.length - 1)].day };
    const trend = (item) => trendLink(context, { name: item.benchmark, unit: item.unit }, around);
    const changeRow = (change) => [trend(change), ...changeCells(context, change)];
    const changes = (page) => table("Changes", ["Benchmark", ">Change", ">Before", ">After", "State"], page.map(changeRow));
    const failures = alert.failures.map((failure) => [
      trend(failure),
      failure.reason ?? "missing",
      failure.recovered ? `Back on ${formatTime(failure.recovered)}` : "Still out",
    ]);
    const before = context.runs[entry.position - 1];
    const facts = [
      ["At ", commitLink(context, alert.commit)],
      alert.last_good && [". Last good: ", commitLink(context, alert.last_good)],
      alert.commit && alert.last_good === alert.commit && ", the same commit, so look outside the code",
      ". ",
      before && link(context, { view: "compare", a: before.id, b: alert.run }, "Compare with the run before"),
    ];
    return [
      element("section.panel", {}, element("p.summary", {}, alert.summary), element("p", {}, facts), acknowledgementNote(entry)),
      suspectsSection(context, alert, commits),
      alert.changes.length > 0 && [element("h2", {}, "Changes"), paged(alert.changes, "change", changes)],
      failures.length > 0 && [element("h2", {}, "Not running"), table("Failures", ["Benchmark", "Failure", "State"], failures)],
    ];
  },
};
