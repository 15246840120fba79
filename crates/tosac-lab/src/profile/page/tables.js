// Sortable tables, and the panel that describes the selected kernel.

const MOST_ROWS = 1000;

/** A column has a title, a `value` to sort by, and for numbers a `show` that formats it. */
class Table {
  constructor(node, columns, rows, onPick = null) {
    const filled = ({ value }) => rows.some((row) => value(row) || value(row) === 0);
    Object.assign(this, { node, columns: columns.filter(filled), rows, onPick, sorted: null, direction: 1 });
    this.headings = this.columns.map((column) => {
      const button = element("button", { onclick: () => this.sortBy(column) }, column.title);
      return element("th", { className: column.show ? "number" : "", scope: "col" }, button);
    });
    this.body = element("tbody");
    node.append(element("thead", {}, element("tr", {}, ...this.headings)), this.body);
    this.draw();
  }

  sortBy(column) {
    this.direction = this.sorted === column ? -this.direction : column.show ? -1 : 1;
    this.sorted = column;
    this.headings.forEach((heading, index) => {
      const order = this.direction > 0 ? "ascending" : "descending";
      heading.setAttribute("aria-sort", this.columns[index] === column ? order : "none");
    });
    this.draw();
  }

  draw() {
    const rows = [...this.rows];
    if (this.sorted) {
      const key = (row) => this.sorted.value(row) ?? (this.sorted.show ? -Infinity : "");
      rows.sort((a, b) => this.direction * ((key(a) > key(b)) - (key(a) < key(b))));
    }
    this.drawn = new Map(rows.slice(0, MOST_ROWS).map((row) => [row, this.line(row)]));
    this.body.replaceChildren(...this.drawn.values());
    this.mark(selection.op);
  }

  line(row) {
    const cells = this.columns.map(({ value, show, decorate }) => {
      const text = value(row) == null ? "" : (show ?? String)(value(row));
      const cell = element("td", { className: show ? "number" : "", title: show ? "" : text }, text);
      decorate?.(cell, row);
      return cell;
    });
    const line = element("tr", {}, ...cells);
    if (this.onPick) {
      line.tabIndex = 0;
      line.onclick = () => this.onPick(row);
      line.onkeydown = (event) => event.key === "Enter" && this.onPick(row);
    }
    return line;
  }

  mark(row) {
    this.body.querySelector(".chosen")?.classList.remove("chosen");
    this.drawn.get(row)?.classList.add("chosen");
  }
}

function painted(node, operator) {
  node.style.background = colourOf(operator);
  return node;
}

const DURATION_TITLE = isTime ? "Time" : profile.unit[0].toUpperCase() + profile.unit.slice(1);
const durationColumn = (title, value) => ({ title, value, show: showDuration });
const operatorColumn = {
  title: "Operator",
  value: operatorsOf,
  decorate: (cell, row) => cell.prepend(painted(element("span", { className: "swatch" }), row.operator)),
};
const nameColumn = { title: "Layer", value: (row) => (row.name === row.operator ? null : layerOf(row)) };

function shareColumn(rows) {
  const largest = rows.reduce((most, row) => Math.max(most, row.share), 1e-9);
  const decorate = (cell, row) => {
    const fill = painted(element("span"), row.operator);
    fill.style.width = `${(100 * row.share) / largest}%`;
    cell.append(element("span", { className: "bar" }, fill));
  };
  return { title: "Share", value: (row) => row.share, show: showPercent, decorate };
}

function drawOperators() {
  const columns = [
    operatorColumn,
    { title: "Calls", value: (group) => group.count, show: String },
    durationColumn(DURATION_TITLE, (group) => group.duration_ns),
    { title: "Share", value: (group) => group.share, show: showPercent },
  ];
  new Table(byId("operators"), columns, profile.by_operator);
}

