// Drawing one level of the network, and moving about it with the keyboard.

const ruler = document.createElement("canvas").getContext("2d");
const FAMILY = getComputedStyle(document.body).fontFamily;
/** As diagram.css draws them. Text is measured, since its width depends on the fonts that the reader has. */
const LABEL_FONT = "600 13px",
  PORT_FONT = "400 13px",
  ABOUT_FONT = "400 11px";
const PADDING = 22,
  LABEL_PADDING = 36;
let drawn = { buttons: new Map(), edges: [], spots: new Map() };

function textWidth(text, font = LABEL_FONT) {
  ruler.font = `${font} ${FAMILY}`;
  return ruler.measureText(text).width;
}

/** Names differ at their ends, so it is the middle that goes; of a deep path, the start. */
function fitted(text, width, font) {
  const head = text.split("/").length > 2 ? 0 : 0.35;
  let shown = text;
  for (let kept = Math.min(text.length, 60); textWidth(shown, font) > width && kept > 4; kept--) {
    shown = `${text.slice(0, kept * head)}…${text.slice(-Math.ceil(kept * (1 - head)))}`;
  }
  return shown;
}

/** A tile's scope and its own name. A list item's bare number is no name, so it keeps its list's. */
function tileNames({ scope, label, own: [tensor] }) {
  const full = [visible(scope), tensor?.variable, tensor?.name].find((name) => name?.endsWith(label)) ?? label;
  const parts = full.split("/"),
    kept = Math.min(label.split("/").length, 2) + (/^\d+(\/|$)/.test(label) ? 1 : 0);
  return [parts.slice(0, -kept).join("/"), parts.slice(-kept).join("/")];
}

function cardButton(card, width) {
  const { main, family, words, marks, hidden, flagged, size } = card.summary;
  const properties = {
    class: `card ${family}${hidden ? " training" : ""}`,
    title: visible(card.name) || card.label,
    tabindex: -1,
    onclick: (event) => (event.detail || state.selected !== card ? select(card) : openCard(card)),
    ondblclick: () => openCard(card),
  };
  const { edges, children } = card.parent;
  const undrawn = edges.filter(
    ([[from, to], , kind]) => kind === ASIDE && children[from] === card && children[to] && !children[to].summary.hidden,
  ).length;
  const about = el(
    "span",
    { class: "about" },
    el("span", { class: "clip" }, undrawn > 1 && !hidden ? `${words} · feeds ${undrawn} others` : words),
    marks.slice(0, card.op && !main ? 0 : 1).map((mark) => el("span", { class: `badge ${mark}` }, mark)),
    badge(flagged) || (size && el("span", { title: plural(size, "parameter") }, countText(size))),
  );
  if (card.parent.parts)
    return el("button", properties, el("span", { class: "label" }, fitted(card.label, width - LABEL_PADDING)), about);
  const [outer, label] = tileNames(card);
  return el(
    "button",
    { ...properties, class: `${properties.class} tile` },
    el("span", { class: "label" }, fitted(label, width - LABEL_PADDING)),
    el("span", { class: "about" }, fitted(outer, width - PADDING, ABOUT_FONT)),
    sketch(main),
    about,
  );
}

const portText = ({ card, incoming }) => `${incoming ? "from" : "to"} ${card.label}`;

function portButton(port, width) {
  const text = portText(port);
  const properties = { class: "card port other", title: text, tabindex: -1, onclick: () => reveal(port.card) };
  return el("button", properties, el("span", { class: "label" }, fitted(text, width - PADDING, PORT_FONT)));
}

function drawEdges(level, spots) {
  const labels = new Map();
  const edges = level.edges
    .filter(([path]) => path.every((item) => spots.has(item)))
    .map(([path, shape, kind]) => {
      const stops = path.map((item) => spots.get(item));
      const backwards = kind === ASIDE ? stops[0].y > stops[1].y : stops[0].rank > stops[1].rank;
      const [first, last] = [stops[0], stops.at(-1)];
      const [side, tip] = backwards ? [1, last.y + last.half] : [-1, last.y - last.half];
      if (shape?.length && !backwards && kind !== ASIDE && !labels.has(first)) {
        const left = stops[1].frame === first.frame && stops[1].x > first.x + 8; // out of the line's way
        const place = {
          x: first.x + (left ? -7 : 7),
          y: first.y + first.half + 15,
          "text-anchor": left ? "end" : "start",
        };
        labels.set(first, svg("text", { class: "shape", ...place }, shapeText(shape)));
      }
      const element = svg(
        "g",
        { class: `edge ${["data", "control", "aside"][kind]}` },
        svg("path", { class: "line", d: route(backwards ? stops.toReversed() : stops, kind === ASIDE) }),
        svg("path", { class: "head", d: `M${last.x},${tip}l-3.5,${side * 6}h7z` }),
      );
      return { element, ends: [level.children[path[0]], level.children[path.at(-1)]] };
    });
  world.append(
    svg(
      "svg",
      { width: 1, height: 1, "aria-hidden": true },
      edges.map((edge) => edge.element),
      [...labels.values()],
    ),
  );
  return edges;
}

