// From the rows that layout.py chose to pixels. A long network is cut into columns, like text on a page.

const CARD_HEIGHT = 42,
  PORT_HEIGHT = 28,
  ROW_GAP = 28,
  ITEM_GAP = 24,
  BEND_GAP = 12;
const GUTTER = 44,
  LANE = 7,
  MARGIN = 20;
const PITCH = CARD_HEIGHT + ROW_GAP;
/** The scale that a large diagram starts at, and the least at which one is shown whole. */
const LEGIBLE = 0.85,
  BARELY_LEGIBLE = 0.7;
const TILE_WIDTH = 200,
  TILE_HEIGHT = 108,
  TILE_GAP = 14;
/** Room on the right of a loop for its ways back and their labels. */
const RETURN_ROOM = 150;

/** The positions nearest to those wanted that keep their order and their distances (isotonic regression). */
function spaced(wanted, widths) {
  const offsets = [0];
  for (let i = 1; i < widths.length; i++) {
    const gap = widths[i - 1] && widths[i] ? ITEM_GAP : BEND_GAP;
    offsets.push(offsets[i - 1] + (widths[i - 1] + widths[i]) / 2 + gap);
  }
  const pools = [];
  wanted.forEach((x, i) => {
    const weight = widths[i] ? 1 : 0.25; // bends give way to cards
    let pool = { count: 1, weight, at: x - offsets[i] };
    while (pools.length && pools.at(-1).at > pool.at) {
      const left = pools.pop(),
        both = left.weight + pool.weight;
      pool = {
        count: left.count + pool.count,
        weight: both,
        at: (left.at * left.weight + pool.at * pool.weight) / both,
      };
    }
    pools.push(pool);
  });
  return pools.flatMap((pool) => Array(pool.count).fill(pool.at)).map((at, i) => at + offsets[i]);
}

/** Across one column: each item as near as it can be to the middle of its neighbours. */
function column(rows, level) {
  const x = new Map();
  const put = (row, wanted) => spaced(wanted, row.map(level.widthOf)).forEach((at, i) => x.set(row[i], at));
  function follow(item, neighbours) {
    const placed = (neighbours.get(item) ?? []).filter((other) => x.has(other));
    const cards = placed.filter(level.widthOf);
    const near = (cards.length ? cards : placed).map((other) => x.get(other)).sort((a, b) => a - b);
    return near.length ? (near[near.length >> 1] + near[(near.length - 1) >> 1]) / 2 : x.get(item);
  }
  for (const row of rows)
    put(
      row,
      row.map(() => 0),
    );
  for (const [order, neighbours] of [
    [rows, level.above],
    [rows.toReversed(), level.below],
    [rows, level.above],
  ]) {
    for (const row of order)
      put(
        row,
        row.map((item) => follow(item, neighbours)),
      );
  }
  const items = rows.flat();
  const edge = (item, side) => x.get(item) + (side * level.widthOf(item)) / 2;
  const left = edge(
    largest(items, (item) => -edge(item, -1)),
    -1,
  );
  return {
    rows,
    x,
    left,
    width:
      edge(
        largest(items, (item) => edge(item, 1)),
        1,
      ) - left,
  };
}

function mirror({ x, left, width }) {
  for (const [item, at] of x) x.set(item, 2 * left + width - at);
}

/** Mirror a last column whose branches would push its trunk away from the columns before it. */
function leanLeft(made) {
  if (made.x.get(made.rows[0][0]) - made.left > made.width / 2) mirror(made);
}

