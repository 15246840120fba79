// Fills the page.

function cards(figures) {
  const card = ({ title, value, remark, tone }) => {
    const parts = [element("p", { className: "muted" }, title), element("strong", { className: tone ?? "" }, value)];
    return element("div", { className: "card" }, ...parts, element("p", { className: "muted remark" }, remark));
  };
  return figures.filter((figure) => figure.value).map(card);
}

/** Text with a long word gets the whole width. */
const described = (title, text) => [element("dt", {}, title), element("dd", { className: /\S{24}/.test(text) ? "wide" : "" }, text)];

/** On a wide screen it stays beside the page; on a narrow one it opens over its foot. */
function drawDetail(kernel, source) {
  byId("detail-name").textContent = kernel.layer;
  byId("facts").replaceChildren(...kernel.facts.flatMap(([title, text]) => described(title, text)));
  byId("detail").hidden = false;
  byId("detail").classList.toggle("open", source !== null);
}

function drawPage() {
  const { comparison, kernels } = profile;
  document.title = `${profile.name} · tosac profile`;
  byId("name").textContent = profile.name;
  byId("setting").textContent = profile.setting;
  byId("notes").append(...profile.notes.map((note) => element("li", {}, note)));
  byId("cards").append(...cards(profile.figures));
  byId("remarks").append(...profile.figures.filter((it) => !it.value).flatMap((it) => described(it.title, it.remark)));
  if (comparison) {
    byId("comparison").hidden = byId("this").hidden = false;
    byId("baseline").textContent = `Against ${comparison.baseline}`;
    byId("changes").append(...cards(comparison.figures));
    byId("comparison").append(...comparison.sheets.map((sheet) => new Table(sheet).panel));
  }

  const timeline = new Timeline(byId("timeline"));
  byId("gaps").onchange = (event) => timeline.layOut(event.target.checked);
  byId("zoom-in").onclick = () => timeline.zoom(0.5);
  byId("zoom-out").onclick = () => timeline.zoom(2);
  byId("zoom-all").onclick = () => timeline.show(0, Infinity);
  for (const sheet of profile.sheets) byId(sheet.key === "operators" ? "charts" : "main").append(new Table(sheet).panel);
  byId("roofline-panel").hidden = !drawRoofline(byId("roofline"));

  byId("close").onclick = () => byId("detail").classList.remove("open");
  selection.listeners.push(drawDetail);
  if (kernels.length) selection.set(kernels.reduce((worst, kernel) => (kernel.share > worst.share ? kernel : worst)));
}

drawPage();
