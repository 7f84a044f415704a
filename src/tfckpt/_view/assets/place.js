// The reader's place: the tab, the level, and each level's selection, zoom and scroll position.
// The browser's history holds the tab and the level. The rest lasts through a reload in the tab's session storage.

/** A file that is written again may hold another model, in which the old places mean nothing. */
const PAGE = `${location.pathname} ${byId("data").textContent.length}`;
const state = { tab: "network", variant: 0, level: diagramOf(0)[0], selected: null };
let places = {};

const placeKey = () => (state.tab === "tensors" ? "tensors" : `${state.variant} ${state.level.number}`);
const historyEntry = () => ({ page: PAGE, tab: state.tab, variant: state.variant, level: state.level.number });

function referenceTo(thing) {
  const kind = thing instanceof Card ? "card" : thing instanceof Op ? "op" : "tensor";
  return thing && [kind, thing.number];
}

function thingAt(reference) {
  return reference ? { card: diagramOf(state.variant), op: ops, tensor: tensors }[reference[0]][reference[1]] : null;
}

/** Call it before leaving a level or a tab. */
function notePlace() {
  const place = { selected: referenceTo(state.selected), panel: byId("panel").scrollTop };
  if (state.tab === "tensors") Object.assign(place, { scroll: byId("scroller").scrollTop });
  else if (drawn.level === state.level) Object.assign(place, { view: drawn.view, camera: { ...camera } });
  places[placeKey()] = place;
}

/** Storage is refused in some frames and under some privacy settings. The page then starts afresh. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function storePlaces() {
  notePlace();
  const { filter, column, direction } = table;
  const kept = { places, filter, column: COLUMNS.indexOf(column), direction, search: byId("search").value };
  withStorage((storage) =>
    storage.setItem(PAGE, JSON.stringify({ ...kept, theme: document.documentElement.dataset.theme })),
  );
}

function loadPlaces() {
  const kept = history.state?.page === PAGE && withStorage((storage) => JSON.parse(storage.getItem(PAGE)));
  if (!kept) return;
  places = kept.places;
  Object.assign(table, { filter: kept.filter, column: COLUMNS[kept.column], direction: kept.direction });
  byId("search").value = kept.search;
  if (kept.theme) document.documentElement.dataset.theme = kept.theme;
}
