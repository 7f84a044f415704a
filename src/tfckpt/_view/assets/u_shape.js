// A U-Net as a U: down the left column and up the right one, with each skip connection straight across.

const U_GAP = 170;

/** The line of each row, counted up from the turn, such that both ends of each skip share a line. */
function linesOfU(count, spans) {
  const turn = (spans[0][0] + spans[0][1]) >> 1;
  const lines = [];
  let [left, right, line] = [turn + 1, turn, -1];
  for (const [source, target] of spans) {
    line += Math.max(left - source, target - right);
    for (let row = source; row < left; row++) lines[row] = line - (row - source);
    for (let row = target; row > right; row--) lines[row] = line - (target - row);
    [left, right] = [source, target];
  }
  for (let row = 0; row < left; row++) lines[row] = line + left - row;
  for (let row = right + 1; row < count; row++) lines[row] = line + row - right;
  return { turn, lines };
}

/** A block as geometry.js makes them. `skips` are the edges to draw across. */
function uBlock(rows, skips, level) {
  const rankOf = (item) => rows.findIndex((row) => row.includes(item));
  const spans = skips.map(({ path }) => path.map(rankOf)).sort((a, b) => b[0] - a[0]);
  const { turn, lines } = linesOfU(rows.length, spans);
  const top = Math.max(...lines);
  const side = (start, end) => ({
    ...column(rows.slice(start, end), level),
    lines: lines.slice(start, end).map((line) => top - line),
  });
  const [down, up] = [side(0, turn + 1), side(turn + 1)];
  // Whatever hangs from the two paths goes on the outside, out of the skips' way.
  const leaning = ({ x, left, width }, end) => sum(skips, ({ path }) => x.get(path[end]) - left - width / 2);
  if (leaning(down, 0) < 0) mirror(down);
  if (leaning(up, 1) > 0) mirror(up);
  return {
    columns: [
      { ...down, offset: 0 },
      { ...up, offset: down.width + U_GAP, rising: true },
    ],
    width: down.width + U_GAP + up.width,
    height: (top + 1) * PITCH + 6,
    top: 0,
    crossings: 0,
  };
}
