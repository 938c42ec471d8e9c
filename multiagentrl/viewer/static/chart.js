// Scores by step. It is laid out as the report's charts are, and shares their styles.

import { element, format, seriesClass, shape } from "./dom.js";

const MOST_POINTS = 200;
const TIPS = 40; // columns that each show the scores there
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const compact = (value) => short(value).replace("K", "k");

/** Round numbers from `low` or below to `high` or above. */
function ticks(low, high, leastStep = 0) {
  const rough = Math.max((high - low) / 4, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, place) => (first + place) * step);
}

function sample(scores, cursor) {
  const last = Math.min(cursor, scores.length - 1);
  const stride = 2 ** Math.max(0, Math.ceil(Math.log2((last + 1) / MOST_POINTS)));
  const steps = Array.from({ length: Math.ceil(last / stride) }, (_, place) => place * stride);
  return [...steps, last].filter((step) => scores[step] !== undefined).map((step) => [step, scores[step]]);
}

export class Chart {
  #drawn = "";

  constructor(svg, keys) {
    Object.assign(this, { svg, keys });
  }

  /** Each of `lines` has a `name` and `scores`. */
  show(lines, cursor) {
    const latest = lines.map(({ name, scores }) => [name, scores[Math.min(cursor, scores.length - 1)]]);
    const summary = JSON.stringify([cursor, latest]);
    if (summary !== this.#drawn) draw(this.svg, this.keys, lines, cursor);
    this.#drawn = summary;
  }
}

function tips(lines, cursor, end) {
  return Array.from({ length: TIPS }, (_, column) => {
    const step = Math.min(cursor, Math.round(((column + 0.5) * end) / TIPS));
    const rows = lines.map(({ name, scores }, place) => {
      const score = scores[Math.min(step, scores.length - 1)];
      return score === undefined ? "" : element("b", { className: `key ${seriesClass(place)}` }, `${name} ${format(score)}`);
    });
    return element("div", {}, element("p", {}, element("small", {}, `Step ${format(step)}`), ...rows));
  });
}

function draw(svg, keys, lines, cursor) {
  const sampled = lines.map(({ scores }) => sample(scores, cursor));
  const values = sampled.flat().map(([, score]) => score);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const [xs, ys] = [ticks(0, Math.max(cursor, 20), 1), ticks(low, high > low ? high : 10)];
  const across = (step) => (100 * step) / xs.at(-1);
  const down = (score) => (100 * (ys.at(-1) - score)) / (ys.at(-1) - ys[0]);

  const rules = ys.flatMap((tick) => [
    shape("line", { class: "rule", x1: 0, x2: "100%", y1: `${down(tick)}%`, y2: `${down(tick)}%` }),
    shape("text", { class: "y", x: -8, y: `${down(tick)}%` }, compact(tick)),
  ]);
  const labels = xs.map((tick) => shape("text", { class: "x", x: `${across(tick)}%`, y: "100%", dy: 18 }, compact(tick)));
  const marks = sampled.map((points, place) => {
    if (!points.length) return "";
    const path = shape("path", { class: "trend", d: `M${points.map(([x, y]) => `${across(x)},${down(y)}`).join(" ")}` });
    const [step, score] = points.at(-1);
    const tip = shape("circle", { class: "point", cx: `${across(step)}%`, cy: `${down(score)}%`, r: 4 });
    const stretched = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, path);
    return shape("g", { class: seriesClass(place) }, stretched, tip);
  });
  svg.replaceChildren(...rules, ...labels, ...marks.reverse());
  svg.nextElementSibling.replaceChildren(...tips(lines, cursor, xs.at(-1)));
  keys.replaceChildren(...lines.map(({ name }, place) => element("span", { className: `key ${seriesClass(place)}` }, name)));
}