/** A rare long name is shortened, so that it does not widen every card. */
function widthFor(level) {
  const widths = [
    ...level.children.map((card) => textWidth(card.label) + LABEL_PADDING + 1),
    ...level.ports.map((port) => textWidth(portText(port), PORT_FONT) + PADDING + 1),
  ];
  const usual = widths.sort((a, b) => a - b)[Math.floor(widths.length * 0.9)];
  return Math.ceil(clamp(usual, 180, 240) / 2) * 2;
}

function drawLevel(level) {
  world.replaceChildren();
  drawn = { level, buttons: new Map(), edges: [], spots: new Map() };
  byId("crumbs").replaceChildren(
    ...level.path.flatMap((card) => [
      ...(card.parent ? [el("span", {}, "/")] : []),
      el(
        "button",
        { class: "clip", "aria-current": card === level ? "location" : undefined, onclick: () => openCard(card) },
        card.label,
      ),
    ]),
  );
  if (!level.children.length) return world.append(el("p", { class: "empty" }, "There is nothing to draw."));
  const {
    spots,
    cardWidth: width,
    ...content
  } = level.parts ? arrange(level, widthFor(level), viewSize()) : tile(level, viewSize());
  drawn.edges = drawEdges(level, spots);
  [...level.children, ...level.ports].forEach((item, number) => {
    const spot = spots.get(number);
    if (!spot) return;
    const button = item instanceof Card ? cardButton(item, width) : portButton(item, width);
    const style = `left:${Math.round(spot.x - width / 2)}px;top:${spot.y - spot.half}px;width:${width}px;height:${spot.half * 2}px`;
    const opener = {
      class: "open",
      tabindex: -1,
      title: "Open",
      "aria-label": `Open ${item.label}`,
      onclick: () => openCard(item),
    };
    world.append(el("div", { class: "slot", style }, button, item.children?.length && el("button", opener)));
    drawn.buttons.set(item, button);
    drawn.spots.set(item, spot);
  });
  camera.content = content;
  if (level.parts) frame(spots.get(level.parts[0][0][level.parts[0][0].length >> 1]) ?? spots.get(0));
  else moveCamera(MARGIN, 4, 1);
}

function markSelected(card) {
  const stop = drawn.buttons.get(card) ?? drawn.buttons.values().next().value;
  for (const [item, button] of drawn.buttons) {
    button.classList.toggle("selected", item === card);
    button.tabIndex = button === stop ? 0 : -1;
  }
  for (const { element, ends } of drawn.edges) element.classList.toggle("near", Boolean(card) && ends.includes(card));
}

/** The nearest item that way; past the end of a column, the one that the network goes on to. */
function neighbour(from, dx, dy) {
  const here = drawn.spots.get(from);
  const along = (spot) => (spot.x - here.x) * dx + (spot.y - here.y) * dy;
  const aside = (spot) => Math.abs((spot.x - here.x) * dy + (spot.y - here.y) * dx);
  const ahead = [...drawn.spots].filter(([, spot]) => along(spot) > 1);
  const nearest = largest(ahead, ([, spot]) => -along(spot) - 3 * aside(spot));
  const [start, end] = dy > 0 ? [0, 1] : [1, 0];
  const onward =
    dy &&
    drawn.edges.find(
      ({ ends }) =>
        ends[start] === from &&
        ends[end] &&
        drawn.spots.get(ends[end]).frame !== here.frame &&
        drawn.spots.get(ends[end]).rank === here.rank + dy,
    );
  return onward ? onward.ends[end] : nearest?.[0];
}

const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
world.addEventListener("keydown", (event) => {
  const from = [...drawn.buttons].find(([, button]) => button === event.target)?.[0];
  if (!from || !STEPS[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const next = neighbour(from, ...STEPS[event.key]);
  if (next instanceof Card) select(next);
  drawn.buttons.get(next)?.focus({ preventScroll: true });
});
world.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && bringIntoView(target));
canvas.addEventListener(
  "click",
  (event) => event.target.closest("button") || canvas.classList.contains("dragging") || select(null),
);
