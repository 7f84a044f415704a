// Drawing the edges of a level, each with the shape of what it carries.

const LABEL_HEIGHT = 11;

function edgeText({ values }) {
  const texts = [...new Set(values.map((value) => value.text))];
  if (!texts[0] || texts[0] === "scalar") return "";
  if (values.length === 1) return texts[0];
  return texts.length === 1 ? `${texts[0]} (${values.length})` : `${texts[0]} +${values.length - 1}`;
}

function rounded(points) {
  const toward = ([x, y], [a, b]) => `${x + clamp((a - x) / 2, -9, 9)},${y + clamp((b - y) / 2, -9, 9)}`;
  const corners = points.slice(1, -1).map((at, i) => `L${toward(at, points[i])}Q${at} ${toward(at, points[i + 2])}`);
  return `${corners.join("")}L${points.at(-1)}`;
}

/** Data flows down a column, but up the right side of a U. */
const heading = (spot) => (spot.frame.rising ? -1 : 1);
const exitOf = (spot) => spot.y + heading(spot) * spot.half;
const entryOf = (spot) => spot.y - heading(spot) * spot.half;

/** From the end of one column to the start of the next, through the gutter or round the bottom of a U. */
function betweenColumns(from, to) {
  const { lanes, right } = from.frame;
  const lane = lanes.findIndex(([a, b]) => a === from && b === to) * LANE;
  const low = Math.max(from.y, to.frame.rising ? to.y : 0) + CARD_HEIGHT / 2 + 24 + lane;
  const high = to.y - CARD_HEIGHT / 2 - 18 - (lanes.length - 1) * LANE + lane;
  const gutter = right + GUTTER / 2 + lane;
  const middle = to.frame.rising
    ? [[to.x, low]]
    : [
        [gutter, low],
        [gutter, high],
        [to.x, high],
      ];
  return rounded([[from.x, exitOf(from)], [from.x, low], ...middle, [to.x, entryOf(to)]]);
}

function lineThrough(stops, direct) {
  let line = `M${stops[0].x},${exitOf(stops[0])}`;
  stops.slice(1).forEach((to, i) => {
    const from = stops[i];
    const [start, end] = [exitOf(from), entryOf(to) - 4 * heading(to)];
    const pull = direct ? 50 : Math.abs(end - start) / 2;
    const curve = `C${from.x},${start + pull * heading(from)} ${to.x},${end - pull * heading(to)} ${to.x},${end}`;
    line += direct || from.frame === to.frame ? `${curve}V${entryOf(to)}` : betweenColumns(from, to);
    if (i < stops.length - 2) line += `V${exitOf(to)}`;
  });
  return line;
}

const arrowHead = (x, y, dx, dy) => `M${x},${y}l${-6 * dx - 3.5 * dy},${-6 * dy - 3.5 * dx}l${7 * dy},${7 * dx}z`;

/** The edge's line and its arrowhead. `lane` keeps a loop's ways back apart. */
function edgeShape({ kind }, stops, width, lane) {
  const [first, last] = [stops[0], stops.at(-1)];
  const [from, to] = [first.x + width / 2, last.x + width / 2];
  if (kind === "skip") return [`M${from},${first.y}H${to - width}`, arrowHead(to - width, last.y, 1, 0)];
  if (kind === "again") {
    // It keeps to the gaps between the rows, and comes in from above.
    const side = Math.max(first.frame.right, last.frame.right) + 14 + lane * LANE;
    const [start, end] = [first.x + width / 2 - 14 - lane * LANE, last.x + width / 2 - 30];
    const [low, high] = [exitOf(first) + 8 + (lane % 3) * 4, entryOf(last) - 12 - (lane % 3) * 4];
    const corners = [
      [start, exitOf(first)],
      [start, low],
      [side, low],
      [side, high],
      [end, high],
      [end, entryOf(last)],
    ];
    return [`M${corners[0]}${rounded(corners)}`, arrowHead(end, entryOf(last), 0, 1)];
  }
  if (kind === "aside" ? first.y > last.y : first.rank > last.rank)
    return [lineThrough(stops.toReversed(), kind === "aside"), arrowHead(last.x, exitOf(last), 0, -heading(last))];
  return [lineThrough(stops, kind === "aside"), arrowHead(last.x, entryOf(last), 0, heading(last))];
}

