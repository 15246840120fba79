
// Turns the address into a page, and keeps it current.

const POLL_MS = 5000;
const MOST_ATTEMPTS = 4;

/** What the page now shows. */
let current = {};
let newestRender = 0;
let isLooking = false;

function renderHeader(context, name) {
  const tab = ([key, view]) => {
    const node = link(context, { view: key }, view.title);
    node.id = `tab-${key}`;
    if (key === (views[name]?.tab ?? name)) node.setAttribute("aria-current", "page");
    return node;
  };
  byId("tabs").replaceChildren(...Object.entries(views).filter(([, view]) => view.title && context.index).map(tab));
  const testbeds = context.index?.testbeds ?? [];
  const options = testbeds.map(({ id, label }) => element("option", { value: id, selected: id === context.testbed?.id }, label));
  if (!context.testbed) options.unshift(element("option", { selected: true, disabled: true }, "Choose a machine"));
  byId("testbed").replaceChildren(...options);
  byId("testbed").hidden = testbeds.length === 0;
  byId("sign-out").hidden = !(context.index && token.value) || IS_STATIC;
  const { benchmark, run } = state();
  document.title = [{ trend: benchmark, alert: `Run ${run}` }[name] ?? views[name]?.title, "tosac tracker"].filter(Boolean).join(" · ");
}

function problemNotice(error) {
  if (error instanceof NeedsToken) return signInForm();
  const rest = Object.fromEntries(Object.entries(state()).filter(([key]) => !error.keys?.includes(key)));
  const onward = error instanceof NotThere && [" ", element("a", { href: address(rest) }, "Go on without it")];
  return element("p.notice.problem", { role: "alert" }, error.message, onward);
}

/** Fills `parts` as far as it gets, so that a filter with a wrong value is still there to be corrected. */
async function build(context, name, parts) {
  context.index = await load("index");
  await loadTestbed(context);
  if (!Object.hasOwn(views, name)) throw new NotThere(`There is no view “${name}”.`, "view");
  const view = views[name];
  if (!context.testbed && !view.needsNoRuns) {
    parts.content = notice("There are no results yet. Add some with ", element("code", {}, "tosac track import FILE"), ".");
    return;
  }
  // With the machine in the address, a page stays on it when another gets more results.
  const pinned = address({ ...(parts.isNewPage && view.defaults?.(context)), ...state(), on: context.testbed?.id });
  if (parts.isNewPage || !state().on) history.replaceState(null, "", pinned);
  parts.filters = view.filters?.(context);
  parts.lead = [view.title && element("h1.unseen", {}, view.title), await view.lead?.(context)];
  parts.content = await view.content(context);
}

/** `cause` is "address", "filter" or "news". The last two leave alone what the user is in the middle of. */
async function render(cause = "address", attempt = 1) {
  const turn = ++newestRender;
  const name = state().view ?? "overview";
  const [context, parts] = [{ csv: () => [] }, { isNewPage: cause === "address" }];
  byId("main").setAttribute("aria-busy", "true");
  if (cause === "news" || attempt > 1) pieces.clear();
  try {
    await build(context, name, parts);
  } catch (error) {
    if (turn === newestRender && error instanceof StaleData && attempt < MOST_ATTEMPTS) return render(cause, attempt + 1);
    parts.content = problemNotice(error);
    context.hasFailed = !(error instanceof NotThere || error instanceof NeedsToken);
  }
  if (turn !== newestRender) return;
  // A render that was overtaken may have left the filters of another view.
  context.page = parts.filters && `${name} ${context.testbed?.id}`;
  const isSamePage = cause !== "address" && context.page && context.page === current.page;
  current = context;

  const focused = document.activeElement?.id;
  const scrollers = () => [...document.querySelectorAll(".scroller")];
  const places = new Map(cause === "news" ? scrollers().map((it) => [it.ariaLabel, [it.scrollLeft, it.scrollTop]]) : []);
  const keepsFilters = isSamePage && (cause === "filter" || byId("filters").contains(document.activeElement));
  renderHeader(context, name);
  for (const part of keepsFilters ? ["lead", "content"] : ["lead", "filters", "content"]) {
    byId(part).replaceChildren(...element("div", {}, parts[part]).childNodes);
  }
  const hidden = views[name]?.hides?.() ?? [];
  for (const control of byId("filters").querySelectorAll("[name]")) control.parentNode.hidden = hidden.includes(control.name);
  for (const it of scrollers()) if (places.has(it.ariaLabel)) it.scrollTo(...places.get(it.ariaLabel));
  byId("main").removeAttribute("aria-busy");
  if (document.activeElement === document.body && turn > 1) (byId(focused) ?? byId("main")).focus({ preventScroll: true });
}

/** Uploads and other people's acknowledgements change the index's `state`. */
async function lookForNews() {
  if (document.hidden || isLooking || !(current.index || current.hasFailed)) return;
  isLooking = true;
  try {
    const { state: now } = await download("index");
    byId("offline").hidden = true;
    if (now !== current.index?.state || current.hasFailed) await render("news");
  } catch (error) {
    if (error instanceof NeedsToken) await render("news");
    else byId("offline").hidden = false;
  }
  isLooking = false;
}

function applyTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  document.documentElement.dataset.theme = remembered("localStorage", "theme") ?? preferred;
}

/** The server prints an address with its token. That part must not be shared onward. */
function takeToken() {
  const { token: given, ...rest } = state();
  if (!given) return;
  token.set(given);
  pieces.clear();
  history.replaceState(null, "", address(rest));
}

byId("skip").addEventListener("click", () => byId("main").focus());
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = remembered("localStorage", "theme", dataset.theme === "dark" ? "light" : "dark");
  render("filter");
});
byId("sign-out").addEventListener("click", () => {
  token.set("");
  pieces.clear();
  render();
});
byId("testbed").addEventListener("change", (event) => {
  const { view, run, a, b, category, target, ...kept } = state();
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
if (!IS_STATIC) {
  setInterval(lookForNews, POLL_MS);
  document.addEventListener("visibilitychange", lookForNews);
}
