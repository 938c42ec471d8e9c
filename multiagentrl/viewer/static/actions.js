// A person's actions, as buttons and as keys.

import { element } from "./dom.js";

const KEY_NAMES = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", " ": "Space" };
const REPEAT_MILLISECONDS = 130; // for a key that is held down
const MOST_BUTTONS = 400;

export class ActionPad {
  #node;
  #choose;
  #turn = null; // the latest; it stays after the move, so that the buttons do not flicker
  #isWaiting = false;
  #early = []; // keys that were pressed before their turn came
  #lastPress = 0;

  /** `choose(turn, place)` makes the move. */
  constructor(node, choose) {
    [this.#node, this.#choose] = [node, choose];
    addEventListener("keydown", (event) => this.#onKey(event));
  }

  clear() {
    [this.#turn, this.#isWaiting, this.#early] = [null, false, []];
    for (const button of this.#node.children) button.disabled = true;
  }

  offer(turn) {
    const names = (own) => JSON.stringify(own?.choices.map(({ label, key }) => [label, key]));
    if (names(turn) !== names(this.#turn)) {
      const buttons = turn.choices.slice(0, MOST_BUTTONS).map(({ label, key }, place) => {
        const cap = key ? element("kbd", {}, KEY_NAMES[key] ?? key.toUpperCase()) : "";
        return element("button", { onclick: () => this.#move(place) }, cap, " ", label === key ? "" : label);
      });
      this.#node.replaceChildren(...buttons);
    }
    [...this.#node.children].forEach((button, place) => (button.disabled = !turn.choices[place].legal));
    [this.#turn, this.#isWaiting, this.#node.hidden] = [turn, true, false];
    while (this.#isWaiting && this.#early.length) this.#move(this.#placeOf(this.#early.shift()));
  }

  #placeOf(key) {
    return this.#turn?.choices.findIndex((choice) => choice.key === key) ?? -1;
  }

  #onKey(event) {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const isTyping = event.target.matches("input[type=text]");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || this.#placeOf(key) < 0) return;
    event.preventDefault();
    event.target.blur?.(); // or Space would also press whichever button has the focus
    if (event.repeat && (!this.#isWaiting || event.timeStamp - this.#lastPress < REPEAT_MILLISECONDS)) return;
    this.#lastPress = event.timeStamp;
    if (this.#isWaiting) this.#move(this.#placeOf(key));
    else this.#early.push(key);
  }

  #move(place) {
    if (!this.#isWaiting || !this.#turn.choices[place]?.legal) return;
    this.#isWaiting = false;
    this.#choose(this.#turn, place);
  }
}
