// Histograms.

function histogram({ counts, min, max, name }) {
  const [width, height] = [320, 64],
    step = width / counts.length,
    most = Math.max(...counts);
  const [low, high] = [Number(min), Number(max)];
  const digits = digitsFor(low, high);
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
    el("figcaption", {}, el("span", {}, `min ${exactText(min)}`), el("span", {}, `max ${exactText(max)}`)),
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
