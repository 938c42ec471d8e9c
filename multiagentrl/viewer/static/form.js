// The seed and the simulator's options. A world is `{ seed, options }`, all as text,
// with only the options that have been typed. The others follow the simulator's defaults as those change.

import { byId, element, say } from "./dom.js";

const textOf = (input) => (input.type === "text" ? input.value : input.checked ? "True" : "False");

export class WorldForm {
  world; // that is being played
  #played; // the same, with every option as the simulator has it
  #inputs;
  #site; // what was asked for at the start, which tells this viewer from an earlier one at its address

  /** `begin(world)` starts games, and resolves to a refusal if there is one. */
  constructor(seed, fields, begin) {
    this.#site = JSON.stringify([document.title, seed, fields]);
    this.#inputs = [{ name: "seed", value: seed, hint: "Decides the world and every draw." }, ...fields].map(
      ({ name, value, hint, is_flag: isFlag }) => {
        const kind = isFlag ? { type: "checkbox", checked: value === "True" } : { type: "text", value };
        const input = element("input", { name, placeholder: "default", spellcheck: false, ...kind });
        byId("fields").append(element("label", { title: hint }, name.replaceAll("_", " "), input));
        return input;
      },
    );
    const first = { seed, options: {} };
    this.#played = this.#with(this.#inputs, first);
    const remembered = () => (history.state?.site === this.#site ? history.state.world : first);
    this.world = remembered();
    addEventListener("popstate", () => begin(remembered, false));
    byId("world").onchange = async ({ target }) => {
      const [text, typed] = [textOf(target), target.cloneNode()];
      this.#mark(target, await begin(() => this.#with([typed], this.world)), text);
    };
    byId("world").onsubmit = (event) => {
      event.preventDefault();
      document.activeElement.blur(); // so that keys play again
    };
  }

  /** `world`, with the values of these inputs. */
  #with(inputs, world) {
    const changed = { ...world, options: { ...world.options } };
    for (const input of inputs) {
      if (input.name === "seed") changed.seed = textOf(input);
      else changed.options[input.name] = textOf(input);
    }
    return changed;
  }

  get nextWorld() {
    return { ...this.world, seed: String(BigInt(this.world.seed) + 1n) };
  }

  /** The server has begun this world. The browser's history keeps it for Reload and Back. */
  accept(typed, played, isNewEntry) {
    const world = { ...typed, seed: played.seed };
    const isChanged = JSON.stringify(world) !== JSON.stringify(this.world);
    if (isChanged && isNewEntry) history.pushState({ site: this.#site, world }, "");
    const isBeingTyped = (input) => input === document.activeElement && textOf(input) !== valueIn(this.#played, input);
    this.#show(played, this.#inputs.filter((input) => !isBeingTyped(input)));
    [this.world, this.#played] = [world, played];
  }

  #show(world, inputs) {
    for (const input of inputs) {
      if (input.type === "text") input.value = valueIn(world, input);
      else input.checked = valueIn(world, input) === "True";
    }
  }

  /** A refused field goes back to what is being played. */
  #mark(edited, refusal, text) {
    const kept = valueIn(this.#played, edited) || "the default";
    this.refuse(refusal && `${edited.name} = ${text} was refused: ${refusal}\nStill playing with ${kept}.`, edited);
    if (textOf(edited) === text) this.#show(this.#played, [edited]);
  }

  refuse(words, edited = null) {
    for (const input of this.#inputs) input.setAttribute("aria-invalid", Boolean(words) && input === edited);
    say(byId("refusal"), words);
    if (words) byId("world").scrollIntoView({ block: "nearest" });
  }
}

const valueIn = (world, { name }) => (name === "seed" ? world.seed : (world.options[name] ?? ""));
