// The table of tensors. Rows are added as the reader nears the end, so its length costs nothing.

const PAGE_ROWS = 100;
const padded = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
const measure = (title) => ({
  title,
  number: true,
  text: (t) => numberText(t[title.toLowerCase()]),
  order: (t) => Number(t[title.toLowerCase()] ?? NaN),
});
const COLUMNS = [
  { title: "Name", order: (t) => (t.natural ??= padded(t.name)) },
  { title: "Shape", text: (t) => shapeText(t.shape), order: (t) => t.size },
  { title: "Dtype", text: (t) => t.dtype, order: (t) => t.dtype },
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
const table = { filter: "all", column: COLUMNS[0], direction: 1, sorted: null, found: [] };
const passes = (tensor, filter) => filter === "all" || (filter === "flagged" ? tensor.flag : tensor.role === filter);

function sortedTensors() {
  const keyed = tensors.map((tensor) => [table.column.order(tensor), tensor]);
  const known = keyed
    .filter(([key]) => !Number.isNaN(key))
    .sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0) * table.direction);
  return [...known, ...keyed.filter(([key]) => Number.isNaN(key))].map(([, tensor]) => tensor);
}

function tableRow(tensor, first) {
  const name = el(
    "td",
    {},
    el("button", { tabindex: first ? 0 : -1 }, tensor.name),
    badge(tensor),
    tensor.variable && el("div", { class: "soft" }, tensor.variable),
  );
  const cells = COLUMNS.slice(1).map((column) => el("td", { class: column.number && "number" }, column.text(tensor)));
  function onclick({ currentTarget: row }) {
    byId("rows").querySelector(".selected")?.classList.remove("selected");
    row.classList.add("selected");
    select(tensor);
  }
  return el("tr", { class: tensor === state.selected ? "selected" : undefined, onclick }, name, cells);
}

function addRows() {
  const start = byId("rows").children.length;
  byId("rows").append(
    ...table.found.slice(start, start + PAGE_ROWS).map((tensor, i) => tableRow(tensor, !start && !i)),
  );
}

function drawTable() {
  const matches = searchMatcher();
  table.sorted ??= sortedTensors();
  table.found = table.sorted.filter((t) => passes(t, table.filter) && (!matches || matches(`${t.key} ${t.variable}`)));
  for (const button of byId("filters").children) button.setAttribute("aria-pressed", button.value === table.filter);
  COLUMNS.forEach((column, i) => {
    byId("columns").children[i].ariaSort =
      column !== table.column ? null : table.direction > 0 ? "ascending" : "descending";
  });
  byId("count").textContent = `${plural(table.found.length, "tensor")} · ${sizeText(sum(table.found, (t) => t.bytes))}`;
  byId("rows").replaceChildren();
  byId("scroller").scrollTop = 0;
  addRows();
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
new IntersectionObserver((entries) => entries.at(-1).isIntersecting && addRows(), {
  root: byId("scroller"),
  rootMargin: "600px",
}).observe(byId("more"));

byId("rows").addEventListener("keydown", (event) => {
  const row = event.target.closest("tr"),
    next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button").focus();
  next.click();
});