/** Places for a label, the best first. An end will do only if every edge there says the same. */
function* labelPlaces(edge, width, all) {
  const { stops, text, kind, line } = edge;
  const [first, last] = [stops[0], stops.at(-1)];
  const agrees = (end) =>
    all.every((other) => other[end] !== edge[end] || other.kind !== "data" || other.text === text);
  const beside = (x, y, leftFirst) => [x + 7, x - 7 - width][leftFirst ? "toReversed" : "slice"]().map((at) => [at, y]);
  if (kind === "skip") yield [(first.x + last.x - width) / 2, first.y - 8];
  if (kind === "data" && agrees("from"))
    yield* beside(
      first.x,
      exitOf(first) + 11 * heading(first),
      stops[1].x > first.x + 8 && stops[1].frame === first.frame,
    );
  if (kind === "data" && agrees("to"))
    yield* beside(last.x, entryOf(last) - 9 * heading(last), stops.at(-2).x > last.x);
  if (kind === "again") for (const y of [first.y, last.y, first.y - PITCH]) yield [first.frame.right + 40, y];
  const length = line.getTotalLength();
  for (const share of [0.5, 0.35, 0.65, 0.2, 0.8]) {
    const { x, y } = line.getPointAtLength(length * share);
    yield [x - width / 2, y];
  }
}

/** A label with no free place shows only while a card at one of its ends is selected. */
function placeLabels(edges, taken) {
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const labelled = edges.filter((edge) => edge.text && edge.kind !== "aside");
  for (const edge of labelled) {
    const width = textWidth(edge.text, ABOUT_FONT);
    const boxAt = ([x, y]) => ({ left: x, right: x + width, top: y - LABEL_HEIGHT / 2, bottom: y + LABEL_HEIGHT / 2 });
    // Edges that leave a card with the same tensor part only below its label.
    const twin = labelled.find((other) => other.atSource && other.from === edge.from && edge.kind === "data");
    let box, isFree;
    for (const place of twin ? [] : labelPlaces(edge, width, edges)) {
      isFree = !taken.some((other) => overlap(boxAt(place), other));
      if (isFree || !box) box = boxAt(place);
      if (isFree) break;
    }
    if (twin?.text === edge.text) edge.label = twin.label;
    if (!box) continue;
    if (isFree) taken.push(box);
    const sisters = edges.filter((other) => other.from === edge.from && other.kind === "data");
    const nearSource = Math.abs(box.top + LABEL_HEIGHT / 2 - exitOf(edge.stops[0])) < 12;
    edge.atSource = isFree && nearSource && edge.kind === "data" && sisters.every(({ text }) => text === edge.text);
    edge.label = svg("text", { class: isFree ? "shape" : "shape spare", x: box.left, y: box.bottom - 2 }, edge.text);
  }
}

function drawEdges(level, spots, width) {
  let lanes = 0;
  const edges = level.edges.map((edge) => {
    const stops = edge.path.map((item) => spots.get(item));
    const [course, head] = edgeShape(edge, stops, width, edge.kind === "again" ? lanes++ : 0);
    const line = svg("path", { class: "line", d: course });
    const carried = edge.values.slice(0, 8).map((value) => `${visible(value.handle)}  ${value.text}`);
    const title = svg("title", {}, carried.join("\n") || "Runs first, and passes nothing");
    const element = svg("g", { class: `edge ${edge.kind}` }, title, line, svg("path", { class: "head", d: head }));
    const text = edge.kind === "again" ? `next step ${edgeText(edge)}`.trim() : edgeText(edge);
    return { ...edge, stops, line, element, text };
  });
  const sheet = svg(
    "svg",
    { width: 1, height: 1, "aria-hidden": true },
    edges.map((edge) => edge.element),
  );
  world.append(sheet);
  const cards = level.items.map((_, item) => spots.get(item));
  const boxOf = ({ x, y, half }) => ({ left: x - width / 2, right: x + width / 2, top: y - half, bottom: y + half });
  placeLabels(edges, cards.map(boxOf));
  sheet.append(...new Set(edges.map((edge) => edge.label).filter(Boolean)));
  return edges;
}
