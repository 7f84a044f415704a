// What is open and selected, and the controls that change it.

const state = { variant: 0, level: diagramOf(0)[0], selected: null };

function searchMatcher() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  return words.length && ((text) => words.every((word) => text.toLowerCase().includes(word)));
}

function select(thing) {
  state.selected = thing;
  markSelected(thing);
  if (thing instanceof Card) showCard(thing);
  else if (thing) showTensor(thing);
  else if (state.level.parent) showCard(state.level);
  else showOverview(state.level);
}

function showTab(name) {
  for (const tab of ["network", "tensors"]) {
    byId(tab).hidden = tab !== name;
    byId(`tab-${tab}`).setAttribute("aria-pressed", tab === name);
  }
}

function showTable(filter) {
  table.filter = filter;
  showTab("tensors");
  drawTable();
}

/** Draw the inside of `level`. Each level is an entry in the browser's history, so that Back goes back. */
function go(level, selected = null, remember = true) {
  const focused = byId("network").contains(document.activeElement) && document.activeElement.type !== "checkbox";
  showTab("network");
  byId("training").checked = state.variant > 0;
  if (remember && level !== state.level) history.pushState([state.variant, level.number], "");
  state.level = level;
  if (drawn.level !== level) drawLevel(level);
  select(selected);
  if (drawn.buttons.has(selected)) bringIntoView(drawn.buttons.get(selected));
  if (focused) world.querySelector('[tabindex="0"]')?.focus({ preventScroll: true });
}

const openCard = (card) => card.children.length && go(card);
const reveal = (card) => go(card.parent, card);

function revealWhere(test) {
  for (const variant of [state.variant, ...DATA.diagrams.keys()]) {
    const card = diagramOf(variant).find(test);
    if (!card) continue;
    state.variant = variant;
    return reveal(card);
  }
}

function toggleTraining({ target }) {
  state.variant = Number(target.checked);
  const cards = diagramOf(state.variant),
    { scope } = state.level;
  go((scope && cards.find((card) => card.scope === scope)) || cards[0]);
}

function search() {
  const matches = searchMatcher();
  if (byId("network").hidden) drawTable();
  else if (matches) showResults(matches);
  else select(state.selected);
}

function goUp() {
  if (state.level.parent && !byId("network").hidden) reveal(state.level);
  else select(null);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

const KEYS = {
  "/": () => byId("search").focus(),
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: () => frame(),
  Escape: goUp,
};
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === byId("search") || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.target.value) event.target.blur();
  if (event.key !== "Enter" || !searchMatcher()) return;
  search();
  byId(byId("network").hidden ? "rows" : "panel")
    .querySelector("button")
    ?.click();
});
addEventListener("popstate", (event) => {
  const [variant, number] = event.state ?? [0, 0];
  state.variant = variant;
  go(diagramOf(variant)[number], null, false);
});
addEventListener("resize", () => {
  drawn.level = null; // the columns are cut to suit the window
  if (byId("network").hidden) return;
  drawLevel(state.level);
  markSelected(state.selected);
});
byId("search").addEventListener("input", search);
byId("training").addEventListener("change", toggleTraining);
byId("theme").addEventListener("click", switchTheme);
byId("tab-network").addEventListener("click", () => go(state.level, state.selected));
byId("tab-tensors").addEventListener("click", () => showTable(table.filter));

byId("subtitle").textContent = visible(DATA.subtitle);
byId("training-label").hidden = DATA.diagrams.length < 2;
history.replaceState(null, "");
go(state.level);
