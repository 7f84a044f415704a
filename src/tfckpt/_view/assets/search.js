// Finding layers, ops and tensors by a part of their name, by a glob, or by what Copy gives.

const escaped = (text) => text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");

/** As in the shell, but `*` also runs over slashes. */
function globPattern(glob) {
  const pieces = glob.replace(/\*+/g, "*").match(/\[!?[^\]!][^\]]*\]|./gs);
  const set = (piece) =>
    `[${piece
      .slice(1, -1)
      .replace(/[\\^[]/g, "\\$&")
      .replace(/^!/, "^")}]`;
  const source = pieces.map(
    (piece) => ({ "*": ".*", "?": "." })[piece] ?? (piece.length > 1 ? set(piece) : escaped(piece)),
  );
  try {
    return new RegExp(`^${source.join("")}$`, "s");
  } catch {
    return null; // a range that runs backwards
  }
}

/** A tensor is written `name:0`, and an op that is waited for `^name`. */
const bare = (word) => word.replace(/^\^(?=.)/, "").replace(/(?<=.):\d*$/, "");

/** Null while the box is empty. Otherwise a test of a thing's names: each typed word must fit one of them. */
function searchMatcher() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean).map(bare);
  const tests = words.map((word) => {
    const pattern = /[*?[]/.test(word) && globPattern(word);
    return (name) => name.includes(word) || (pattern && pattern.test(name));
  });
  return words.length ? (names) => tests.every((fits) => names.some((name) => fits(name.toLowerCase()))) : null;
}

const tensorNames = (tensor) => [tensor.key, tensor.name, tensor.variable];
const opNames = (op) => [op.raw, op.op, ...op.outputs.map((value) => value.key).filter(Boolean)];
const opItem = (op) => item(op.name, () => revealOp(op), soft(op.hidden ? `${op.op} · ${op.hidden}` : op.op));

function showResults(matches) {
  const typed = byId("search").value.trim();
  const isExact = (names) => names.includes(typed) || names.includes(bare(typed));
  const layers = diagramOf(state.variant).filter((card) => card.parent && card.children.length);
  const modelFirst = [...ops.filter((op) => op.mark), ...ops.filter((op) => !op.mark && !op.hidden)];
  const kinds = [
    ["Layers", layers, (card) => [card.scope, card.label, card.words ?? ""], cardItem],
    ["Tensors", tensors, tensorNames, tensorItem],
    ["Ops", [...modelFirst, ...ops.filter((op) => op.hidden && !op.mark)], opNames, opItem],
  ];
  if (bare(typed) !== typed) kinds.reverse();
  const found = kinds.map(([title, things, namesOf, render]) => {
    const fitting = things.filter((thing) => matches(namesOf(thing)));
    const exact = fitting.filter((thing) => isExact(namesOf(thing)));
    return { exact: exact.length > 0, section: listed(title, [...new Set([...exact, ...fitting])], render) };
  });
  const sections = found.sort((a, b) => b.exact - a.exact).map(({ section }) => section);
  showInPanel(sections.some(Boolean) ? sections : section("", soft("Nothing has that in its name.")));
}
