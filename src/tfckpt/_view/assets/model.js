// The checkpoint as Python described it (tensors.py, ops.py, diagram.py), unpacked into linked objects.

const DATA = JSON.parse(byId("data").textContent);
const ROLES = { weight: "Weights", optimizer: "Optimizer", average: "Averages", other: "Other" };

const tensors = DATA.tensors.map((row) => {
  const [
    key,
    dtype,
    shape,
    bytes,
    role,
    variable,
    owner,
    damage,
    min,
    max,
    mean,
    std,
    zeros,
    nan,
    inf,
    counts,
    picture,
  ] = row;
  const name = visible(key.replace(/\/\.ATTRIBUTES\/VARIABLE_VALUE$/, ""));
  const size = shape.reduce((product, length) => product * length, 1);
  const flag = damage
    ? "damaged"
    : nan && inf
      ? "NaN, Inf"
      : nan
        ? "NaN"
        : inf
          ? "Inf"
          : size && zeros === size
            ? "all zero"
            : "";
  const facts = { min, max, mean, std, zeros, nan, inf, counts, picture };
  return {
    key,
    name,
    dtype,
    shape,
    size,
    bytes,
    role,
    variable: visible(variable || ""),
    owner,
    damage,
    flag,
    ...facts,
  };
});
for (const tensor of tensors) {
  tensor.owner = tensors[tensor.owner];
  if (tensor.owner) (tensor.owner.slots ??= []).push(tensor);
}

const ops = DATA.ops.map(([name, op, inputs, shape, attributes, hidden, keys, mark]) => {
  const stored = keys.map((number) => tensors[number]);
  return { name: visible(name), raw: name, op: visible(op), inputs, shape, attributes, hidden, stored, mark };
});
for (const op of ops) op.inputs = op.inputs.map((number) => ops[number]);
const endpoints = DATA.endpoints.map(([number, mark, handle, dtype, shape]) => ({
  op: ops[number],
  mark,
  handle,
  dtype,
  shape,
}));

const isSevere = (tensor) => tensor.flag && tensor.flag !== "all zero";
const badge = (tensor) =>
  tensor?.flag && el("span", { class: `badge ${isSevere(tensor) ? "bad" : "warn"}` }, tensor.flag);

const FAMILIES = [
  [/^Depthwise/, "depthwise"],
  [/^Conv|Conv[23]D/, "convolution"],
  [/MatMul|Einsum|LSTM|GRU|RNN/, "dense"],
  [/Gather|Embedding/, "embedding"],
  [/Norm|LRN/, "normalization"],
];
const SHORT_OPS = {
  DepthwiseConv2dNative: "Depthwise",
  Conv2DBackpropInput: "Conv2D transposed",
  ResourceGather: "Gather",
};
const opText = (op) => (Object.hasOwn(SHORT_OPS, op) ? SHORT_OPS[op] : op.replace(/V\d$/, "").replace(/^Fused/, ""));
const isMatrix = (tensor) => tensor.shape.length > 1 && !/bias$/.test(tensor.variable || tensor.name);

class Card {
  constructor(entry, number) {
    Object.assign(this, { number, scope: "", children: [], ports: [], edges: [], ...entry });
    this.label = visible(entry.label ?? "");
    this.op = ops[entry.op];
    this.own = (entry.tensors ?? []).map((index) => tensors[index]);
  }

  get name() {
    return this.scope || this.op?.raw || (this.children.length ? "" : this.own[0]?.key) || "";
  }

  get leaves() {
    return (this.knownLeaves ??= this.children.length ? this.children.flatMap((child) => child.leaves) : [this]);
  }

  get variables() {
    return (this.knownVariables ??= [...new Set(this.leaves.flatMap((leaf) => leaf.own))]);
  }

  get path() {
    return this.parent ? [...this.parent.path, this] : [this];
  }

  /** What the card says of itself: its colour, a few words, and its marks. */
  get summary() {
    return (this.knownSummary ??= summarise(this));
  }
}

function summarise(card) {
  const { leaves, variables } = card;
  const marks = [...new Set(leaves.map((leaf) => leaf.op?.mark).filter(Boolean))];
  const main = largest(variables, (tensor) => tensor.size);
  const reader = main && leaves.find((leaf) => leaf.own.includes(main)).op;
  const all = variables.flatMap((tensor) => [tensor, ...(tensor.slots ?? [])]);
  const hidden = leaves[0].op?.hidden;
  let family = main ? familyOf(main, reader, leaves) : "other";
  let words = wordsFor(card, main, reader, family);
  if (card.op?.mark && !main) {
    [family] = marks;
    words = [family, shapeText(card.op.shape)].filter(Boolean).join(" · ");
  }
  const flagged = all.find(isSevere) ?? (main?.flag && main.size > 1 ? main : null); // a bias of zeros is no news
  return {
    main,
    family,
    words,
    marks,
    hidden,
    flagged,
    size: sum(variables, (t) => t.size),
    bytes: sum(variables, (t) => t.bytes),
  };
}

function familyOf(main, reader, leaves) {
  const byOp = (op) => FAMILIES.find(([pattern]) => pattern.test(op?.op ?? ""))?.[1];
  const name = main.variable || main.name;
  if (byOp(reader)) return byOp(reader);
  if (!isMatrix(main)) return /gamma|beta|moving_|norm/i.test(name) ? "normalization" : "other";
  const kinds = new Set(leaves.map((leaf) => byOp(leaf.op)));
  const byShape = /embed/i.test(name) ? "embedding" : main.shape.length > 3 ? "convolution" : "dense";
  return ["depthwise", "convolution", "dense"].find((kind) => kinds.has(kind)) ?? byShape;
}

function wordsFor(card, main, reader, family) {
  const { leaves, variables } = card;
  if (!leaves[0].op)
    return variables.length > 1 && variables.filter(isMatrix).length !== 1
      ? plural(variables.length, "tensor")
      : shapeText(main.shape);
  if (!main) return card.op ? opText(card.op.op) : plural(leaves.length, "op");
  const layers = variables.filter(isMatrix).length;
  if (layers > 1 && !card.op) return `${layers} layers`;
  const [pattern] = FAMILIES.find(([, name]) => name === family) ?? [];
  const op = leaves.find((leaf) => pattern?.test(leaf.op.op))?.op ?? (card.op ? reader : null);
  if (!op) return plural(leaves.length, "op");
  const window = /Conv/.test(op.op) ? main.shape.slice(0, -2) : isMatrix(main) ? main.shape : [];
  return `${opText(op.op)} ${window.join("×")}`.trim();
}

/** Diagram 0 is the model; diagram 1, where there is one, adds the training ops. */
const diagrams = [];
function diagramOf(variant) {
  if (!diagrams[variant]) {
    const cards = DATA.diagrams[variant].map((entry, number) => new Card(entry, number));
    for (const card of cards) {
      card.children = card.children.map((number) => Object.assign(cards[number], { parent: card }));
      card.ports = card.ports.map(([number, incoming]) => ({ card: cards[number], incoming }));
    }
    cards[0].label = ops.length ? "Network" : "Layers";
    diagrams[variant] = cards;
  }
  return diagrams[variant];
}
