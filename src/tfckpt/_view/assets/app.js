// What is open and selected, and the controls that change it.

/** `thing` is a card, an op without a card, a tensor, or null. */
function select(thing) {
  state.selected = thing;
  if (state.tab === "network") markSelected(thing instanceof Op ? hostOf(thing, state.variant) : thing);
  if (thing instanceof Card) showCard(thing);
  else if (thing instanceof Op) showOp(thing);
  else if (thing) showTensor(thing);
  else if (state.level.parent && state.tab === "network") showCard(state.level);
  else showOverview(diagramOf(state.variant)[0]);
}

/** Show what `state` says, as the reader last left it. */
function present() {
  const place = places[placeKey()] ?? {};
  for (const tab of ["network", "tensors"]) {
    byId(tab).hidden = tab !== state.tab;
    byId(`tab-${tab}`).setAttribute("aria-pressed", tab === state.tab);
  }
  byId("training").checked = state.variant > 0;
  if (state.tab === "network") drawLevel(state.level, place.view, place.camera);
  select(thingAt(place.selected));
  if (state.tab === "tensors") drawTable(place.scroll);
  byId("panel").scrollTop = place.panel ?? 0;
}

/** Each level and tab is an entry in the browser's history, so that Back goes back. */
function moveTo(changes, remember = true) {
  const focused = byId("network").contains(document.activeElement) && document.activeElement.type !== "checkbox";
  const before = placeKey();
  notePlace();
  Object.assign(state, changes);
  if (remember && placeKey() !== before) history.pushState(historyEntry(), "");
  present();
  return focused;
}

/** Draw the inside of `level`. Without `selected`, what was selected there stays so. */
function go(level, selected, remember = true) {
  const variant = diagrams.findIndex((cards) => cards?.[level.number] === level);
  const focused = moveTo({ tab: "network", variant, level }, remember);
  if (selected && selected !== state.selected) select(selected);
  if (drawn.buttons.has(selected)) bringIntoView(drawn.buttons.get(selected));
  if (focused) world.querySelector('[tabindex="0"]')?.focus({ preventScroll: true });
}

function openCard(card) {
  if (!card.children.length) return;
  if (card.parent === state.level && state.selected !== card) select(card);
  go(card);
}

const reveal = (card) => go(card.parent, card);

/** Go back to a level above this one, with the card selected that the reader went in by. */
function goUpTo(level) {
  const entered = state.level.path.find((card) => card.parent === level);
  const before = places[`${state.variant} ${level.number}`]?.selected;
  if (entered) go(level, thingAt(before) === entered ? undefined : entered);
}

/** An op's card or, if it was folded away, the card of the nearest op that uses it. */
function hostOf(op, variant) {
  const cards = new Map(diagramOf(variant).map((card) => [card.op, card]));
  const queue = new Set([op]);
  for (const next of queue) {
    if (cards.has(next)) return cards.get(next);
    for (const reader of next.readers) queue.add(reader);
  }
  return cards.get(op.inputs[0]?.op ?? null);
}

function revealOp(op) {
  const host = hostOf(op, op.hidden ? DATA.diagrams.length - 1 : state.variant);
  if (host) reveal(host);
  if (host?.op !== op) select(op);
}

function showTable(filter) {
  if (state.tab !== "tensors") {
    places.tensors ??= { selected: state.selected instanceof Tensor ? referenceTo(state.selected) : null };
    moveTo({ tab: "tensors" });
  }
  if (filter === table.filter) return;
  table.filter = filter;
  drawTable();
}

function toggleTraining({ target }) {
  const cards = diagramOf(Number(target.checked));
  const twinOf = (card) => card?.name && cards.find((other) => other.name === card.name && other.op === card.op);
  const level = twinOf(state.level) || cards[0];
  const selected = state.selected instanceof Card && twinOf(state.selected);
  go(level, selected?.parent === level ? selected : undefined);
}

function search() {
  const matches = searchMatcher();
  if (state.tab === "tensors") drawTable();
  else if (matches) showResults(matches);
  else select(state.selected);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

/** Cut the columns anew to suit the window, and show all of the level. */
function fit() {
  const focused = world.contains(document.activeElement);
  drawLevel(state.level);
  frame();
  markSelected(state.selected);
  if (focused) world.querySelector('[tabindex="0"]')?.focus({ preventScroll: true });
}

const DIAGRAM_KEYS = {
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: fit,
  Escape: () => state.level.parent && goUpTo(state.level.parent),
};
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === byId("search")) return;
  const action = event.key === "/" ? () => byId("search").focus() : state.tab === "network" && DIAGRAM_KEYS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.target.value) event.target.blur();
  if (event.key !== "Enter" || !searchMatcher()) return;
  search();
  byId(state.tab === "tensors" ? "rows" : "panel")
    .querySelector("button")
    ?.click();
});

function stateIn(entry) {
  const { tab, variant, level } = entry?.page === PAGE ? entry : { tab: "network", variant: 0, level: 0 };
  return { tab, variant, level: diagramOf(variant)[level] };
}
addEventListener("popstate", (event) => moveTo(stateIn(event.state), false));
addEventListener("pagehide", storePlaces);
addEventListener("resize", () => {
  if (state.tab === "tensors") return drawRows();
  // Once the reader has chosen something or moved, the cards stay where they are.
  if (camera.moved || state.selected) return moveCamera(camera.x, camera.y);
  drawLevel(state.level);
  markSelected(null);
});
byId("search").addEventListener("input", search);
byId("training").addEventListener("change", toggleTraining);
byId("theme").addEventListener("click", switchTheme);
byId("zoom-fit").addEventListener("click", fit);
byId("tab-network").addEventListener("click", () => state.tab === "network" || moveTo({ tab: "network" }));
byId("tab-tensors").addEventListener("click", () => showTable(table.filter));

byId("subtitle").textContent = visible(DATA.subtitle);
byId("training-label").hidden = DATA.diagrams.length < 2;
showTrouble();
loadPlaces();
Object.assign(state, stateIn(history.state));
history.replaceState(historyEntry(), "");
present();
