// A person's actions, as buttons and as keys.

import { element } from "./dom.js";

const KEY_NAMES = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", " ": "Space" };
const REPEAT_MILLISECONDS = 130; // for a key that is held down
const MOST_BUTTONS = 400;
const MOST_EARLY_KEYS = 2;
// An arrow that is not legal yet, pressed while moving the other way, is taken at the next few squares.
const MOVING_MILLISECONDS = 1000;
const MOST_STEPS_TO_A_TURN = 3;

const axisOf = (key) => ({ ArrowUp: "y", ArrowDown: "y", ArrowLeft: "x", ArrowRight: "x" })[key];

export class ActionPad {
  #node;
  #choose;
  #turn = null; // the latest; it stays after the move, so that the buttons do not flicker
  #isInGame = false;
  #isWaiting = false;
  #early = []; // keys that were pressed before their turn came
  #last = { key: "", time: -Infinity }; // the latest move
  #wish = null; // a turn that waits for its junction
  #timer = 0;

  /** `choose(turn, place)` makes the move. */
  constructor(node, choose) {
    [this.#node, this.#choose] = [node, choose];
    addEventListener("keydown", (event) => this.#onKey(event));
  }

  clear() {
    [this.#isInGame, this.#isWaiting, this.#wish, this.#last] = [false, false, null, { key: "", time: -Infinity }];
    for (const button of this.#node.children) button.disabled = true;
  }

  offer(turn) {
    if (!this.#isInGame) this.#early = []; // they were pressed after the last game
    this.#isInGame = true;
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
    while (this.#isWaiting && this.#early.length) this.#press(this.#early.shift());
    clearTimeout(this.#timer);
    if (this.#wish) this.#timer = setTimeout(() => this.#approach(), REPEAT_MILLISECONDS);
  }

  #placeOf(key) {
    return this.#turn?.choices.findIndex((choice) => choice.key === key) ?? -1;
  }

  #isLegal(key) {
    return Boolean(this.#turn.choices[this.#placeOf(key)]?.legal);
  }

  /** The game's keys never scroll the page, even once it is over. */
  #onKey(event) {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const isTaken = event.target.matches(axisOf(key) ? "input[type=text], input[type=range]" : "input[type=text]");
    if (key === "Escape") event.target.blur?.();
    if (isTaken || event.ctrlKey || event.metaKey || event.altKey || this.#placeOf(key) < 0) return;
    event.preventDefault();
    event.target.blur?.(); // or Space would also press whichever button has the focus
    if (event.repeat && this.#wish?.key === key) this.#wish.steps = MOST_STEPS_TO_A_TURN;
    else if (event.repeat && (!this.#isWaiting || performance.now() - this.#last.time < REPEAT_MILLISECONDS)) return;
    else if (this.#isWaiting) this.#press(key);
    else if (this.#early.length < MOST_EARLY_KEYS) this.#early.push(key);
  }

  #press(key) {
    const { key: last, time } = this.#last;
    const isTurning = axisOf(key) && axisOf(last) && axisOf(key) !== axisOf(last) && performance.now() - time < MOVING_MILLISECONDS;
    this.#wish = { key, steps: isTurning ? MOST_STEPS_TO_A_TURN : 0 };
    this.#approach();
  }

  /** Makes the wished move if it is legal, and otherwise goes straight on. */
  #approach() {
    const wish = this.#wish;
    if (!wish || !this.#isWaiting) return;
    const goesOn = !this.#isLegal(wish.key) && wish.steps-- > 0 && this.#isLegal(this.#last.key);
    if (!goesOn) this.#wish = null;
    this.#move(this.#placeOf(goesOn ? this.#last.key : wish.key));
  }

  #move(place) {
    if (!this.#isWaiting || !this.#turn.choices[place]?.legal) return;
    [this.#isWaiting, this.#last] = [false, { key: this.#turn.choices[place].key, time: performance.now() }];
    this.#choose(this.#turn, place);
  }
}
