
// How much of what the models use the sweeps test.

function coverageBar(counts) {
  const part = (kind) => {
    const node = element(`i.${kind}`);
    node.style.flexGrow = counts[kind];
    return node;
  };
  const label = `${counts.exact} exact, ${counts.differing} differing, ${counts.missing} missing`;
  return element("div.bar", { role: "img", "aria-label": label, title: label }, ["exact", "differing", "missing"].map(part));
}

const COVERAGE_COUNTS = ["configurations", "exact", "differing", "missing", "failing"];

function coverageGroups(groups, noun, context) {
  const rows = Object.entries(groups).filter(([name]) => matchesSearch(name));
  rows.sort(([, a], [, b]) => a.exact / a.configurations - b.exact / b.configurations);
  context.csv = () => [[noun, ...COVERAGE_COUNTS], ...rows.map(([name, counts]) => [name, ...COVERAGE_COUNTS.map((key) => counts[key])])];
  const cells = ([name, counts]) => [name, coverageBar(counts), ...COVERAGE_COUNTS.map((key) => String(counts[key]))];
  const headings = ["Name", "Coverage", ">Configurations", ">Exact", ">Differing", ">Missing", ">Failing"];
  return paged(rows, noun, (page) => table(`Coverage by ${noun}`, headings, page.map(cells)));
}

function coverageGaps(gaps, context) {
  const rows = gaps.map((gap) => [gap.operator, gap.signature, gap.models.join(", "), gap.nearest_test ?? "none"]);
  const chosen = rows.filter((row) => matchesSearch(row.join(" ")));
  const headings = ["Operator", "Configuration", "Models", "Nearest test"];
  context.csv = () => [headings, ...chosen];
  return paged(chosen, "untested configuration", (page) => table("Untested configurations", headings, page));
}

views.coverage = {
  title: "Coverage",
  needsNoRuns: true,

  async frame(context) {
    const total = await load("coverage");
    if (total.configurations === 0) return [];
    const share = `${Math.floor((1000 * total.exact) / total.configurations) / 10}%`;
    const groupings = [["", "By operator"], ["model", "By model"], ["gaps", "Untested configurations"]];
    return [
      element("h1.unseen", {}, "Sweep coverage"),
      element("div.cards", {}, [
        card("Tested exactly", element("span.better", {}, share), `${total.exact} of ${count(total.configurations, "configuration")}`),
        card("Differing", String(total.differing), "tested only with other arguments"),
        card("Missing", String(total.missing), "not tested with these types"),
        card("Failing", String(total.failing), "tested, with a wrong result"),
      ]),
      filterBar(searchField("Name"), choice("Show", "by", groupings), csvButton(context, "coverage")),
    ];
  },

  async content(context) {
    const coverage = await load("coverage");
    if (coverage.configurations === 0) {
      return notice("No model is traced yet. Run ", element("code", {}, "tosac trace add MODEL"), " and ", element("code", {}, "tosac sweep run"), ".");
    }
    const { by } = state();
    if (by === "gaps") return coverageGaps(coverage.gaps, context);
    return by === "model" ? coverageGroups(coverage.by_model, "model", context) : coverageGroups(coverage.by_operator, "operator", context);
  },
};
