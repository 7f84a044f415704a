// Heat maps and filters. Pointing at a cell gives its index and its exact value.

const NOT_FINITE = -128;
const [NEGATIVE, POSITIVE, ALARM] = [
  [217, 98, 43],
  [63, 116, 232],
  [255, 0, 200],
];
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
/** A filter with at most this many columns has room for its values when it is enlarged. */
const WIDEST_WRITTEN = 7;

const decoded = (text, dtype) => new ARRAYS[dtype](Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0)).buffer);

/** The index of the value at a position in C order. */
function indexAt(position, shape) {
  const index = [];
  for (const length of shape.toReversed()) {
    index.unshift(position % length);
    position = Math.floor(position / length);
  }
  return index;
}

/** The shortest text that gives a float32 back. */
function float32Text(value) {
  let digits = 1;
  while (digits < 9 && Math.fround(Number(value.toPrecision(digits))) !== value) digits++;
  return String(Number(value.toPrecision(digits)));
}

/** The samples that pictures.py took of a tensor. */
class Samples {
  constructor(tensor) {
    const [kind, dimensions, reach, levels, centre, clipped, dtype, exact, sides, caption] = tensor.picture;
    Object.assign(this, { tensor, kind, dimensions, reach, centre, clipped, dtype, sides, caption });
    this.levels = decoded(levels, "int8");
    this.exact = decoded(exact, dtype);
  }

  indexOf(cell) {
    const offsets = indexAt(cell, this.dimensions).map((place, side) => {
      const [length, stride] = this.sides[side];
      return Math.floor((place * (length - 1)) / Math.max(this.dimensions[side] - 1, 1)) * stride;
    });
    return indexAt(sum(offsets, Number), this.tensor.shape);
  }

  textOf(cell) {
    const value = this.exact[cell];
    if (this.tensor.dtype === "bool") return String(Boolean(value));
    return this.dtype === "float32" && Number.isFinite(value) ? float32Text(value) : String(value);
  }

  /** `[3, 0] = 0.25`, with a line for each colour. */
  reading(cell, colours) {
    const cells = Array.from({ length: colours }, (_, colour) => cell + colour);
    return cells.map((at) => `[${this.indexOf(at).join(", ")}] = ${this.textOf(at)}`).join("\n");
  }
}

/** The centre of the scale is all but transparent, so that one picture suits both themes. */
function paint(levels, width, height, colours) {
  const image = new ImageData(width, height);
  const peak = levels.reduce((most, level) => (level === NOT_FINITE ? most : Math.max(most, Math.abs(level))), 1);
  function pixel(values) {
    const [level] = values;
    if (values.includes(NOT_FINITE)) return [...ALARM, 255];
    if (colours > 1) return [...values.map((value) => 128 + (value / peak) * 127), 255];
    if (!level) return [128, 128, 128, 18];
    return [...(level < 0 ? NEGATIVE : POSITIVE), 14 + (Math.abs(level) / 127) ** 0.8 * 241];
  }
  for (let cell = 0; cell < width * height; cell++)
    image.data.set(pixel([...levels.subarray(cell * colours, (cell + 1) * colours)]), cell * 4);
  const element = el("canvas", { width, height });
  element.getContext("2d").putImageData(image, 0, 0);
  return element;
}

/** A canvas of the samples from `start` on, which writes into `readout` what is pointed at. */
function pointable(samples, start, [height, width, colours], readout) {
  const image = paint(samples.levels.subarray(start, start + height * width * colours), width, height, colours);
  function point({ clientX, clientY }) {
    const box = image.getBoundingClientRect();
    const across = clamp(Math.floor(((clientX - box.left) / box.width) * width), 0, width - 1);
    const down = clamp(Math.floor(((clientY - box.top) / box.height) * height), 0, height - 1);
    readout.textContent = samples.reading(start + (down * width + across) * colours, colours);
  }
  return fill(image, { onpointermove: point, onpointerdown: point }, []);
}

function enlargedFilter(samples, start, sides, readout) {
  const [height, width, colours] = sides;
  const written = colours === 1 && width <= WIDEST_WRITTEN ? height * width : 0;
  const values = Array.from({ length: written }, (_, cell) => Number(samples.exact[start + cell]));
  const numbers = values.map((value) => el("span", {}, numberText(value, width > 4 ? 2 : 4)));
  const grid = el("div", { class: "written", style: `--columns:${width}` }, numbers);
  return [pointable(samples, start, sides, readout), grid];
}

function filterThumbnails(samples, readout) {
  const [count, ...sides] = samples.dimensions;
  const area = sides[0] * sides[1] * sides[2];
  const enlarged = el("div", { class: "enlarged" });
  const buttons = Array.from({ length: count }, (_, number) => {
    function onclick({ currentTarget: button }) {
      const opening = button.ariaPressed !== "true";
      for (const other of buttons) other.ariaPressed = opening && other === button;
      enlarged.replaceChildren(...(opening ? enlargedFilter(samples, number * area, sides, readout) : []));
      readout.scrollIntoView({ block: "nearest" });
    }
    const properties = { "aria-label": `Enlarge number ${number}`, "aria-pressed": false, onclick };
    return el("button", properties, pointable(samples, number * area, sides, readout));
  });
  return [el("div", { class: "filters", style: `--side:${sides[1] > 4 ? 34 : 21}px` }, buttons), enlarged];
}

function heatMap(samples, readout) {
  const [height, width] = samples.dimensions.length > 1 ? samples.dimensions : [1, ...samples.dimensions];
  const style = `height:${clamp((320 * height) / width, 18, 140)}px`;
  const properties = { class: "heat", style, role: "img", "aria-label": `Heat map of ${samples.tensor.name}` };
  return [fill(pointable(samples, 0, [height, width, 1], readout), properties, [])];
}

function legend({ kind, centre, reach, clipped, levels }) {
  const digits = digitsFor(centre - reach, centre + reach);
  const low = (clipped ? "≤ " : "") + numberText(centre - reach, digits);
  const high = (clipped ? "≥ " : "") + numberText(centre + reach, digits);
  return [
    kind !== "colour" && el("span", { class: "scale" }, low, el("i"), high),
    levels.includes(NOT_FINITE) && el("span", { class: "scale alarm" }, el("i"), "NaN or Inf"),
  ];
}

function picture(tensor) {
  const samples = new Samples(tensor);
  const hasFilters = samples.dimensions.length > 2;
  const hint = hasFilters ? "Point at a value, or click to enlarge." : "Point at a value to read it.";
  const readout = el("output", { class: "readout", style: `min-height:${samples.dimensions[3] ?? 1}lh` }, hint);
  const images = hasFilters ? filterThumbnails(samples, readout) : heatMap(samples, readout);
  return el("figure", {}, images, el("figcaption", {}, el("span", {}, samples.caption), legend(samples)), readout);
}
