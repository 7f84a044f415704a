// Drawing one level of the network.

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

/** The badges on a card's upper edge. */
function cardTabs({ summary: { mark, shared } }) {
  const why = "Other cards apply these weights too. They are counted once.";
  return el("span", { class: "tabbed" }, mark && badgeOf(mark, mark), shared && badgeOf("shared", "shared", why));
}

/** What follows a card's words: what is wrong with its tensors, or else its count of parameters. */
function cardNotes(card) {
  const { finding, size, main } = card.summary;
  const isOneValue = !card.parent.parts && size === 1 && main.size === 1;
  return [
    finding && badgeOf(...finding),
    size &&
      !finding &&
      !isOneValue &&
      el("span", { class: "count", title: plural(size, "parameter") }, countText(size)),
  ].filter(Boolean);
}

function cardWords(card) {
  const { words, hidden } = card.summary;
  const undrawn = card.parent.edges.filter(
    ({ from, to, kind }) => kind === "aside" && from === card && to instanceof Card && !to.summary.hidden,
  ).length;
  return undrawn > 1 && !hidden ? `${words} · feeds ${undrawn} others` : words;
}

const repeatsText = (card) => (card.repeats ? `×${whole(card.repeats)}` : "");

function cardButton(card, width) {
  const { main, family, hidden, words } = card.summary;
  const properties = {
    class: ["card", family, hidden && "training", card.repeats && "repeated"].filter(Boolean).join(" "),
    title: `${visible(card.name) || card.label}\n${words}`,
    tabindex: -1,
    onclick: (event) => (event.detail || state.selected !== card ? select(card) : openCard(card)),
    ondblclick: () => openCard(card),
  };
  const about = el("span", { class: "about" }, el("span", { class: "clip words" }, cardWords(card)), cardNotes(card));
  if (card.parent.parts) {
    const label = fitted(card.label, width - LABEL_PADDING - textWidth(repeatsText(card)) * 1.3);
    const times = card.repeats && el("span", { class: "times" }, repeatsText(card));
    const title = el("span", { class: "title" }, el("span", { class: "label" }, label), times);
    return el("button", properties, title, about, cardTabs(card));
  }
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

const portText = ({ cards, incoming }) =>
  `${incoming ? "from" : "to"} ${cards.length > 1 ? `${whole(cards.length)} others` : cards[0].label}`;

function portButton(port, width) {
  const text = portText(port);
  const list = () => showInPanel(listed(port.incoming ? "From" : "To", port.cards, cardItem, 50));
  const onclick = () => (port.cards.length > 1 ? list() : reveal(port.cards[0]));
  const properties = { class: "card port other", title: text, tabindex: -1, onclick };
  return el("button", properties, el("span", { class: "label" }, fitted(text, width - PADDING, PORT_FONT)));
}

/** A rare long name is shortened, so that it does not widen every card. A layer's words are not. */
function widthFor(level) {
  const names = [
    ...level.children.map((card) => textWidth(card.label + repeatsText(card)) + LABEL_PADDING + 1),
    ...level.ports.map((port) => textWidth(portText(port), PORT_FONT) + PADDING + 1),
  ];
  const notesWidth = (card) =>
    sum(cardNotes(card), (note) => textWidth(note.textContent, ABOUT_FONT) + (note.matches(".badge") ? 22 : 6));
  const layers = level.children.filter((card) => card.family || card.summary.main);
  const words = layers.map((card) => textWidth(card.summary.words, ABOUT_FONT) + notesWidth(card) + PADDING + 1);
  const usual = names.sort((a, b) => a - b)[Math.floor(names.length * 0.9)];
  return Math.ceil(clamp(Math.max(Math.min(usual, 220), ...words), 170, 260) / 2) * 2;
}

/** Where to start if the level does not fit the window: at the main input, or else in the middle of the top row. */
function startOf(level, spots) {
  const [top] = level.parts[0];
  const input = level.children.findIndex((card) => card.op && card.op === endpoints[0]?.value.op);
  return spots.get(level.parts[0].flat().includes(input) ? input : top[top.length >> 1]);
}

/** `view` is the size of window to arrange the cards for, and `seen` where the camera was. */
function drawLevel(level, view = viewSize(), seen = null) {
  world.replaceChildren();
  drawn = { level, view, buttons: new Map(), edges: [], spots: new Map() };
  byId("crumbs").replaceChildren(
    ...level.path.flatMap((card) => [
      ...(card.parent ? [el("span", {}, "/")] : []),
      el(
        "button",
        { class: "clip", "aria-current": card === level ? "location" : undefined, onclick: () => goUpTo(card) },
        card.label,
      ),
    ]),
  );
  if (!level.children.length) return world.append(el("p", { class: "empty" }, "There is nothing to draw."));
  const {
    spots,
    cardWidth: width,
    ...content
  } = level.parts ? arrange(level, widthFor(level), view) : tile(level, view);
  drawn.edges = drawEdges(level, spots, width);
  level.items.forEach((item, number) => {
    const spot = spots.get(number);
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
  if (seen) moveCamera(seen.x, seen.y, seen.scale);
  else if (level.parts) frame(startOf(level, spots));
  else moveCamera(MARGIN, 4, 1);
  camera.moved = seen?.moved ?? false;
}

function markSelected(card) {
  const stop = drawn.buttons.get(card) ?? drawn.buttons.values().next().value;
  for (const [item, button] of drawn.buttons) {
    button.classList.toggle("selected", item === card);
    button.tabIndex = button === stop ? 0 : -1;
  }
  for (const { element, label, from, to } of drawn.edges) {
    for (const part of [element, label]) part?.classList.toggle("near", from === card || to === card);
  }
}

addEventListener("keyup", ({ key, target }) => key === "Tab" && world.contains(target) && bringIntoView(target));
canvas.addEventListener(
  "click",
  (event) => event.target.closest("button") || canvas.classList.contains("dragging") || select(null),
);
