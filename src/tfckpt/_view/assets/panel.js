// The side panel: an overview, or the selected layer, op or tensor.

const section = (title, ...children) => el("section", {}, title && el("h3", {}, title), ...children);
const link = (text, onclick) => el("button", { class: "link", onclick }, text);
const soft = (text) => el("span", { class: "soft" }, text);
const item = (text, onclick, ...rest) =>
  el(
    "button",
    { class: "line item", onclick, title: text },
    el(
      "span",
      { class: "clip" },
      fitted(
        text,
        rest.length > 1 ? 172 : 310 - sum(rest, (note) => textWidth(note.textContent, PORT_FONT)),
        PORT_FONT,
      ),
    ),
    rest,
  );
const listed = (title, items, render, first = 8) => items.length && section(title, someOf(items, render, first));
const tensorItem = (tensor) =>
  item(
    tensor.variable.includes("/") ? tensor.variable : tensor.name,
    () => select(tensor),
    badge(tensor) || soft(shapeText(tensor.shape)),
  );
const cardItem = (card) => item(visible(card.name) || card.label, () => reveal(card), soft(card.summary.words));

function showInPanel(...sections) {
  const panel = byId("panel"),
    focused = panel.contains(document.activeElement);
  panel.replaceChildren(...sections.flat().filter(Boolean));
  panel.scrollTop = 0;
  if (focused) panel.focus();
}

function sizeByRole() {
  const groups = Object.keys(ROLES).map((role) => [role, tensors.filter((tensor) => tensor.role === role)]);
  const present = groups.filter(([, group]) => group.length),
    bytes = (group) => sum(group, (tensor) => tensor.bytes);
  const total = (value, noun) => el("div", {}, el("b", {}, value), el("span", {}, noun));
  const row = ([role, group]) =>
    el(
      "button",
      { class: `line item ${role}`, onclick: () => showTable(role) },
      el("span", {}, el("span", { class: "dot" }), ROLES[role], " ", soft(whole(group.length))),
      soft(sizeText(bytes(group))),
    );
  return section(
    "",
    el(
      "div",
      { class: "totals" },
      total(countText(sum(groups[0][1], (tensor) => tensor.size)), "parameters"),
      total(whole(tensors.length), "tensors"),
      total(sizeText(bytes(tensors)), "in all"),
    ),
    el(
      "div",
      { class: "stack" },
      present.map(([role, group]) => el("span", { class: role, style: `flex:${bytes(group)}` })),
    ),
    present.map(row),
    DATA.notes.map((note) => el("p", { class: "note" }, visible(note))),
  );
}

function sizeByLayer(level) {
  const layers = level.children.filter((card) => card.summary.bytes).sort((a, b) => b.summary.bytes - a.summary.bytes);
  return (
    layers.length > 1 &&
    listed("Weights by layer", layers, (card) => {
      const { family, bytes } = card.summary;
      const bar = el("span", { style: `width:${(100 * bytes) / layers[0].summary.bytes}%` });
      return item(
        (!level.parts && visible(card.scope)) || card.label,
        () => reveal(card),
        el("span", { class: `meter ${family}` }, bar),
        soft(sizeText(bytes)),
      );
    })
  );
}

/** A value's name with a way to copy it, and under that its type. */
function valueEntry(value, kind = "value", reasons = []) {
  const about = [value.dtype, value.text].filter(Boolean).join(" · ") || value.op.op;
  const why =
    reasons.length && el("span", { class: "soft", title: `This tensor ${reasons.join(", ")}.` }, " · a guess");
  const name = value.op.enclosed ? el("div", { class: "name" }, el("code", {}, value.op.name)) : copyable(value.handle);
  const find = el("button", { class: "soft", title: "Show in the network", onclick: () => revealOp(value.op) }, about);
  return el("div", { class: kind }, name, find, why);
}

const endpoint = ({ value, reasons }) => valueEntry(value, "endpoint", reasons);

/** What is wrong with the files, once for each cause, above everything else. */
function showTrouble() {
  const notes = someOf(DATA.trouble, (text) => el("p", { class: "note bad" }, visible(text)), 3);
  const advice = ["For a full report, and what can be saved: ", el("code", {}, visible(command("verify")))];
  byId("trouble").hidden = !notes.length;
  byId("trouble").append(...notes);
  if (tensors.some((tensor) => tensor.damage)) byId("trouble").append(el("p", { class: "note bad" }, advice));
}

function showOverview(level) {
  const isIdle = (tensor) => tensor.role === "weight" && !level.appliers.has(tensor);
  const marked = (title, mark) =>
    listed(
      title,
      endpoints.filter((end) => end.mark === mark),
      endpoint,
      4,
    );
  showInPanel(
    sizeByRole(),
    listed("Damaged or not finite", tensors.filter(isSevere), tensorItem, 4),
    marked("Inputs", "input"),
    marked("Outputs", "output"),
    sizeByLayer(level),
    marked("Losses", "loss"),
    listed("Weights that the diagram does not use", ops.length ? tensors.filter(isIdle) : [], tensorItem, 4),
    listed(
      "All zero",
      tensors.filter((tensor) => tensor.flag === "all zero" && tensor.role === "weight"),
      tensorItem,
      4,
    ),
  );
}

/** Where a value comes from, looking back through the ops that only read it or hand it on. */
function originOf(value) {
  const passing = /^(Identity|ReadVariableOp|Enter|RefEnter|_Arg)$/;
  const seen = new Set();
  while (passing.test(value.op.op) && value.op.inputs.length === 1 && !value.op.mark && !seen.has(value)) {
    seen.add(value);
    [value] = value.op.inputs;
  }
  return value;
}

