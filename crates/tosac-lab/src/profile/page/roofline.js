// The roofline plot: arithmetic intensity against achieved rate, both on logarithmic axes.

function svgElement(parent, tag, attributes, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

/** A logarithmic axis over the whole decades that hold `values`, drawn from `from` to `to`. */
function logAxis(values, from, to) {
  const low = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b))));
  const high = Math.max(low + 1, Math.ceil(Math.log10(values.reduce((a, b) => Math.max(a, b)) * 1.2)));
  return {
    least: 10 ** low,
    most: 10 ** high,
    ticks: Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step)),
    at: (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from),
  };
}

function drawRoofs(svg, x, y) {
  const { compute, memory } = profile.roofs;
  const peak = Math.max(...compute.map((roof) => roof.gmacs));
  const widest = Math.max(...memory.map((roof) => roof.gbs));
  const line = (x1, y1, x2, y2) =>
    svgElement(svg, "line", { class: "roof", x1: x.at(x1), y1: y.at(y1), x2: x.at(x2), y2: y.at(y2) });
  for (const { name, gmacs } of compute) {
    line(Math.max(x.least, gmacs / widest), gmacs, x.most, gmacs);
    const place = { x: x.at(x.most) - 4, y: y.at(gmacs) - 4, "text-anchor": "end" };
    svgElement(svg, "text", place, `${name} ${showMacRate(gmacs)}`);
  }
  const angle = (Math.atan2(y.at(10) - y.at(1), x.at(10) - x.at(1)) * 180) / Math.PI;
  for (const { name, gbs } of memory) {
    const left = Math.max(x.least, y.least / gbs);
    line(left, left * gbs, peak / gbs, peak);
    const transform = `translate(${x.at(left)} ${y.at(left * gbs)}) rotate(${angle}) translate(12 -4)`;
    svgElement(svg, "text", { transform }, `${name} ${showByteRate(gbs)}`);
  }
}

/** Draws the plot, and says whether any kernel could be placed on it. */
function drawRoofline(svg) {
  const { compute, memory } = profile.roofs;
  const ops = profile.ops.filter((op) => op.roofline && op.macs > 0 && op.bytes > 0);
  if (!ops.length) return false;
  const intensity = (op) => op.macs / op.bytes;
  const ridges = compute.flatMap(({ gmacs }) => memory.map(({ gbs }) => gmacs / gbs));
  const x = logAxis([...ops.map(intensity), ...ridges, ...ridges.map((ridge) => ridge / 4)], 58, 618);
  const y = logAxis([...ops.map((op) => op.roofline.gmacs), ...compute.map((roof) => roof.gmacs)], 336, 10);
  for (const tick of x.ticks) {
    svgElement(svg, "line", { class: "grid", x1: x.at(tick), x2: x.at(tick), y1: 10, y2: 336 });
    svgElement(svg, "text", { x: x.at(tick), y: 353, "text-anchor": "middle" }, showCount(tick));
  }
  for (const tick of y.ticks) {
    svgElement(svg, "line", { class: "grid", x1: 58, x2: 618, y1: y.at(tick), y2: y.at(tick) });
    svgElement(svg, "text", { x: 52, y: y.at(tick) + 4, "text-anchor": "end" }, showCount(tick));
  }
  svgElement(svg, "text", { x: 338, y: 374, "text-anchor": "middle" }, "MACs per byte");
  svgElement(svg, "text", { transform: "translate(12 173) rotate(-90)", "text-anchor": "middle" }, "GMAC/s");
  if (ridges.length) drawRoofs(svg, x, y);

  // Small dots are drawn last, so that large ones do not hide them.
  ops.sort((a, b) => b.share - a.share);
  const dots = new Map();
  for (const op of ops.slice(0, 2000)) {
    const r = 3 + 8 * Math.sqrt(op.share / ops[0].share);
    const place = { cx: x.at(intensity(op)), cy: y.at(op.roofline.gmacs), r, fill: colourOf(op.operator) };
    const dot = svgElement(svg, "circle", place);
    dot.onpointermove = (event) => showTooltip(event, op, showMacRate(op.roofline.gmacs));
    dot.onpointerleave = (event) => showTooltip(event, null);
    dot.onclick = () => selection.set(op, true);
    dots.set(op, dot);
  }
  selection.listeners.push((op) => {
    svg.querySelector(".chosen")?.classList.remove("chosen");
    dots.get(op)?.classList.add("chosen");
  });
  return true;
}
