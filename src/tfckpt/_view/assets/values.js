// One variable in the panel: its exact values or its statistics, its pictures, and its slots.

/** Up to this many values are listed at once. More wait to be asked for. */
const LISTED_AT_ONCE = 16;

function percent(count, size) {
  const share = (100 * count) / size;
  if (count && share < 0.1) return "<0.1%";
  return share > 99.9 && count < size ? ">99.9%" : `${Number(share.toFixed(1))}%`;
}

/** The values as nested lists, with a line for each innermost list. */
function nested(values, shape, depth = 1) {
  if (!shape.length) return values[0];
  const step = values.length / shape[0];
  const parts = Array.from({ length: shape[0] }, (_, i) =>
    nested(values.slice(i * step, (i + 1) * step), shape.slice(1), depth + 1),
  );
  return `[${parts.join(shape.length > 1 ? `,\n${" ".repeat(depth)}` : ", ")}]`;
}

function exactValues({ values, shape, size, name }) {
  const text = nested(values, shape);
  const shown = el("pre", { class: "values" }, text.split("\n").map(visible).join("\n"));
  const line = el("div", { class: "line name" }, shown, copyButton(text, `the values of ${name}`));
  return size <= LISTED_AT_ONCE
    ? line
    : el("details", { class: "listing" }, el("summary", {}, `All ${size} values`), line);
}

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function command(verb, ...words) {
  const all = [DATA.source ?? "CHECKPOINT", ...words];
  const ending = all.some((word) => word.startsWith("-")) ? ["--"] : [];
  return ["tfckpt", verb, ...ending, ...all.map(shellWord)].join(" ");
}

function showCommand(tensor) {
  const text = command("show --full", tensor.key);
  const line = el("div", { class: "line name" }, el("code", {}, visible(text)), copyButton(text, "the command"));
  return el("div", { class: "command" }, el("p", { class: "soft" }, "To print every value:"), line);
}

function factsOf({ min, mean, std, zeros, nan, inf, size, counts, first, shape, values }) {
  const facts = [];
  if (counts.length > 1)
    facts.push(["mean", numberText(mean)], ["std", numberText(std)], ["zeros", percent(zeros, size)]);
  else if (counts.length && !(values && size <= LISTED_AT_ONCE))
    facts.push([nan || inf ? "every other value" : "every value", exactText(min)]);
  const place = (position) => (shape.length ? `, first at [${indexAt(position, shape).join(", ")}]` : "");
  if (nan) facts.push(["NaN", whole(nan) + place(first[0]), "wide"]);
  if (inf) facts.push(["Inf", whole(inf) + place(first[1]), "wide"]);
  const pairs = facts.map(([term, value, kind]) => el("div", { class: kind }, el("dt", {}, term), el("dd", {}, value)));
  return pairs.length && el("dl", { class: "facts" }, pairs);
}

function valuesOf(tensor, alone) {
  if (tensor.damage)
    return [el("p", { class: "soft" }, alone ? `It ${visible(tensor.damage)}.` : "It cannot be read.")];
  const { counts, nan, inf, size, values, dtype } = tensor;
  const constant = counts.length === 1 && !nan && !inf;
  const few = values && size <= LISTED_AT_ONCE;
  return [
    few && exactValues(tensor),
    counts.length > 1 && size > 4 && histogram(tensor),
    factsOf(tensor),
    tensor.picture && !constant && picture(tensor),
    dtype.startsWith("complex") &&
      size > 1 &&
      el("p", { class: "note" }, "The charts and statistics are of the magnitudes."),
    values ? !few && exactValues(tensor) : size && !constant && !/variant|resource/.test(dtype) && showCommand(tensor),
  ].filter(Boolean);
}

const typeText = (tensor) => `${tensor.dtypeText} · ${shapeText(tensor.shape)} · ${sizeText(tensor.bytes)}`;
const within = (name, scope) => (scope && name.startsWith(`${scope}/`) ? name.slice(scope.length + 1) : name);

function slotDetails(slot) {
  const label = within(slot.name, slot.owner.name).replace(".OPTIMIZER_SLOT/", "");
  const summary = el("summary", {}, label, " ", badge(slot), el("span", { class: "soft" }, slot.role));
  const ontoggle = ({ target }) => target.children.length > 1 || target.append(copyable(slot.key), ...valuesOf(slot));
  return el("details", { class: slot.role, ontoggle }, summary);
}

/** With a null `scope` it has no heading, because the panel is about this tensor alone. */
function variableSection(tensor, scope) {
  const heading = el("h4", { title: visible(tensor.key) }, within(tensor.variable || tensor.name, scope));
  return el(
    "section",
    { class: `variable ${tensor.role}` },
    scope !== null && el("div", { class: "line" }, heading, badge(tensor), copyButton(tensor.key)),
    el("p", { class: "soft" }, typeText(tensor)),
    valuesOf(tensor, scope === null),
    someOf(tensor.slots ?? [], slotDetails, 12),
  );
}
