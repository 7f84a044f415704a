// Making elements and writing numbers. Names come from an untrusted file, so they only ever become text nodes.

const byId = (id) => document.getElementById(id);

function fill(element, properties, children) {
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== undefined) element.setAttribute(key, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

const el = (tag, properties = {}, ...children) => fill(document.createElement(tag), properties, children);
const svg = (tag, properties = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (items, of) => items.reduce((best, item) => (of(item) > of(best) ? item : best), items[0]);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const whole = (count) => count.toLocaleString("en-US");
const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function scaled(count, units) {
  let unit = 0;
  for (; count >= 999.5 && unit < units.length - 1; unit++) count /= 1000;
  return (unit && count < 99.95 ? count.toFixed(1) : Math.round(count)) + units[unit];
}

const countText = (count) => scaled(count, ["", "k", "M", "B", "T"]);
const sizeText = (bytes) => scaled(bytes, [" B", " kB", " MB", " GB", " TB"]);

function shapeText(shape) {
  const text = shape?.map((size) => size ?? "?").join("×") ?? "";
  return shape?.length === 0 ? "scalar" : shape?.length === 1 ? `[${text}]` : text;
}

/** Every digit that Python sent. Integers too large for a double arrive as text. */
const exactText = (value) => String(value).replace("e+", "e").replaceAll("-", "−");

/** A statistic in a few digits. It takes more where it would pass for a whole number, as 0.99999 would for 1. */
function numberText(value, digits = 4) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  if (typeof value === "string" || !Number.isFinite(value) || (Number.isInteger(value) && size < 1e12))
    return exactText(value);
  if (size >= 1e7 || size < 1e-3) return exactText(value.toExponential(Math.max(digits - 2, 0)));
  while (digits < 17 && Number.isInteger(Number(value.toPrecision(digits)))) digits++;
  return exactText(Number(value.toPrecision(digits)));
}

/** Enough digits to tell the ends of a range apart. */
const digitsFor = (low, high) => (high - low < Math.abs(high) / 100 ? 7 : 4);

/** Control and direction characters could make one name pass for another. */
const visible = (name) =>
  name.replace(/[\p{Cc}\p{Cf}\p{Cs}]/gu, (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`);

function copyButton(text, what = visible(text)) {
  async function copy({ currentTarget: button }) {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(button.previousSibling);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  return el("button", { class: "copy", "aria-label": `Copy ${what}`, onclick: copy }, "Copy");
}

const copyable = (name) => el("div", { class: "line name" }, el("code", {}, visible(name)), copyButton(name));

/** The first few items, and a button that brings more, so that no list is ever long enough to be slow. */
function someOf(items, render, first, wrap = (button) => button) {
  const shown = items.slice(0, first).map(render);
  if (items.length <= first) return shown;
  function more() {
    const added = someOf(items.slice(first), render, Math.min(first * 4, 200), wrap);
    holder.replaceWith(...added);
    (added[0].querySelector("button") ?? added[0]).focus({ preventScroll: true });
  }
  const holder = wrap(el("button", { class: "link item", onclick: more }, `${whole(items.length - first)} more`));
  return [...shown, holder];
}
