// An agent's moves and thoughts, up to the step that is shown.

import { element, format } from "./dom.js";

const MOST_LINES = 100;
const LINES_IN_A_RUSH = 14; // nobody reads more at that speed; the rest come when play slows or stops
const SHORT_STATE = 100; // characters; such a state stands in for a missing thought
const UNSHOWN_ARRAY = /<\w+ [\dx]+>/;

export class Log {
  #node;
  #list;
  #written = { history: null, step: -1, most: 0 };

  constructor(node) {
    [this.#node, this.#list] = [node, node.querySelector("ol")];
  }

  /** `linesOf(frame)` gives each line's heading, thought and state. */
  show(history, step, linesOf, isRushing) {
    step = Math.min(step, history.recorded - 1);
    const [written, most] = [this.#written, isRushing ? LINES_IN_A_RUSH : MOST_LINES];
    const goesOn = history === written.history && step >= written.step && most <= written.most;
    const [first, rows] = [Math.max(history.first, goesOn ? written.step + 1 : 0), []];
    for (let at = step; at >= first && rows.length <= most; at--) {
      rows.unshift(...linesOf(history.frame(at)).slice(0, most + 1).map((line) => row(at, line)));
    }
    if (goesOn) this.#list.append(...rows);
    else this.#list.replaceChildren(...rows);
    const isCut = this.#list.children.length > most || history.first > 0 || (goesOn && written.isCut);
    for (let extra = this.#list.children.length - most; extra > 0; extra--) this.#list.firstChild.remove();
    this.#node.querySelector(".earlier").hidden = !isCut;
    if (step !== written.step) this.#node.scrollTop = 0; // which is the newest line, as the column is reversed
    this.#written = { history, step, most, isCut };
  }
}

function row(step, { heading, thought, state = "" }) {
  const words = thought || (state.length <= SHORT_STATE && !UNSHOWN_ARRAY.test(state) ? state : "");
  const line = element("span", {}, element("b", {}, heading), " ", words);
  return element("li", { title: state }, element("small", {}, format(step)), line);
}
