// One variable: its numbers, its histogram and its picture.

const NOT_FINITE = -128;
const [NEGATIVE, POSITIVE, ALARM] = [
  [217, 98, 43],
  [63, 116, 232],
  [255, 0, 200],
];

function histogram({ counts, min, max, name }) {
  const [width, height] = [320, 64],
    step = width / counts.length,
    most = Math.max(...counts);
  const [low, high] = [Number(min), Number(max)];
  const digits = high - low < Math.abs(high) / 100 ? 7 : 4;
  const limit = (bin) => numberText(low * (1 - bin / counts.length) + high * (bin / counts.length), digits);
  const bars = counts.map((count, bin) => {
    const tall = count && Math.max((count / most) * height, 1.5); // a lone outlier must still show
    return svg(
      "g",
      {},
      svg("title", {}, `${plural(count, "value")} from ${limit(bin)} to ${limit(bin + 1)}`),
      svg("rect", { class: "reach", x: bin * step, width: step, height }),
      svg("rect", { class: "count", x: bin * step + 0.5, y: height - tall, width: step - 1, height: tall }),
    );
  });
  const zero = width / (1 - high / low);
  const properties = {
    class: "histogram",
    viewBox: `0 0 ${width} ${height}`,
    preserveAspectRatio: "none",
    role: "img",
  };
  return el(
    "figure",
    {},
    svg(
      "svg",
      { ...properties, "aria-label": `Histogram of ${name}` },
      bars,
      low < 0 && high > 0 && svg("line", { x1: zero, x2: zero, y2: height }),
    ),
    el(
      "figcaption",
      {},
      el("span", {}, `min ${numberText(min, digits)}`),
      el("span", {}, `max ${numberText(max, digits)}`),
    ),
  );
}

/** The outline of a histogram, for a tile. */
function sketch({ counts = [] }) {
  const most = Math.max(...counts);
  const steps = counts.length > 1 ? counts.map((count) => `V${1 - count / most}h1`).join("") : "";
  return svg(
    "svg",
    { class: "sketch", viewBox: `0 0 ${counts.length || 1} 1`, preserveAspectRatio: "none" },
    svg("path", { d: `M0,1${steps}V1` }),
  );
}

/** Zero is all but transparent, so that one picture suits both themes. */
function paint(levels, width, height, colours = 1) {
  const image = new ImageData(width, height);
  const peak = levels.reduce((most, level) => (level === NOT_FINITE ? most : Math.max(most, Math.abs(level))), 1);
  for (let cell = 0; cell < width * height; cell++) {
    const values = [...levels.subarray(cell * colours, (cell + 1) * colours)],
      [level] = values;
    const pixel = values.includes(NOT_FINITE)
      ? [...ALARM, 255]
      : colours > 1
        ? [...values.map((value) => 128 + (value / peak) * 127), 255]
        : level
          ? [...(level < 0 ? NEGATIVE : POSITIVE), 14 + (Math.abs(level) / 127) ** 0.8 * 241]
          : [128, 128, 128, 18];
    image.data.set(pixel, cell * 4);
  }
  const element = el("canvas", { width, height });
  element.getContext("2d").putImageData(image, 0, 0);
  return element;
}

function filterThumbnails(tensor, kind, [count, height, width, colours], levels) {
  const area = height * width * colours,
    all = tensor.shape[kind === "depthwise" ? 2 : 3];
  const tiles = Array.from({ length: count }, (_, i) =>
    paint(levels.subarray(i * area, (i + 1) * area), width, height, colours),
  );
  const channels =
    kind === "colour" ? ", 3 channels as RGB" : kind === "filters" && tensor.shape[2] > 1 ? ", channel 0" : "";
  const caption = `${count < all ? `${count} of ` : ""}${plural(all, "filter")}${channels}`;
  return [el("div", { class: "filters", style: `--side:${width > 4 ? 34 : 21}px` }, tiles), caption];
}

function heatMap(tensor, dimensions, levels) {
  const [height, width] = dimensions.length > 1 ? dimensions : [1, dimensions[0]];
  const map = paint(levels, width, height);
  map.style.height = `${clamp((320 * height) / width, 18, 140)}px`;
  return [map, levels.length < tensor.size ? `Sample of ${dimensions.join("×")} values` : "All values"];
}

function picture(tensor) {
  const [kind, dimensions, peak, encoded] = tensor.picture;
  const levels = Int8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  const [image, caption] =
    dimensions.length > 2 ? filterThumbnails(tensor, kind, dimensions, levels) : heatMap(tensor, dimensions, levels);
  const scale = kind !== "colour" && el("span", { class: "scale" }, numberText(-peak), el("i"), numberText(peak));
  fill(image, { role: "img", "aria-label": `${caption} of ${tensor.name}` }, []);
  return el("figure", {}, image, el("figcaption", {}, el("span", {}, caption), scale));
}

function percent(count, size) {
  const share = (100 * count) / size;
  return !count
    ? "0%"
    : share < 0.1
      ? "<0.1%"
      : share > 99.9 && count < size
        ? ">99.9%"
        : `${Number(share.toFixed(1))}%`;
}

function valuesOf(tensor) {
  if (tensor.damage) return [el("p", { class: "note bad" }, visible(tensor.damage))];
  const { min, mean, std, zeros, nan, inf, size, counts } = tensor;
  const constant = counts.length === 1 && !nan && !inf;
  const facts = constant
    ? [[size > 1 ? "every value" : "value", numberText(min)]]
    : counts.length
      ? [
          ["mean", numberText(mean)],
          ["std", numberText(std)],
          ["zeros", percent(zeros, size)],
        ]
      : [];
  facts.push(
    ...[
      ["NaN", nan],
      ["Inf", inf],
    ]
      .filter(([, count]) => count)
      .map(([term, count]) => [term, whole(count)]),
  );
  return [
    counts.length > 1 && histogram(tensor),
    el(
      "dl",
      { class: "facts" },
      facts.map(([term, value]) => el("div", {}, el("dt", {}, term), el("dd", {}, value))),
    ),
    tensor.picture && !constant && picture(tensor),
    tensor.dtype.startsWith("complex") && el("p", { class: "note" }, "These describe the magnitudes."),
  ].filter(Boolean);
}

const typeText = (tensor) => `${tensor.dtype} · ${shapeText(tensor.shape)} · ${sizeText(tensor.bytes)}`;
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
    valuesOf(tensor),
    someOf(tensor.slots ?? [], slotDetails, 12),
  );
}
