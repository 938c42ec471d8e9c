// The parts of a board that do not glide: drawn once for each frame.

import { drawThing, drawWalls } from "./shapes.js";

const FLOOR = "#181c2c";
const MOST_SIDE = 1000; // in pixels; on a larger board, cells share one

export const isGround = (layer) => layer.shape === "tile" || layer.shape === "wall";

/** Teammates' beliefs about one thing share its opacity. */
const shareOf = (layer, layers) => (layer.belief ? layers.filter(({ name }) => name === layer.name).length ** -0.7 : 1);

export function drawBackground(pen, { width, height, layers }) {
  const isMaze = layers.some(({ shape, cells }) => shape === "wall" && cells.length >= 2 * (width + height));
  pen.fillStyle = FLOOR;
  for (let cell = 0; cell < width * height && !isMaze; cell++) {
    pen.beginPath();
    pen.roundRect((cell % width) - 0.47, Math.floor(cell / width) - 0.47, 0.94, 0.94, 0.13);
    pen.fill();
  }
  for (const layer of layers) {
    const [{ cells, strengths }, share] = [layer, shareOf(layer, layers)];
    if (layer.shape === "wall") drawWalls(pen, layer);
    for (let at = 0; at < cells.length && layer.shape !== "wall"; at += 2) {
      drawThing(pen, layer, cells[at], cells[at + 1], { strength: share * (strengths?.[at / 2] ?? 1) });
    }
  }
}

/** A large board as one pixel for each cell, stretched. */
export class Mosaic {
  #pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  #colors = new Map();
  #image = new ImageData(1, 1);

  draw(pen, { width, height, layers }) {
    const scale = Math.min(1, MOST_SIDE / Math.max(width, height));
    const [across, down] = [Math.ceil(width * scale), Math.ceil(height * scale)];
    if (across !== this.#image.width || down !== this.#image.height) {
      this.#image = new ImageData(across, down);
      Object.assign(this.#pen.canvas, { width: across, height: down });
    }
    new Uint32Array(this.#image.data.buffer).fill(new Uint32Array(this.#channels(FLOOR).buffer)[0]);
    for (const layer of layers) this.#blend(layer, shareOf(layer, layers), scale);
    this.#pen.putImageData(this.#image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.#pen.canvas, -0.5, -0.5, width, height);
  }

  #blend({ cells, strengths, color = "#4c8dff", shape, size = 1 }, share, scale) {
    const [{ data, width, height }, paint] = [this.#image, this.#channels(color)];
    const usual = shape === "tile" ? 0.55 : Math.min(1, 0.2 + 0.7 * size);
    for (let at = 0; at < cells.length; at += 2) {
      const x = Math.floor((cells[at] + 0.5) * scale);
      const y = Math.floor((cells[at + 1] + 0.5) * scale);
      if (x < 0 || x >= width || y < 0 || y >= height) continue;
      const opacity = share * (strengths ? (strengths[at / 2] ?? 1) : usual);
      const pixel = 4 * (y * width + x);
      for (let part = 0; part < 3; part++) data[pixel + part] += (paint[part] - data[pixel + part]) * opacity;
    }
  }

  /** Any CSS colour, as the canvas reads it. */
  #channels(color) {
    if (!this.#colors.has(color)) {
      this.#pen.fillStyle = color;
      this.#pen.fillRect(0, 0, 1, 1);
      this.#colors.set(color, this.#pen.getImageData(0, 0, 1, 1).data);
    }
    return this.#colors.get(color);
  }
}