/** One connected part, in columns of at most `depth` rows, cut where few edges cross. */
function block(rows, depth, level) {
  const leaving = (row) => sum(row, (item) => level.below.get(item)?.length ?? 0);
  const even = Math.ceil(rows.length / Math.ceil(rows.length / depth));
  const result = { columns: [], width: 0, height: 0, crossings: 0 };
  let lanes = 0;
  for (let start = 0; start < rows.length;) {
    let end = Math.min(start + even, rows.length);
    const choices = [end, end + 1, end - 1].filter((cut) => cut > start + 1 && cut < rows.length);
    if (end < rows.length && choices.length) end = largest(choices, (cut) => -leaving(rows[cut - 1]));
    const made = column(rows.slice(start, end), level);
    const crossing = end < rows.length ? leaving(rows[end - 1]) : 0;
    if (start && !crossing && leaving(rows[start - 1]) === 1) leanLeft(made);
    result.columns.push({ ...made, offset: result.width });
    result.width += made.width + (crossing && GUTTER + (crossing - 1) * LANE);
    result.height = Math.max(result.height, (end - start) * PITCH - ROW_GAP);
    result.crossings += Math.max(crossing - 1, 0);
    lanes = Math.max(lanes, crossing);
    start = end;
  }
  result.top = lanes && 18 + (lanes - 1) * LANE;
  result.height += lanes && 2 * result.top + 10;
  return result;
}

/** Blocks on shelves, left to right. Small ones fill the space beside a tall one. */
function shelve(blocks, limit) {
  const places = [];
  let x = 0,
    y = 0,
    left = 0,
    bottom = 0,
    shelf = 0,
    width = 0;
  for (const made of blocks) {
    const gap = made.height > CARD_HEIGHT ? GUTTER : 14;
    if (x && x + made.width > limit) {
      const beside = left && left + made.width <= limit && shelf && shelf + made.height <= bottom;
      [x, y] = beside ? [left, shelf] : [(left = 0), bottom];
    }
    places.push({ made, x, y });
    width = Math.max(width, x + made.width);
    bottom = Math.max(bottom, y + made.height + gap);
    if (made.height > CARD_HEIGHT) [left, shelf] = [x + made.width + gap, 0];
    else shelf = y + made.height + gap;
    x += made.width + gap;
  }
  return { places, width, height: Math.max(...places.map(({ made, y }) => y + made.height)) };
}

const fitScale = (size, view) => Math.min((view.width - 2 * MARGIN) / size.width, (view.height - MARGIN) / size.height);

/** The arrangement that shows the most, for the fewest cuts. */
function bestArrangement(parts, level, view) {
  const longest = parts[0].length;
  const counts = level.uncut ? [1] : [1, 2, 3, 4, 5, 6, 8, 12, 16];
  const depths = new Set(counts.map((count) => Math.ceil(longest / count)));
  let best;
  for (const depth of [...depths].filter((rows) => rows === longest || rows > 3)) {
    const blocks = parts.map((rows) =>
      rows === level.u ? uBlock(rows, level.skips, level) : block(rows, depth, level),
    );
    const cost = 0.95 ** (blocks[0].columns.length - 1) * 0.96 ** sum(blocks, (made) => made.crossings);
    for (const scale of [1, 0.9, LEGIBLE, 0.6, 0.4]) {
      const shelved = shelve(blocks, Math.max((view.width - 2 * MARGIN) / scale, blocks[0].width));
      const fit = fitScale(shelved, view);
      // What cannot be read whole should at least need scrolling in one direction only.
      const across = (view.width - 2 * MARGIN) / shelved.width;
      const score =
        fit >= BARELY_LEGIBLE ? 1 + Math.min(fit, 1) * cost : Math.min(across / LEGIBLE, 1) * (0.5 + (fit * cost) / 2);
      if (!best || score > best.score) best = { ...shelved, score };
    }
  }
  return best;
}

/** The groups of training ops go in a row above the model. */
function withHeading(heading, parts, level, view) {
  if (!heading.length || !parts.length) return bestArrangement([...heading, ...parts], level, view);
  const above = shelve(
    heading.map((rows) => block(rows, rows.length, level)),
    view.width / LEGIBLE - 2 * MARGIN,
  );
  const drop = above.height + ROW_GAP;
  const below = bestArrangement(parts, level, { ...view, height: view.height - drop });
  const width = Math.max(above.width, below.width);
  const moved = (shelved, dy) =>
    shelved.places.map(({ made, x, y }) => ({ made, x: x + (width - shelved.width) / 2, y: y + dy }));
  return { places: [...moved(above, 0), ...moved(below, drop)], width, height: drop + below.height };
}

