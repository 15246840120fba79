// Fills the page.

function drawCards(slowest) {
  const sum = (of) => profile.ops.reduce((total, op) => total + of(op), 0);
  const shareBoundBy = (bound) => sum((op) => (op.roofline?.bound === bound ? op.share : 0));
  const lost = sum((op) => (op.cores ? op.cores.max_ns - op.cores.mean_ns : 0));
  const macs = sum((op) => op.macs);
  const [compute, memory] = [shareBoundBy("compute"), shareBoundBy("memory")];
  const cards = [
    [isTime ? "Total" : `Total ${profile.unit}`, showDuration(profile.total_ns), `${profile.ops.length} kernels`],
    comparison?.change != null && ["Change", showChange(comparison.change), `from ${showDuration(comparison.baseline_ns)}`],
    slowest && ["Slowest kernel", showPercent(slowest.share), layerOf(slowest)],
    macs && isTime && ["Rate", showMacRate(macs / profile.total_ns), `${showCount(macs)} MACs`],
    compute + memory && ["Compute-bound", showPercent(compute), `${showPercent(memory)} memory-bound`],
    lost && ["Lost to imbalance", showPercent(lost / profile.total_ns), showDuration(lost)],
  ];
  for (const [title, figure, remark] of cards.filter(Boolean)) {
    const muted = (text) => element("p", { className: "muted", title: text }, text);
    byId("cards").append(element("div", { className: "card" }, muted(title), element("strong", {}, figure), muted(remark)));
  }
}

function drawPage() {
  document.title = `${profile.name} · tosac profile`;
  byId("name").textContent = profile.name;
  byId("machine").textContent = profile.machine + (profile.runs > 1 ? ` · medians of ${profile.runs} runs` : "");
  byId("notes").append(...profile.notes.map((note) => element("li", {}, note)));
  const slowest = profile.ops.reduce((worst, op) => (op.share > worst.share ? op : worst), profile.ops[0]);
  drawCards(slowest);

  const timeline = new Timeline(byId("timeline"));
  byId("gaps").onchange = (event) => timeline.layOut(event.target.checked);
  byId("zoom-in").onclick = () => timeline.zoom(0.5);
  byId("zoom-out").onclick = () => timeline.zoom(2);
  byId("zoom-all").onclick = () => timeline.show(0, Infinity);

  byId("roofline-panel").hidden = !drawRoofline(byId("roofline"));
  byId("roof-origin").textContent = profile.roofs.origin;
  drawOperators();
  drawKernels();
  if (comparison) drawComparison();
  selection.listeners.push(drawDetail);
  if (slowest) selection.set(slowest);
}

drawPage();
