// The checkpoint as Python described it (tensors.py, ops.py, diagram.py), unpacked into linked objects.

const DATA = JSON.parse(byId("data").textContent);
const ROLES = { weight: "Weights", optimizer: "Optimizer", average: "Averages", other: "Other" };

class Tensor {
  constructor(row, number) {
    const [key, dtype, storedAs, shape, bytes, role, variable, owner, damage, ...measured] = row;
    const [min, max, mean, std, zeros, nan, inf, counts, picture, values, first] = measured;
    Object.assign(this, { number, key, dtype, shape, bytes, role, owner, damage });
    Object.assign(this, { min, max, mean, std, zeros, nan, inf, counts, picture, values, first });
    this.dtypeText = storedAs ? `${dtype} from ${storedAs}` : dtype;
    this.name = visible(key.replace(/\/\.ATTRIBUTES\/VARIABLE_VALUE$/, ""));
    this.variable = visible(variable || "");
    this.size = shape.reduce((product, length) => product * length, 1);
  }

  get flag() {
    if (this.damage) return "damaged";
    if (this.nan || this.inf) return [this.nan && "NaN", this.inf && "Inf"].filter(Boolean).join(", ");
    return this.size && this.zeros === this.size ? "all zero" : "";
  }

  /** The last part of its name, such as `kernel`. */
  get ending() {
    return (this.variable || this.name).split("/").at(-1);
  }
}

const tensors = DATA.tensors.map((row, number) => new Tensor(row, number));
for (const tensor of tensors) {
  tensor.owner = tensors[tensor.owner];
  if (tensor.owner) (tensor.owner.slots ??= []).push(tensor);
}

/** One output of an op. TensorFlow calls it a tensor, but here that word is for what the checkpoint stores. */
class Value {
  constructor(op, number, [dtype, shape]) {
    Object.assign(this, { op, number, dtype, shape });
  }

  /** The name to feed or fetch. */
  get handle() {
    return this.key ?? `${this.op.raw}:${this.number}`;
  }

  /** A list of tensors is a scalar to TensorFlow, whatever it holds. */
  get text() {
    const isList = this.dtype === "variant" || /^TensorArray(Write|Scatter)/.test(this.op.op);
    return isList ? "list" : this.dtype === "resource" ? "" : shapeText(this.shape);
  }
}

class Op {
  constructor([name, op, inputs, outputs, attributes, hidden, key, mark, enclosed], number) {
    Object.assign(this, { number, raw: name, inputs, attributes, hidden, mark, enclosed, readers: [] });
    this.name = visible(name);
    this.op = visible(op);
    this.outputs = outputs.map((row, position) => new Value(this, position, row));
    this.stored = tensors[key];
  }
}

const ops = DATA.ops.map((row, number) => new Op(row, number));
const valueAt = (port) => (Array.isArray(port) ? ops[port[0]].outputs[port[1]] : ops[port].outputs[0]);
for (const op of ops) {
  op.inputs = op.inputs.map(valueAt);
  for (const value of op.inputs) value.op.readers.push(op);
}
const endpoints = DATA.endpoints.map(([port, mark, key, reasons]) => ({
  value: Object.assign(valueAt(port), { key }),
  mark,
  reasons,
}));

const isSevere = (tensor) => tensor.flag && tensor.flag !== "all zero";
const isMatrix = (tensor) => tensor.shape.length > 1 && tensor.ending !== "bias";

class Card {
  constructor(row, number) {
    Object.assign(this, { number, scope: "", children: [], ports: [], edges: [], ...row });
    this.label = visible(row.label ?? "");
    this.op = ops[row.op];
    this.own = (row.tensors ?? []).map((index) => tensors[index]);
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

  /** The cards of its level, and then the ports. An edge's path counts in this list. */
  get items() {
    return (this.knownItems ??= [...this.children, ...this.ports]);
  }

  /** What the card says of itself: see summary.js. */
  get summary() {
    return (this.knownSummary ??= summarise(this));
  }

  contains(card) {
    return card === this || (Boolean(card.parent) && this.contains(card.parent));
  }
}

function linked(rows) {
  const cards = rows.map((row, number) => new Card(row, number));
  const appliers = new Map();
  for (const card of cards) {
    card.appliers = appliers;
    card.children = card.children.map((number) => Object.assign(cards[number], { parent: card }));
    card.ports = card.ports.map(([numbers, incoming]) => ({ cards: numbers.map((n) => cards[n]), incoming }));
    card.edges = card.edges.map(([path, kind, ports]) => ({
      path,
      kind,
      from: card.items[path[0]],
      to: card.items[path.at(-1)],
      values: ports.map(valueAt),
    }));
  }
  // For each weight, the cards that apply it, in the order in which they run.
  for (const card of cards.filter((card) => card.own.length).sort((a, b) => a.op?.number - b.op?.number)) {
    for (const tensor of card.own) appliers.get(tensor)?.push(card) ?? appliers.set(tensor, [card]);
  }
  cards[0].label = ops.length ? "Network" : "Layers";
  return cards;
}

/** Diagram 0 is the model; diagram 1, where there is one, adds the training ops. */
const diagrams = [];
const diagramOf = (variant) => (diagrams[variant] ??= linked(DATA.diagrams[variant]));