function inputItem(value) {
  const { op, text } = originOf(value);
  if (op.stored && (op.op !== "Const" || op.stored.role === "weight")) return tensorItem(op.stored);
  if (op.op !== "Const") return item(op.name, () => revealOp(op), soft(text));
  const name = el("span", { class: "clip" }, op.name.split("/").at(-1));
  return el("div", { class: "line" }, name, el("span", { class: "soft constant" }, visible(op.attributes.value ?? "")));
}

function opSections(op) {
  const rows = Object.entries(op.attributes).flatMap(([name, text]) => [
    el("dt", {}, visible(name)),
    el("dd", {}, visible(text)),
  ]);
  return [
    listed("Inputs", op.inputs, inputItem),
    rows.length && section("Attributes", el("dl", { class: "attributes" }, rows)),
  ];
}

/** Why a name is of no use to TensorFlow, where that is so. */
function nameNote(values) {
  if (values.some(({ op }) => op.enclosed)) return "Inside a loop or a branch, a tensor cannot be fed or fetched.";
  return (
    DATA.keyed && values.some(({ key }) => !key) && "This name is for tfckpt, as in run --fetch and export --output."
  );
}

function namesOf(values) {
  const note = nameNote(values);
  return [...someOf(values, (value) => valueEntry(value), 2), note && el("p", { class: "soft small" }, note)];
}

/** The tensors that a card gives the rest of the model. */
function resultsOf(card) {
  if (card.op) return card.op.outputs.filter((value) => !value.number || value.key || isRead(value));
  const marked = endpoints.filter(({ value }) => card.leaves.some((leaf) => leaf.op === value.op));
  const leaving = card.parent.edges.filter(({ from, to }) => from === card && !to.summary?.hidden);
  return [...new Set([...marked.map(({ value }) => value), ...leaving.flatMap((edge) => edge.values)])];
}

const isRead = (value) => value.op.readers.some((reader) => !reader.hidden && reader.inputs.includes(value));

/** Every card that this one takes from or gives to, whether or not the edge is drawn. */
function neighbourSections(card) {
  return [
    ["Comes from", "to", "from"],
    ["Goes to", "from", "to"],
  ].map(([title, own, other]) => {
    const edges = card.parent.edges.filter((edge) => edge[own] === card);
    const pairs = edges.flatMap((edge) => (edge[other].cards ?? [edge[other]]).map((end) => [end, edge]));
    const shape = (edge) => (edge[other].cards?.length > 1 ? "" : edgeText(edge));
    return listed(title, pairs, ([end, edge]) => item(end.label, () => reveal(end), soft(shape(edge))));
  });
}

/** The other places that apply its weights, each as the largest card that does not hold this one. */
function sharingSection(card) {
  const places = sharersOf(card).map((leaf) => leaf.path.find((outer) => !outer.contains(card)));
  return listed("Shares weights with", [...new Set(places)], cardItem, 4);
}

function showCard(card) {
  const { op, variables, summary } = card;
  const size = sum(variables, (tensor) => tensor.size);
  const about = [
    card.function ? "Lambda" : summary.words,
    repeatsText(card),
    op?.op !== summary.words && op?.op,
    size && plural(size, "parameter"),
  ];
  const back = link("Overview", () => (card === state.level ? showOverview(card.path[0]) : select(null)));
  const open = card.children.length && card !== state.level && link("Open layer", () => openCard(card));
  // The matrices say the most about a layer, so they come before its biases.
  const ordered = [...variables.filter(isMatrix), ...variables.filter((tensor) => !isMatrix(tensor))];
  const more = (button) => section("", button);
  showInPanel(
    section(
      "",
      el("h2", {}, card.label),
      el("p", { class: "soft" }, about.filter(Boolean).join(" · ")),
      card.function && el("pre", { class: "values" }, card.function.split("\n").map(visible).join("\n")),
      card.scope && ops.length && el("p", { class: "soft small" }, `Scope ${visible(card.scope)}`),
      ops.length ? namesOf(resultsOf(card)) : card.name && copyable(card.name),
      el("div", { class: "actions" }, open, back),
    ),
    sharingSection(card),
    variables.filter(isMatrix).length > 2 && sizeByLayer(card),
    someOf(ordered, (tensor) => variableSection(tensor, card.scope), 8, more),
    op ? opSections(op) : [],
    neighbourSections(card),
  );
}

/** An op that has no card of its own. */
function showOp(op) {
  showInPanel(
    section(
      "",
      el("h2", {}, op.name.split("/").at(-1)),
      el("p", { class: "soft" }, `${op.op} · has no card of its own`),
      op.outputs.length ? namesOf(op.outputs) : copyable(op.raw),
      el(
        "div",
        { class: "actions" },
        link("Overview", () => select(null)),
      ),
    ),
    op.stored ? [variableSection(op.stored, "")] : [],
    opSections(op),
    listed("Used by", [...new Set(op.readers)], opItem),
  );
}

function showTensor(tensor) {
  const { owner } = tensor;
  const applier = state.level.appliers.get(owner ?? tensor)?.[0];
  const actions = [
    applier && link("Show in the network", () => reveal(applier)),
    owner && link("Its variable", () => select(owner)),
    link("Overview", () => select(null)),
  ];
  showInPanel(
    section(
      "",
      el("div", { class: "line" }, el("h2", {}, tensor.name.split("/").at(-1)), badge(tensor)),
      el("p", { class: "soft" }, [tensor.role, tensor.variable].filter(Boolean).join(" · ")),
      copyable(tensor.key),
      el("div", { class: "actions" }, actions),
    ),
    variableSection(tensor, null),
  );
}
