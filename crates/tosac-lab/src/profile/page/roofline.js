// The roofline plot: arithmetic intensity against achieved rate, both on logarithmic axes.

const MOST_DOTS = 2000;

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
    svgElement(svg, "text", place, `${name} ${scaled(gmacs, [" GMAC/s", " TMAC/s"])}`);
  }
  const angle = (Math.atan2(y.at(10) - y.at(1), x.at(10) - x.at(1)) * 180) / Math.PI;
  for (const { name, gbs } of memory) {
    const left = Math.max(x.least, y.least / gbs);
    line(left, left * gbs, peak / gbs, peak);
    const transform = `translate(${x.at(left)} ${y.at(left * gbs)}) rotate(${angle}) translate(12 -4)`;
    svgElement(svg, "text", { transform }, `${name} ${scaled(gbs, [" GB/s", " TB/s"])}`);
  }
}

/** Draws the plot, and says whether any kernel could be placed on it. */
function drawRoofline(svg) {
  const { compute, memory, origin } = profile.roofs;
  // Small dots are drawn last, so that large ones do not hide them.
  const placed = profile.kernels.filter((kernel) => kernel.point).sort((a, b) => b.share - a.share);
  if (!placed.length) return false;
  const cut = placed.length > MOST_DOTS && `the slowest ${WHOLE.format(MOST_DOTS)} of ${WHOLE.format(placed.length)} kernels`;
  byId("roof-origin").textContent = [origin, cut].filter(Boolean).join("; ");
  // The plot is laid out for its real width, so that its text stays legible on a phone.
  const [left, right, top, bottom] = [60, Math.max(280, svg.clientWidth) - 16, 10, 316];
  svg.setAttribute("viewBox", `0 0 ${right + 16} 360`);
  const ridges = compute.flatMap(({ gmacs }) => memory.map(({ gbs }) => gmacs / gbs));
  const x = logAxis([...placed.map(({ point }) => point[0]), ...ridges, ...ridges.map((ridge) => ridge / 4)], left, right);
  const y = logAxis([...placed.map(({ point }) => point[1]), ...compute.map((roof) => roof.gmacs)], bottom, top);
  for (const tick of x.ticks) {
    svgElement(svg, "line", { class: "grid", x1: x.at(tick), x2: x.at(tick), y1: top, y2: bottom });
    svgElement(svg, "text", { x: x.at(tick), y: bottom + 17, "text-anchor": "middle" }, showCount(tick));
  }
  for (const tick of y.ticks) {
    svgElement(svg, "line", { class: "grid", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) });
    svgElement(svg, "text", { x: left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, showCount(tick));
  }
  svgElement(svg, "text", { x: (left + right) / 2, y: bottom + 38, "text-anchor": "middle" }, "MACs per byte");
  svgElement(svg, "text", { transform: "translate(10 163) rotate(-90)", "text-anchor": "middle" }, "GMAC/s");
  if (ridges.length) drawRoofs(svg, x, y);

  for (const kernel of placed.slice(0, MOST_DOTS)) {
    const dot = svgElement(svg, "circle", { ...dotOf(kernel), fill: colourOf(kernel.operator) });
    dot.onpointermove = (event) => showTooltip(event, kernel);
    dot.onpointerleave = (event) => showTooltip(event, null);
    dot.onclick = () => selection.set(kernel, svg);
  }
  const ring = svgElement(svg, "path", { class: "ring" });
  selection.listeners.push((kernel) => {
    if (!kernel.point) return ring.removeAttribute("d");
    const { cx, cy, r } = dotOf(kernel);
    ring.setAttribute("d", `M ${cx - r} ${cy} a ${r} ${r} 0 1 0 ${2 * r} 0 a ${r} ${r} 0 1 0 ${-2 * r} 0`);
  });
  return true;

  function dotOf({ point, share }) {
    return { cx: x.at(point[0]), cy: y.at(point[1]), r: 3 + 8 * Math.sqrt(share / placed[0].share) };
  }
}