/** The centre of every item of a card's level, and the size of the whole. */
function arrange(card, cardWidth, view) {
  const count = card.children.length + card.ports.length;
  const { parts } = card;
  const rank = new Map(parts.flatMap((rows) => rows.flatMap((row, depth) => row.map((item) => [item, depth]))));
  const level = { above: new Map(), below: new Map(), widthOf: (item) => (item < count ? cardWidth : 0) };
  const skips = card.edges.filter(({ kind }) => kind === "skip");
  const returns = card.edges.some(({ kind }) => kind === "again");
  // A U and a loop's body lose their shape if they are cut into columns.
  Object.assign(level, { skips, u: skips.length && parts[0], uncut: returns || skips.length > 0 });
  const link = (map, from, to) => map.set(from, [...(map.get(from) ?? []), to]);
  for (const { path, kind } of card.edges) {
    const down = rank.get(path[0]) < rank.get(path[1]) ? path : path.toReversed();
    for (let i = 1; (kind === "data" || kind === "order") && i < down.length; i++) {
      link(level.above, down[i], down[i - 1]);
      link(level.below, down[i - 1], down[i]);
    }
  }
  const isTraining = ([[item]]) => !card.parent && card.children[item]?.summary.hidden;
  const { places, width, height } = withHeading(
    parts.filter(isTraining),
    parts.filter((rows) => !isTraining(rows)),
    level,
    view,
  );
  const spots = new Map();
  for (const { made, x, y } of places) {
    for (const strip of made.columns) {
      const frame = { right: x + strip.offset + strip.width, lanes: [], rising: strip.rising };
      strip.rows.forEach((row, depth) =>
        row.forEach((item) =>
          spots.set(item, {
            x: x + strip.offset + strip.x.get(item) - strip.left,
            y: y + (returns ? 24 : 0) + made.top + (strip.lines?.[depth] ?? depth) * PITCH + CARD_HEIGHT / 2,
            half: (item >= card.children.length && item < count ? PORT_HEIGHT : CARD_HEIGHT) / 2,
            rank: rank.get(item),
            order: spots.size,
            frame,
          }),
        ),
      );
    }
  }
  // The edges that leave a column take their lanes from the right, so that they nest without crossing.
  for (const [item, others] of level.below) {
    const from = spots.get(item);
    for (const to of others.map((other) => spots.get(other)))
      if (to.frame !== from.frame) from.frame.lanes.push([from, to]);
  }
  for (const { frame } of spots.values()) frame.lanes.sort((a, b) => b[0].x - a[0].x || b[1].x - a[1].x);
  return { spots, width: width + (returns ? RETURN_ROOM : 0), height: height + (returns ? 48 : 0), cardWidth };
}

/** Without a graph there are no edges: the layers fill the window as tiles. */
function tile(card, view) {
  const width = view.width - 2 * MARGIN,
    across = Math.max(1, Math.floor((width + TILE_GAP) / (TILE_WIDTH + TILE_GAP)));
  const cardWidth = Math.floor((width + TILE_GAP) / across - TILE_GAP);
  const spots = new Map(
    card.children.map((_, item) => [
      item,
      {
        x: (item % across) * (cardWidth + TILE_GAP) + cardWidth / 2,
        y: Math.floor(item / across) * (TILE_HEIGHT + TILE_GAP) + TILE_HEIGHT / 2,
        half: TILE_HEIGHT / 2,
        order: item,
      },
    ]),
  );
  return { spots, width, height: Math.ceil(card.children.length / across) * (TILE_HEIGHT + TILE_GAP), cardWidth };
}
