// What a card says of itself: its colour, a few words, its count of parameters, and its badges.

const badgeOf = (text, kind, title) => el("span", { class: `badge ${kind}`, title }, text);
const badge = (tensor) => tensor.flag && badgeOf(tensor.flag, isSevere(tensor) ? "bad" : "warn");

/** Without a graph, only a tensor's name and shape hint at its layer. They choose a colour and nothing else. */
function guessedFamily(main) {
  const name = main.variable || main.name;
  if (!isMatrix(main)) return /gamma|beta|moving_|norm/i.test(name) ? "normalization" : "other";
  return /embed/i.test(name) ? "embedding" : main.shape.length > 2 ? "convolution" : "dense";
}

function tileWords({ variables }, main) {
  if (variables.length > 1 && variables.filter(isMatrix).length !== 1) return plural(variables.length, "tensor");
  return main.size === 1 && main.values ? visible(main.values[0]) : shapeText(main.shape);
}

/** A flag that does not hold for the whole card names the tensor that it holds for. */
function findingOf({ variables }, main) {
  const slots = variables.flatMap((tensor) => tensor.slots ?? []);
  let flagged = variables.filter(isSevere);
  if (!flagged.length) flagged = slots.filter(isSevere);
  // A bias of zeros is no news.
  if (!flagged.length && main?.flag && main.size > 1) flagged = variables.filter((tensor) => tensor.flag);
  if (!flagged.length) return null;
  const [first] = flagged;
  const same = flagged.filter((tensor) => tensor.flag === first.flag);
  const kind = isSevere(first) ? "bad" : "warn";
  const title = flagged.slice(0, 8).map((tensor) => `${tensor.name}: ${tensor.flag}`);
  let where = `${same.length} of ${variables.length} tensors`;
  if (first.owner && !variables.includes(first)) where = plural(same.length, "slot");
  else if (same.length === variables.length) where = "";
  else if (same.length === 1) where = first.ending;
  return [where ? `${where}: ${first.flag}` : first.flag, kind, title.join("\n")];
}

/** The cards outside this one that apply one of its weights. */
const sharersOf = (card) =>
  card.variables.flatMap((tensor) => card.appliers.get(tensor).filter((other) => !card.contains(other)));

function summarise(card) {
  const { leaves, variables } = card;
  const marks = [...new Set(leaves.map((leaf) => leaf.op?.mark).filter(Boolean))];
  const main = largest(variables, (tensor) => tensor.size);
  let family = card.family ?? (main && !ops.length ? guessedFamily(main) : "other");
  let words = ops.length ? visible(card.words ?? "") : main ? tileWords(card, main) : "";
  if (card.loop) words = `Loop · ${words}`;
  const isEnd = Boolean(card.op?.mark) && !main;
  if (isEnd) {
    const ends = endpoints.filter(({ value }) => value.op === card.op);
    family = card.op.mark;
    words = [family, ends.length > 1 ? plural(ends.length, "tensor") : ends[0].value.text].filter(Boolean).join(" · ");
  }
  // A shared weight is counted where it is first applied.
  const counted = variables.filter((tensor) => card.contains(card.appliers.get(tensor)[0]));
  return {
    main,
    family,
    words,
    mark: isEnd ? undefined : marks[0],
    hidden: leaves[0].op?.hidden,
    finding: findingOf(card, main),
    shared: variables.some((tensor) => card.appliers.get(tensor).some((other) => !card.contains(other))),
    size: sum(counted, (tensor) => tensor.size),
    bytes: sum(counted, (tensor) => tensor.bytes),
  };
}
