// The parts of a board that do not glide: drawn once for each frame.

import { drawThing, drawWalls } from "./shapes.js";

const FLOOR = "#181c2c";
const MOST_PIXELS = 4e6;

export const isGround = (layer) => layer.shape === "tile" || layer.shape === "wall";

export function drawScenery(pen, { width, height }, layers, isCoarse) {
  pen.fillStyle = FLOOR;
  if (isCoarse) {
    pen.fillRect(-0.5, -0.5, width, height);
  } else if (!layers.some((layer) => layer.shape === "wall" && layer.cells.length >= 2 * (width + height))) {
    pen.beginPath(); // a maze needs no floor to show where its cells are
    for (let x = 0; x < width; x++) {
      for (let y = 0; y < height; y++) pen.roundRect(x - 0.47, y - 0.47, 0.94, 0.94, 0.13);
    }
    pen.fill();
  }
  for (const layer of layers) {
    // Teammates' beliefs about one thing share its opacity.
    const share = layer.belief ? 1 / layers.filter(({ name }) => name === layer.name).length ** 0.7 : 1;
    if (isCoarse && width * height <= MOST_PIXELS) drawPixels(pen, width, height, layer, share);
    else if (layer.shape === "wall") drawWalls(pen, layer);
    else drawEach(pen, layer, share);
  }
}

function drawEach(pen, layer, share) {
  const { cells, strengths } = layer;
  for (let at = 0; at < cells.length; at += 2) {
    drawThing(pen, layer, cells[at], cells[at + 1], { strength: share * (strengths?.[at / 2] ?? 1) });
  }
}

/** One pixel for each cell, stretched: a large board then costs no more than a small one. */
function drawPixels(pen, width, height, { cells, strengths, color, shape, size = 1 }, share) {
  const image = new ImageData(width, height);
  const opacity = 255 * share * (strengths ? 1 : shape === "tile" ? 0.7 : Math.min(1, 0.25 + size * 0.75));
  for (let at = 0; at < cells.length; at += 2) {
    const x = Math.round(cells[at]);
    const y = Math.round(cells[at + 1]);
    if (x >= 0 && x < width) image.data[4 * (y * width + x) + 3] = opacity * (strengths?.[at / 2] ?? 1);
  }
  const stencil = new OffscreenCanvas(width, height).getContext("2d");
  stencil.putImageData(image, 0, 0);
  Object.assign(stencil, { globalCompositeOperation: "source-in", fillStyle: color });
  stencil.fillRect(0, 0, width, height);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(stencil.canvas, -0.5, -0.5);
}
