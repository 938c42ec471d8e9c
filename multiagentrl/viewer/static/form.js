// The seed and the simulator's options.

import { byId, element } from "./dom.js";

export class WorldForm {
  #inputs;

  /** `apply` is called whenever a field has been changed. */
  constructor(seed, fields, apply) {
    this.#inputs = [{ name: "seed", value: seed, hint: "Decides the world and every draw." }, ...fields].map(
      ({ name, value, hint, is_flag: isFlag }) => {
        const kind = isFlag ? { type: "checkbox", checked: value === "True" } : { type: "text", value };
        const input = element("input", { name, placeholder: "default", spellcheck: false, ...kind });
        byId("fields").append(element("label", { title: hint }, name.replaceAll("_", " "), input));
        return input;
      },
    );
    byId("world").onchange = () => apply();
    byId("world").onsubmit = (event) => {
      event.preventDefault();
      document.activeElement.blur(); // so that keys play again
    };
  }

  nextSeed() {
    const [seed] = this.#inputs;
    seed.value = /^\s*-?\d+\s*$/.test(seed.value) ? BigInt(seed.value) + 1n : 0;
  }

  read() {
    const [seed, ...options] = this.#inputs;
    const text = (input) => (input.type === "text" ? input.value : input.checked ? "True" : "False");
    return { seed: seed.value, options: Object.fromEntries(options.map((input) => [input.name, text(input)])) };
  }
}
