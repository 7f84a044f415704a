// The arrow keys. Down and Up follow the edges. Right and Left go through every card of the level, row by row.

function alongEdge(from, [start, end]) {
  const here = drawn.spots.get(from);
  const edges = drawn.edges.filter((edge) => edge[start] === from && edge.kind !== "again");
  const distance = (edge) => {
    const spot = drawn.spots.get(edge[end]);
    return (edge.kind === "aside") * 1e9 + Math.abs(spot.rank - here.rank) * 1e5 + Math.abs(spot.x - here.x);
  };
  return largest(edges, (edge) => -distance(edge))?.[end];
}

function neighbour(from, key) {
  const order = [...drawn.spots].sort(([, a], [, b]) => a.order - b.order).map(([item]) => item);
  const step = key === "ArrowDown" || key === "ArrowRight" ? 1 : -1;
  const place = order.indexOf(from);
  if (key === "ArrowRight" || key === "ArrowLeft") return order.at((place + step) % order.length);
  if (drawn.level.parts) return alongEdge(from, step > 0 ? ["from", "to"] : ["to", "from"]);
  const across = [...drawn.spots.values()].filter((spot) => spot.y === TILE_HEIGHT / 2).length;
  return order[place + step * across];
}

world.addEventListener("keydown", (event) => {
  const from = [...drawn.buttons].find(([, button]) => button === event.target)?.[0];
  if (!from || !event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
  event.preventDefault();
  const next = neighbour(from, event.key);
  if (next instanceof Card) select(next);
  drawn.buttons.get(next)?.focus({ preventScroll: true });
  if (next) bringIntoView(drawn.buttons.get(next));
});