function drawKernels() {
  const columns = [
    { title: "Id", value: (op) => op.id, show: String },
    operatorColumn,
    nameColumn,
    durationColumn(DURATION_TITLE, (op) => op.duration_ns),
    shareColumn(profile.ops),
    { title: "Output", value: (op) => op.outputs.join(" ") },
    { title: "GMAC/s", value: (op) => op.roofline?.gmacs || null, show: showCount },
    { title: "GB/s", value: (op) => op.roofline?.gbs || null, show: showCount },
    { title: "Bound", value: (op) => op.roofline?.bound },
    { title: "Of roof", value: (op) => op.roofline?.of_roof, show: showPercent },
    { title: "Imbalance", value: (op) => op.cores?.imbalance, show: showPercent },
    { title: "Cause", value: (op) => op.cores?.cause ?? op.devices?.cause },
  ];
  const table = new Table(byId("kernels"), columns, profile.ops, (op) => selection.set(op, true));
  selection.listeners.push((op) => table.mark(op));
  const applyFilter = () => {
    const wanted = byId("filter").value.toLowerCase();
    const textOf = (op) => [op.name, operatorsOf(op), ...op.inputs, ...op.outputs].join(" ").toLowerCase();
    table.rows = profile.ops.filter((op) => textOf(op).includes(wanted));
    table.draw();
    const share = table.rows.reduce((sum, op) => sum + op.share, 0);
    const cut = table.rows.length > MOST_ROWS ? `; the first ${MOST_ROWS} are listed` : "";
    byId("shown").textContent = `${table.rows.length} of ${profile.ops.length}, ${showPercent(share)} of the total${cut}`;
  };
  byId("filter").oninput = applyFilter;
  applyFilter();
}

function drawComparison() {
  const difference = (pair) => (pair.duration_ns ?? 0) - (pair.baseline_ns ?? 0);
  const decorate = (cell, pair) => cell.classList.add(difference(pair) > 0 ? "worse" : "better");
  const columns = [
    operatorColumn,
    nameColumn,
    durationColumn("Baseline", (pair) => pair.baseline_ns),
    durationColumn("This profile", (pair) => pair.duration_ns),
    { ...durationColumn("Difference", difference), decorate },
    { title: "Change", value: (pair) => pair.change, show: showChange, decorate },
  ];
  byId("comparison-panel").hidden = false;
  byId("baseline").textContent = `against ${comparison.baseline}`;
  new Table(byId("comparison"), columns, comparison.ops);
}

function describeLoad(title, load) {
  if (!load) return [];
  const [least, mean, most] = [load.min_ns, load.mean_ns, load.max_ns].map((value) => showDuration(value));
  return [
    [title, `${load.count}: min ${least}, mean ${mean}, max ${most}`],
    ["Waiting", `${showDuration(load.waiting_ns)} each, on average`],
    ["Imbalance", showPercent(load.imbalance) + (load.cause ? ` (${load.cause})` : "")],
    ["Slowest", load.slowest],
  ];
}

function drawDetail(op) {
  const roofline = op.roofline;
  const rate = (show, achieved, roof) => (achieved ? `, ${show(achieved)}${roof ? ` of ${show(roof)}` : ""}` : "");
  const position = profile.ops.indexOf(op);
  const facts = [
    ["Operator", `${operatorsOf(op)} (id ${op.id})`],
    ["Schedule", op.schedule],
    ["After", profile.signposts.findLast((signpost) => signpost.position <= position)?.name],
    [DURATION_TITLE, `${showDuration(op.duration_ns)}, ${showPercent(op.share)} of the total`],
    ["Gap before", op.gap_ns && showDuration(op.gap_ns)],
    ["Inputs", op.inputs.join(", ")],
    ["Outputs", op.outputs.join(", ")],
    ["MACs", op.macs && showCount(op.macs) + rate(showMacRate, roofline?.gmacs, roofline?.roof_gmacs)],
    ["Bytes", op.bytes && showBytes(op.bytes) + rate(showByteRate, roofline?.gbs, roofline?.roof_gbs)],
    ["Bound by", roofline?.bound && `${roofline.bound}, at ${showPercent(roofline.of_roof)} of the nearest roof`],
    ...(op.cores ? describeLoad("Cores", op.cores) : [["Cores", op.core_count]]),
    ...describeLoad("Devices", op.devices),
    ...(op.parts ?? []).map((part) => [part.name, showDuration(part.duration_ns)]),
  ];
  const items = facts
    .filter(([, value]) => value)
    .flatMap(([title, value]) => [element("dt", {}, title), element("dd", {}, String(value))]);
  byId("detail").replaceChildren(element("h2", { title: op.name }, layerOf(op)), element("dl", {}, ...items));
}
