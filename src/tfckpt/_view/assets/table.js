// The table of tensors. Only the rows near the window exist, so its length costs nothing.

const WINDOW_ROWS = 200;
const ROW_HEIGHT = tensors.some((tensor) => tensor.variable) ? 46 : 30;
/** Browsers cannot scroll through much more than this, so the rows of a longer table stand for less height. */
const MOST_HEIGHT = 8e6;
const padded = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
const measure = (title) => ({
  title,
  number: true,
  text: (t) => (t.counts?.length === 1 && title !== "Std" ? exactText(t.min) : numberText(t[title.toLowerCase()])),
  order: (t) => Number(t[title.toLowerCase()] ?? NaN),
});
const COLUMNS = [
  { title: "Name", order: (t) => (t.natural ??= padded(t.name)) },
  { title: "Shape", text: (t) => shapeText(t.shape), order: (t) => t.size },
  { title: "Dtype", text: (t) => t.dtypeText, order: (t) => t.dtypeText },
  { title: "Role", text: (t) => [el("span", { class: `dot ${t.role}` }), t.role], order: (t) => t.role },
  { title: "Size", number: true, text: (t) => sizeText(t.bytes), order: (t) => t.bytes },
  ...["Min", "Max", "Mean", "Std"].map(measure),
  {
    title: "Zeros",
    number: true,
    text: (t) => (t.counts?.length ? percent(t.zeros, t.size) : "–"),
    order: (t) => t.zeros / t.size,
  },
];
const table = { filter: "all", column: COLUMNS[0], direction: 1, sorted: null, found: [], rows: new Map() };
const passes = (tensor, filter) => filter === "all" || (filter === "flagged" ? tensor.flag : tensor.role === filter);

function sortedTensors() {
  const keyed = tensors.map((tensor) => [table.column.order(tensor), tensor]);
  const known = keyed
    .filter(([key]) => !Number.isNaN(key))
    .sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0) * table.direction);
  return [...known, ...keyed.filter(([key]) => Number.isNaN(key))].map(([, tensor]) => tensor);
}

function tableRow(tensor) {
  const label = el("button", { tabindex: -1, title: tensor.name }, el("bdi", {}, tensor.name));
  const name = el("td", {}, el("div", { class: "line" }, label, badge(tensor)));
  if (tensor.variable) name.append(el("div", { class: "soft clip" }, tensor.variable));
  const cells = COLUMNS.slice(1).map((column) => el("td", { class: column.number && "number" }, column.text(tensor)));
  const onclick = () => (select(tensor), drawRows());
  return el("tr", { style: `height:${ROW_HEIGHT}px`, onclick }, name, cells);
}

const rowUnit = () => Math.min(ROW_HEIGHT, MOST_HEIGHT / table.found.length);

/** Rows that stay in the window keep their elements, and with them the focus. */
function drawRows() {
  const { found, rows } = table;
  const top = Math.floor(byId("scroller").scrollTop / rowUnit());
  const start = clamp(top - WINDOW_ROWS / 4, 0, Math.max(found.length - WINDOW_ROWS, 0));
  const wanted = new Set(found.slice(start, start + WINDOW_ROWS));
  for (const [tensor, row] of rows) if (!wanted.has(tensor)) rows.delete(tensor) && row.remove();
  let previous = null;
  for (const tensor of wanted) {
    if (!rows.has(tensor)) {
      rows.set(tensor, tableRow(tensor));
      if (previous) previous.after(rows.get(tensor));
      else byId("rows").prepend(rows.get(tensor));
    }
    previous = rows.get(tensor);
    previous.classList.toggle("selected", tensor === state.selected);
  }
  byId("above").style.height = `${start * rowUnit()}px`;
  byId("below").style.height = `${(found.length - start - wanted.size) * rowUnit()}px`;
}

function drawTable(scroll = 0) {
  const matches = searchMatcher();
  table.sorted ??= sortedTensors();
  table.found = table.sorted.filter((t) => passes(t, table.filter) && (!matches || matches(tensorNames(t))));
  for (const button of byId("filters").children) button.setAttribute("aria-pressed", button.value === table.filter);
  COLUMNS.forEach((column, i) => {
    byId("columns").children[i].ariaSort =
      column !== table.column ? null : table.direction > 0 ? "ascending" : "descending";
  });
  byId("count").textContent = `${plural(table.found.length, "tensor")} · ${sizeText(sum(table.found, (t) => t.bytes))}`;
  table.rows.clear();
  byId("rows").replaceChildren();
  drawRows(); // gives the table its height, without which it could not be scrolled
  byId("scroller").scrollTop = scroll;
  drawRows();
}

function sortBy(column) {
  const direction = column === table.column ? -table.direction : column.number ? -1 : 1;
  Object.assign(table, { column, direction, sorted: null });
  drawTable();
}

byId("columns").append(
  ...COLUMNS.map((column) =>
    el(
      "th",
      { scope: "col", class: column.number && "number" },
      el("button", { onclick: () => sortBy(column) }, column.title),
    ),
  ),
);
for (const [filter, title] of Object.entries({ all: "All", ...ROLES, flagged: "Flagged" })) {
  if (tensors.some((tensor) => passes(tensor, filter)))
    byId("filters").append(el("button", { value: filter, onclick: () => showTable(filter) }, title));
}
byId("scroller").addEventListener("scroll", () => state.tab === "tensors" && drawRows());

const ROW_STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15, End: Infinity, Home: -Infinity };
byId("scroller").addEventListener("keydown", (event) => {
  if (!ROW_STEPS[event.key] || !table.found.length) return;
  event.preventDefault();
  const place = clamp(table.found.indexOf(state.selected) + ROW_STEPS[event.key], 0, table.found.length - 1);
  const tensor = table.found[place];
  select(tensor);
  if (!table.rows.has(tensor)) byId("scroller").scrollTop = place * rowUnit();
  drawRows();
  table.rows.get(tensor).querySelector("button").focus({ preventScroll: true });
  table.rows.get(tensor).scrollIntoView({ block: "nearest" });
});
