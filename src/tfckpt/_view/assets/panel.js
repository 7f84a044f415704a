// The side panel: an overview, the selected layer, op or tensor, or what a search found.

const section = (title, ...children) => el("section", {}, title && el("h3", {}, title), ...children);
const link = (text, onclick) => el("button", { class: "link", onclick }, text);
const soft = (text) => el("span", { class: "soft" }, text);
const item = (text, onclick, ...rest) =>
  el(
    "button",
    { class: "line item", onclick, title: text },
    el("span", { class: "clip" }, fitted(text, rest.length > 1 ? 172 : 250)),
    rest,
  );
const listed = (title, items, render, first = 8) => items.length && section(title, someOf(items, render, first));
const tensorItem = (tensor) =>
  item(
    tensor.variable.includes("/") ? tensor.variable : tensor.name,
    () => select(tensor),
    badge(tensor) || soft(shapeText(tensor.shape)),
  );
const cardItem = (card) =>
  item(visible(card.name) || card.label, () => reveal(card), soft(card.op ? opText(card.op.op) : "layer"));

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

function endpoint({ op, handle, dtype, shape }) {
  const about = [dtype, shapeText(shape)].filter(Boolean).join(" · ");
  const find = () => revealWhere((card) => card.op === op);
  return el(
    "div",
    { class: "endpoint" },
    copyable(handle),
    el("button", { class: "soft", title: "Show in the network", onclick: find }, about || op.op),
  );
}

function showOverview(level) {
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
    listed(
      "All zero",
      tensors.filter((tensor) => tensor.flag === "all zero" && tensor.role === "weight"),
      tensorItem,
      4,
    ),
  );
}

function opSections(op) {
  function input(source) {
    if (source.stored.length && (source.op !== "Const" || source.stored[0].role === "weight"))
      return tensorItem(source.stored[0]);
    if (source.op === "Const")
      return el(
        "div",
        { class: "line" },
        el("span", { class: "clip" }, source.name.split("/").at(-1)),
        soft(visible(source.attributes.value ?? "")),
      );
    return item(source.name, () => revealWhere((card) => card.op === source), soft(shapeText(source.shape)));
  }
  const rows = Object.entries(op.attributes).flatMap((pair) => [
    el("dt", {}, visible(pair[0])),
    el("dd", {}, visible(pair[1])),
  ]);
  return [
    listed("Inputs", op.inputs, input),
    rows.length && section("Attributes", el("dl", { class: "attributes" }, rows)),
  ];
}

function showCard(card) {
  const { op, leaves, variables, summary } = card;
  const about = [
    op ? op.op : leaves[0].op && plural(leaves.length, "op"),
    shapeText(op?.shape),
    summary.size && plural(summary.size, "parameter"),
  ];
  const back = link("Overview", () => (card === state.level ? showOverview(card) : select(null)));
  const name = endpoints.find((end) => end.op === op)?.handle || card.name;
  // The matrices say the most about a layer, so they come before its biases.
  const ordered = [...variables.filter(isMatrix), ...variables.filter((tensor) => !isMatrix(tensor))];
  showInPanel(
    section(
      "",
      el("h2", {}, card.label),
      el("p", { class: "soft" }, about.filter(Boolean).join(" · ")),
      name && copyable(name),
      el(
        "div",
        { class: "actions" },
        card.children.length && card !== state.level && link("Open layer", () => openCard(card)),
        back,
      ),
    ),
    variables.filter(isMatrix).length > 2 && sizeByLayer(card),
    someOf(
      ordered,
      (tensor) => variableSection(tensor, card.scope),
      8,
      (button) => section("", button),
    ),
    op ? opSections(op) : [],
  );
}

function showTensor(tensor) {
  const { owner } = tensor,
    reads = (card) => card.own.includes(owner ?? tensor);
  const actions = [
    diagramOf(state.variant).some(reads) && link("Show in the network", () => revealWhere(reads)),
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

function showResults(matches) {
  const cards = diagramOf(state.variant).filter(
    (card) => (card.scope || card.op) && matches(`${card.name} ${card.op?.op ?? ""}`),
  );
  const found = [
    listed(
      "Layers",
      cards.filter((card) => !card.op),
      cardItem,
    ),
    listed(
      "Tensors",
      tensors.filter((tensor) => matches(`${tensor.key} ${tensor.variable}`)),
      tensorItem,
    ),
    listed(
      "Ops",
      cards.filter((card) => card.op),
      cardItem,
    ),
  ];
  showInPanel(found.some(Boolean) ? found : section("", soft("Nothing has that in its name.")));
}
