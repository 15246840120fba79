"use strict";
// The data, number formats, and the one selected kernel that every view shows.

const { profile, comparison } = JSON.parse(document.getElementById("data").textContent);
const isTime = profile.unit === "ns";
const byId = (id) => document.getElementById(id);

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
const showBytes = (value) => scaled(value, [" B", " kB", " MB", " GB", " TB"]);
const showDuration = (value, figures) =>
  isTime ? scaled(value, [" ns", " µs", " ms", " s"], figures) : showCount(value, figures);
const showPercent = (value) => `${(100 * value).toFixed(1)} %`;
const showChange = (value) => (value > 0 ? "+" : "") + showPercent(value);
const showMacRate = (gmacs) => scaled(gmacs, [" GMAC/s", " TMAC/s"]);
const showByteRate = (gbs) => scaled(gbs, [" GB/s", " TB/s"]);
/** Converters join the names of all that they fused with semicolons. The first is the layer's own. */
const layerOf = (op) => op.name.split(";")[0];
const operatorsOf = (op) => [op.operator, ...(op.fused ?? [])].join("+");

const PALETTE = ["#4c78e0", "#f09437", "#35a886", "#dc5f6b", "#9772d9", "#3eb1d1", "#c4a432", "#d977b8"];
const colours = new Map(profile.by_operator.map((group, rank) => [group.operator, PALETTE[rank]]));
const colourOf = (operator) => colours.get(operator) ?? "#8d96a8";

const selection = {
  op: null,
  listeners: [],
  /** With `reveal`, views also move to the kernel. */
  set(op, reveal = false) {
    this.op = op;
    for (const listener of this.listeners) listener(op, reveal);
  },
};

function showTooltip(event, op, extra = "") {
  const tooltip = byId("tooltip");
  tooltip.hidden = !op;
  if (!op) return;
  const figures = `${operatorsOf(op)}, ${showDuration(op.duration_ns)} (${showPercent(op.share)})`;
  tooltip.textContent = `${layerOf(op)}\n${figures}\n${extra}`.trim();
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8))}px`;
  tooltip.style.top = `${event.clientY + 16}px`;
}
