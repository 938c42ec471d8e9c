// Names what has appeared on the boards.

import { element } from "./dom.js";
import { drawThing } from "./shapes.js";

const MOST_NAMES = 24;
const ICON = 22; // pixels, as in viewer.css

export class Legend {
  #card;
  #names = new Set();

  constructor(card) {
    this.#card = card;
  }

  clear() {
    this.#names.clear();
    this.#card.querySelector("p").replaceChildren();
    this.#card.hidden = true;
  }

  note(layers) {
    for (const layer of layers) {
      const isKnown = this.#names.has(layer.name) || this.#names.size === MOST_NAMES;
      if (isKnown || !layer.cells.length || layer.shape === "wall") continue;
      this.#names.add(layer.name);
      const side = Math.round(ICON * devicePixelRatio);
      const icon = element("canvas", { width: side, height: side });
      const pen = icon.getContext("2d");
      pen.setTransform(0.85 * side, 0, 0, -0.85 * side, side / 2, side / 2);
      drawThing(pen, { ...layer, heading: 0 }, 0, 0, { size: Math.min(0.9, 0.2 + (layer.size ?? 1)) });
      this.#card.querySelector("p").append(element("span", {}, icon, layer.name));
      this.#card.hidden = false;
    }
  }
}
