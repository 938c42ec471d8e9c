// An agent's moves and thoughts, up to the step that is shown.

import { element, format } from "./dom.js";

const MOST_LINES = 200;
const LINES_AFTER_JUMP = 20; // at high speed nobody reads more; the rest come when play stops

export class Log {
  #list;
  #tape = null;
  #step = -1; // the last that has been written
  #isShort = false;

  constructor(list) {
    this.#list = list;
  }

  /** `linesOf(frame)` gives each line's heading, thought and state. */
  show(tape, step, linesOf, isRushing) {
    step = Math.min(step, tape.recorded - 1);
    const isNear = tape === this.#tape && step >= this.#step && step - this.#step <= LINES_AFTER_JUMP;
    const goesOn = isNear && (isRushing || !this.#isShort);
    const most = isRushing && !goesOn ? LINES_AFTER_JUMP : MOST_LINES;
    const rows = [];
    for (let at = step; at >= Math.max(tape.first, goesOn ? this.#step + 1 : 0) && rows.length < most; at--) {
      rows.unshift(...linesOf(tape.frame(at)).slice(0, most).map((line) => row(at, line)));
    }
    if (goesOn) this.#list.append(...rows);
    else this.#list.replaceChildren(...rows);
    for (let extra = this.#list.children.length - MOST_LINES; extra > 0; extra--) this.#list.firstChild.remove();
    [this.#tape, this.#step, this.#isShort] = [tape, step, goesOn ? this.#isShort : isRushing];
  }
}

function row(step, { heading, thought, state = "" }) {
  const words = element("span", { className: thought ? "" : "bare" }, element("b", {}, heading), " ", thought);
  return element("li", { title: state }, element("small", {}, format(step)), words);
}
