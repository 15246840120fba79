"use strict";
// The data, and the one selected kernel that every view shows. Figures arrive as the command prints
// them; only the axes and the filter's sum are put into words here.

const profile = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
profile.kernels.forEach((kernel, position) => (kernel.position = position));

/** Builds an element. Children that are strings become text, never markup. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function scaled(value, suffixes, figures = 3) {
  let step = 0;
  while (Math.abs(value) >= 999.5 && step + 1 < suffixes.length) {
    value /= 1000;
    step += 1;
  }
  return Number(value.toPrecision(figures)) + suffixes[step];
}
const showCount = (value, figures) => scaled(value, ["", " k", " M", " G", " T"], figures);
const showDuration = (value, figures) =>
  profile.unit === "ns" ? scaled(value, [" ns", " µs", " ms", " s"], figures) : showCount(value, figures);

const PALETTE = ["#4c78e0", "#f09437", "#35a886", "#dc5f6b", "#9772d9", "#3eb1d1", "#c4a432", "#d977b8"];
const operators = profile.sheets.find((sheet) => sheet.key === "operators")?.rows ?? [];
const colours = new Map(operators.map(({ cells: [[name]] }, rank) => [name, PALETTE[rank]]));
const colourOf = (operator) => colours.get(operator) ?? "#8d96a8";

const selection = {
  kernel: null,
  listeners: [],
  /** Every view but the `source` moves to the kernel. Without a source none does. */
  set(kernel, source = null) {
    this.kernel = kernel;
    for (const listener of this.listeners) listener(kernel, source);
  },
};

function showTooltip(event, kernel, extra = "") {
  const tooltip = byId("tooltip");
  tooltip.hidden = !kernel || event.pointerType === "touch";
  if (tooltip.hidden) return;
  const [[, time], [, operator]] = kernel.facts;
  tooltip.textContent = `${kernel.layer}\n${operator}\n${time}\n${extra}`.trim();
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8))}px`;
  tooltip.style.top = `${event.clientY + 16}px`;
}
