// The command's tables, with sorting, a filter and pages.

const PAGE_ROWS = 500;
/** A shortened name keeps this much of its end, where names differ. */
const KEPT_END = 16;
const WHOLE = new Intl.NumberFormat("en");
const isFigure = (content) => ["number", "change", "share"].includes(content);

/** Text that loses its middle where there is no room. */
function shortenable(text) {
  const letters = [...text];
  const end = letters.splice(-KEPT_END).join("");
  return element("span", { className: "name", title: text }, element("span", {}, letters.join("")), element("span", {}, end));
}

function painted(className, operator) {
  const node = element("span", { className });
  node.style.background = colourOf(operator);
  return node;
}

class Table {
  constructor(sheet) {
    Object.assign(this, { sheet, rows: sheet.rows, sorted: null, direction: 1, first: 0 });
    this.shareColumn = sheet.columns.findIndex(([, content]) => content === "share");
    this.largestShare = sheet.rows.reduce((most, row) => Math.max(most, this.shareOf(row)), 1e-9);
    this.headings = sheet.columns.map(([title, content], column) => {
      const button = element("button", { onclick: () => this.sortBy(column) }, title);
      return element("th", { className: content, scope: "col" }, button);
    });
    this.body = element("tbody");
    this.status = element("span", { className: "muted hint", role: "status" });
    const turn = (text, by) => element("button", { onclick: () => this.draw(this.first + by * PAGE_ROWS) }, text);
    this.turns = [turn("Previous", -1), turn("Next", 1)];
    const label = `Filter: ${sheet.title}`;
    this.filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: label, oninput: () => this.choose() });
    this.filter.hidden = !/kernels|layers/.test(sheet.key);
    const head = element("thead", {}, element("tr", {}, ...this.headings));
    this.box = element("div", { className: "scroll" }, element("table", {}, head, this.body));
    const heading = element("div", { className: "heading" }, element("h2", {}, sheet.title), this.status, ...this.turns, this.filter);
    this.panel = element("section", { className: "panel", id: sheet.key }, heading, this.box);
    this.draw(0);
    if (/kernels$/.test(sheet.key)) selection.listeners.push((kernel, source) => this.follow(kernel, source));
  }

  shareOf(row) {
    return row.cells[this.shareColumn]?.[1] ?? 0;
  }

  sortBy(column) {
    this.direction = this.sorted === column ? -this.direction : isFigure(this.sheet.columns[column][1]) ? -1 : 1;
    this.sorted = column;
    const order = this.direction > 0 ? "ascending" : "descending";
    this.headings.forEach((heading, index) => heading.setAttribute("aria-sort", index === column ? order : "none"));
    this.choose();
  }

  /** Filters by the words that the table shows, and sorts. */
  choose() {
    const words = this.filter.value.toLowerCase().split(/\s+/);
    const textOf = (row) => row.cells.filter((cell) => cell.length === 1).join("\n").toLowerCase();
    this.rows = this.sheet.rows.filter((row) => words.every((word) => (row.text ??= textOf(row)).includes(word)));
    if (this.sorted !== null) {
      const byNumber = isFigure(this.sheet.columns[this.sorted][1]);
      const key = ({ cells }) => (byNumber ? (cells[this.sorted][1] ?? this.direction * Infinity) : cells[this.sorted][0]);
      this.rows.sort((a, b) => this.direction * ((key(a) > key(b)) - (key(a) < key(b))));
    }
    this.draw(0);
  }

  draw(first) {
    const page = this.rows.slice(first, first + PAGE_ROWS);
    this.first = first;
    this.lines = new Map();
    this.body.replaceChildren(...page.map((row) => this.line(row)));
    this.box.scrollTop = 0;
    this.mark();
    const [found, all] = [this.rows.length, this.sheet.rows.length];
    const share = this.rows.reduce((sum, row) => sum + this.shareOf(row), 0);
    this.status.textContent = [
      found < all ? `${WHOLE.format(found)} of ${WHOLE.format(all)}` : !this.filter.hidden && `${WHOLE.format(all)} in all`,
      found < all && this.shareColumn >= 0 && `${(100 * share).toFixed(1)} % of the total`,
      found > PAGE_ROWS && `rows ${WHOLE.format(first + 1)} to ${WHOLE.format(first + page.length)}`,
    ].filter(Boolean).join(", ");
    this.turns.forEach((button) => (button.hidden = found <= PAGE_ROWS));
    this.turns[0].disabled = first === 0;
    this.turns[1].disabled = first + PAGE_ROWS >= found;
  }

  line(row) {
    const kernel = profile.kernels[row.kernel];
    const cells = this.sheet.columns.map(([, content], column) => {
      const [text, value] = row.cells[column];
      const cell = element("td", { className: content }, /name|shapes/.test(content) ? shortenable(text) : text);
      if (content === "operator") Object.assign(cell, { title: text }).prepend(painted("swatch", kernel?.operator ?? text));
      if (content === "change" && row.tone) cell.classList.add(row.tone);
      if (content === "share") {
        const fill = painted("", kernel.operator);
        fill.style.width = `${(100 * value) / this.largestShare}%`;
        cell.append(element("span", { className: "bar" }, fill));
      }
      return cell;
    });
    const line = element("tr", {}, ...cells);
    if (kernel) {
      line.tabIndex = 0;
      line.onclick = () => {
        selection.set(kernel, this);
        // On a phone the details have just opened over the foot of the page.
        const covered = line.getBoundingClientRect().bottom - byId("detail").getBoundingClientRect().top;
        if (covered > 0 && getComputedStyle(byId("detail")).position === "fixed") scrollBy(0, covered + 20);
      };
      line.onkeydown = (event) => event.key === "Enter" && line.click();
      this.lines.set(kernel, line);
    }
    return line;
  }

  mark() {
    this.body.querySelector(".chosen")?.classList.remove("chosen");
    if (/kernels$/.test(this.sheet.key)) this.lines.get(selection.kernel)?.classList.add("chosen");
  }

  /** Turns and scrolls to a kernel that was chosen elsewhere, without moving the page. */
  follow(kernel, source) {
    if (source && source !== this) {
      const place = () => this.rows.findIndex((row) => row.kernel === kernel.position);
      if (place() < 0) {
        this.filter.value = "";
        this.choose();
      }
      if (!this.lines.has(kernel)) this.draw(place() - (place() % PAGE_ROWS));
      const [line, box] = [this.lines.get(kernel), this.box].map((node) => node.getBoundingClientRect());
      this.box.scrollTop += line.top - box.top - Math.min(120, box.height / 2);
    }
    this.mark();
  }
}
