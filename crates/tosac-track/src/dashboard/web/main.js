
// Turns the address into a page.

const byId = (id) => document.getElementById(id);
let context = null;
let newestRender = 0;

async function loadContext() {
  const index = await load("index");
  const largest = index.testbeds.toSorted((a, b) => b.trunk - a.trunk || b.results - a.results)[0];
  const testbed = index.testbeds.find((it) => it.id === state().on) ?? largest;
  if (!testbed) return { index };
  const summary = await load(`${testbed.id}-summary-0`);
  const run = ([id, time, commit, disturbed], position) => ({ id, time, commit, disturbed, position, day: formatTime(time).slice(0, 10) });
  return {
    index,
    testbed,
    runs: summary.runs.map(run),
    series: summary.series.map((series, position) => ({ ...series, position })),
    alerts: summary.alerts,
    notRunning: summary.not_running,
  };
}

function renderHeader(name) {
  const tab = ([key, view]) => {
    const node = link(context, { view: key }, view.title);
    node.id = `tab-${key}`;
    if (key === (views[name].tab ?? name)) node.setAttribute("aria-current", "page");
    return node;
  };
  byId("tabs").replaceChildren(...Object.entries(views).filter(([, view]) => view.title).map(tab));
  const option = ({ id, label }) => element("option", { value: id, selected: id === context.testbed.id }, label);
  byId("testbed").replaceChildren(...context.index.testbeds.map(option));
  byId("testbed").hidden = !context.testbed;
  document.title = `${state().benchmark ?? views[name].title ?? `Run ${state().run}`} · tosac tracker`;
}

async function render({ keepFrame = false, isRetry = false } = {}) {
  const turn = ++newestRender;
  const name = Object.hasOwn(views, state().view ?? "") ? state().view : "overview";
  const focused = document.activeElement?.id;
  byId("main").setAttribute("aria-busy", "true");
  let frame = keepFrame ? null : [];
  let content;
  try {
    if (!keepFrame) {
      context = await loadContext();
      if (context.testbed) history.replaceState(null, "", address({ ...state(), on: context.testbed.id }));
      renderHeader(name);
    }
    if (context.testbed || views[name].needsNoRuns) {
      if (!keepFrame) frame = await views[name].frame(context);
      content = await views[name].content(context);
    } else {
      content = notice("There are no results yet. Add some with ", element("code", {}, "tosac track import FILE"), ".");
    }
  } catch (error) {
    if (error instanceof StaleData && !isRetry) {
      pieces.clear();
      return render({ isRetry: true });
    }
    content = element("p.notice.problem", { role: "alert" }, error.message);
  }
  if (turn !== newestRender) return;
  if (frame) byId("frame").replaceChildren(...element("div", {}, frame).childNodes);
  byId("content").replaceChildren(...element("div", {}, content).childNodes);
  byId("main").removeAttribute("aria-busy");
  if (document.activeElement === document.body && turn > 1) (byId(focused) ?? byId("main")).focus({ preventScroll: true });
}

function applyTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  document.documentElement.dataset.theme = remembered("localStorage", "theme") ?? preferred;
}

/** The server prints an address with its token. That part must not be shared onward. */
function takeToken() {
  const { token, ...rest } = state();
  if (!token) return;
  remembered("sessionStorage", "token", token);
  history.replaceState(null, "", address(rest));
}

byId("skip").addEventListener("click", () => byId("main").focus());
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = remembered("localStorage", "theme", dataset.theme === "dark" ? "light" : "dark");
  render({ keepFrame: true });
});
byId("testbed").addEventListener("change", (event) => {
  const { view, run, a, b, ...kept } = state();
  location.hash = address({ view: view === "alert" ? "alerts" : view, ...kept, on: event.target.value });
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select") || !byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
addEventListener("hashchange", () => {
  takeToken();
  scrollTo(0, 0);
  render();
});
applyTheme();
takeToken();
render();
