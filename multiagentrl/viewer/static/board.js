// A canvas that shows a grid or an image.

import { drawBackground, isGround, Mosaic } from "./background.js";
import { drawThing } from "./shapes.js";

const MARGIN = 8;
const NUMBERED_MARGIN = 22;
const NUMBER_SPACING = 18; // the least, in pixels
const LEAST_CELL = 8; // in pixels; smaller cells are plain squares
const MOST_CELLS = 900; // and so are those of a larger board
const LEAST_ACTOR = 12;
const isStill = matchMedia("(prefers-reduced-motion: reduce)");

export class Board {
  #canvas;
  #background = document.createElement("canvas");
  #mosaic = new Mosaic();
  #grid = null;
  #image = null;
  #actors = new Map(); // by place from the top: the last layers that hold one thing each, which glide
  #animation = 0;
  #sent = 0;
  #shown = 0;

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(([{ contentRect }]) => {
      for (const own of [canvas, this.#background]) {
        own.width = Math.max(1, Math.round(contentRect.width * devicePixelRatio));
        own.height = Math.max(1, Math.round(contentRect.height * devicePixelRatio));
      }
      this.#paintBackground();
      this.#paint();
    }).observe(canvas);
  }

  showImage(source) {
    const [image, number] = [Object.assign(new Image(), { src: source }), ++this.#sent];
    image.onload = () => {
      if (number < this.#shown) return;
      [this.#image, this.#grid, this.#shown] = [image, null, number];
      this.#setAspect(image.width, image.height);
      this.#paint();
    };
  }

  /** Things that have moved to a nearby cell take `glide` milliseconds to get there. */
  showGrid(grid, glide) {
    const own = grid.layers.filter((layer) => !layer.belief);
    const firstActor = own.findLastIndex((layer) => layer.cells.length > 2 || isGround(layer)) + 1;
    const still = own.slice(0, firstActor);
    still.splice(still.findLastIndex(isGround) + 1, 0, ...grid.layers.filter((layer) => layer.belief));
    this.#moveActors(own.slice(firstActor), isStill.matches ? 0 : glide);
    [this.#grid, this.#image] = [{ ...grid, layers: still }, null];
    this.#setAspect(grid.width, grid.height);
    this.#paintBackground();
    this.#paint();
  }

  #setAspect(width, height) {
    this.#canvas.parentElement.style.setProperty("--aspect", Math.min(3, Math.max(0.8, width / height)));
  }

  #moveActors(layers, glide) {
    const [now, earlier] = [performance.now(), this.#actors];
    this.#actors = new Map();
    for (const [place, layer] of layers.entries()) {
      if (!layer.cells.length) continue;
      const key = `${layers.length - place} ${layer.name}`;
      const [to, old] = [[...layer.cells], earlier.get(key)];
      const distance = old && glide ? Math.hypot(to[0] - old.to[0], to[1] - old.to[1]) : Infinity;
      if (distance === 0) this.#actors.set(key, { ...old, layer });
      else if (distance > 1.5) this.#actors.set(key, { layer, from: to, to, start: now, glide: 0 });
      else this.#actors.set(key, { layer, from: whereIs(old, now), to, start: now, glide });
    }
  }

  /** Clears the canvas, and makes its unit a cell. Returns a cell's size in pixels of the page. */
  #frame(pen, backdrop) {
    const [{ width, height }, grid] = [pen.canvas, this.#grid];
    const margin = 2 * (grid.numbered ? NUMBERED_MARGIN : MARGIN) * devicePixelRatio;
    const cell = Math.max(1e-3, Math.min((width - margin) / grid.width, (height - margin) / grid.height));
    pen.reset();
    if (backdrop) pen.drawImage(backdrop, 0, 0);
    const [left, bottom] = [(width - cell * (grid.width - 1)) / 2, (height + cell * (grid.height - 1)) / 2];
    pen.setTransform(cell, 0, 0, -cell, left, bottom);
    return cell / devicePixelRatio;
  }

  #paintBackground() {
    const [pen, grid] = [this.#background.getContext("2d"), this.#grid];
    if (!grid) return;
    const cell = this.#frame(pen);
    if (cell < LEAST_CELL || grid.width * grid.height > MOST_CELLS) this.#mosaic.draw(pen, grid);
    else drawBackground(pen, grid);
    if (grid.numbered) drawNumbers(pen, grid, cell);
  }

  #paint() {
    cancelAnimationFrame(this.#animation);
    const pen = this.#canvas.getContext("2d");
    if (this.#image) paintImage(pen, this.#image);
    if (!this.#grid) return;
    const [cell, now] = [this.#frame(pen, this.#background), performance.now()];
    for (const actor of this.#actors.values()) {
      const { layer } = actor;
      const size = Math.max(layer.size ?? 1, cell < LEAST_ACTOR ? LEAST_ACTOR / cell : 0);
      drawThing(pen, layer, ...whereIs(actor, now), { size, stride: strideOf(actor, now), strength: layer.strengths?.[0] });
    }
    if ([...this.#actors.values()].some((actor) => strideOf(actor, now) < 1)) {
      this.#animation = requestAnimationFrame(() => this.#paint());
    }
  }
}

const strideOf = ({ start, glide }, now) => (glide ? Math.min(1, (now - start) / glide) : 1);

const whereIs = (actor, now) => actor.from.map((from, axis) => from + (actor.to[axis] - from) * strideOf(actor, now));

/** The columns' numbers under the board, and the rows' to its left. */
function drawNumbers(pen, { width, height }, cell) {
  const [toPixels, gap] = [pen.getTransform(), 11 / cell];
  const power = 10 ** Math.max(0, Math.floor(Math.log10(NUMBER_SPACING / cell)));
  const stride = power * [1, 2, 5, 10].find((factor) => factor * power * cell >= NUMBER_SPACING);
  pen.resetTransform();
  Object.assign(pen, { font: `${11 * devicePixelRatio}px sans-serif`, fillStyle: "#949cb5", textAlign: "center", textBaseline: "middle" });
  const write = (number, x, y) => {
    const point = toPixels.transformPoint({ x, y });
    pen.fillText(number, point.x, point.y);
  };
  for (let x = 0; x < width; x += stride) write(x, x, -0.5 - gap);
  for (let y = 0; y < height; y += stride) write(y, -0.5 - gap, y);
}

function paintImage(pen, image) {
  const { width, height } = pen.canvas;
  const scale = Math.min(width / image.width, height / image.height);
  const [across, down] = [image.width * scale, image.height * scale];
  pen.reset();
  pen.imageSmoothingEnabled = scale < 3;
  pen.drawImage(image, (width - across) / 2, (height - down) / 2, across, down);
}
