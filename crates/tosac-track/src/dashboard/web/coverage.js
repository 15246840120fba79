
// How much of what the models use the sweeps test.

const ALL_TARGETS = "all";
const COVERAGE_COUNTS = ["configurations", "exact", "failing", "differing", "missing"];

function coverageBar({ exact, failing, differing, missing }) {
  const parts = Object.entries({ passing: exact - failing, failing, differing, missing });
  const part = ([kind, number]) => {
    const node = element(`i.${kind}`);
    node.style.flexGrow = number;
    return node;
  };
  const label = parts.map(([kind, number]) => `${number} ${kind}`).join(", ");
  return element("div.bar", { role: "img", "aria-label": label, title: label }, parts.map(part));
}

function coverageGroups(groups, noun, context) {
  const matches = search();
  const rows = Object.entries(groups).filter(([name]) => matches(name));
  rows.sort(([, a], [, b]) => b.failing - a.failing || a.exact / a.configurations - b.exact / b.configurations);
  context.csv = () => [[noun, ...COVERAGE_COUNTS], ...rows.map(([name, counts]) => [name, ...COVERAGE_COUNTS.map((key) => counts[key])])];
  const figure = (counts, key) => element(`span.${key === "failing" && counts.failing ? "worse" : ""}`, {}, String(counts[key]));
  const cells = ([name, counts]) => [name, coverageBar(counts), ...COVERAGE_COUNTS.map((key) => figure(counts, key))];
  const headings = ["Name", "Coverage", ">Configurations", ">Exact", ">Failing", ">Differing", ">Missing"];
  return paged(rows, noun, (page) => table(`Coverage by ${noun}`, headings, page.map(cells)));
}

function coverageGaps(gaps, context) {
  const rows = gaps.map((gap) => [gap.operator, gap.signature, gap.models.join(", "), gap.nearest_test ?? "none"]);
  const matches = search();
  const chosen = rows.filter((row) => matches(...row));
  const headings = ["Operator", "Configuration", "Models", "Nearest test"];
  context.csv = () => [headings, ...chosen];
  return paged(chosen, "untested configuration", (page) => table("Untested configurations", headings, page));
}

/** The chosen machine's target. It may be one on which no sweep ran. */
function ownTarget({ testbed }) {
  return testbed?.swept_target || ALL_TARGETS;
}

/** The coverage on the target in the address; null if no sweep ran on that. */
async function chosenCoverage(context) {
  const { target = ownTarget(context) } = state();
  const position = [ALL_TARGETS, ...context.index.swept_targets].indexOf(target);
  return { target, coverage: position < 0 ? null : await load(`all-coverage-${position}`) };
}

views.coverage = {
  title: "Coverage",
  needsNoRuns: true,

  async lead(context) {
    const { target, coverage } = await chosenCoverage(context);
    if (!coverage?.configurations) return null;
    const { configurations, exact, failing, share } = coverage;
    const tone = failing > 0 ? "worse" : exact === configurations ? "better" : "";
    const where = target === ALL_TARGETS ? "on any target" : `on ${target}`;
    const tested = `${exact} of ${count(configurations, "configuration")}${failing > 0 ? `, ${failing} with a wrong result` : ""}`;
    return element("div.cards", {}, [
      card(`Tested exactly ${where}`, element(`span.${tone}`, {}, share), tested),
      card("Failing", element(`span.${failing > 0 ? "worse" : ""}`, {}, String(failing)), "tested, with a wrong result"),
      card("Differing", String(coverage.differing), "tested only with other arguments"),
      card("Missing", String(coverage.missing), "not tested with these types"),
    ]);
  },

  filters(context) {
    const targets = [...new Set([ALL_TARGETS, ...context.index.swept_targets, ownTarget(context)])];
    const groupings = [["", "By operator"], ["model", "By model"], ["gaps", "Untested configurations"]];
    const target = choice("Target", "target", targets.map((it) => [it, it === ALL_TARGETS ? "Any" : it]), ownTarget(context));
    return filterBar([target, searchField("Name"), choice("Show", "by", groupings), csvButton("coverage")]);
  },

  async content(context) {
    const { target, coverage } = await chosenCoverage(context);
    const command = (text) => element("code", {}, text);
    if (!(await load("all-coverage-0")).configurations) {
      return notice("No model is traced yet. Run ", command("tosac trace add MODEL"), " and ", command("tosac sweep run"), ".");
    }
    if (!coverage) return notice(`No sweep has run on the target ${target}. `, link(context, { view: "coverage", target: ALL_TARGETS }, "Show any target"));
    const { by } = state();
    if (by === "gaps") return coverageGaps(coverage.gaps, context);
    return by === "model" ? coverageGroups(coverage.by_model, "model", context) : coverageGroups(coverage.by_operator, "operator", context);
  },
};
