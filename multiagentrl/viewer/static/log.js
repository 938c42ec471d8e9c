// An agent's decisions and thoughts, up to the step that is shown.

import { element, format, precise, update } from "./dom.js";

const MOST_LINES = 100;
const LINES_IN_A_RUSH = 14; // nobody reads more at that speed; the rest come when play slows or stops
const SHORT_STATE = 60; // characters

export class Log {
  #node;
  #shown = { step: -1, lines: "" };

  constructor(node) {
    this.#node = node;
  }

  /** `linesOf(frame)` gives its moves and endings, each with `who` it is of. */
  show(history, step, linesOf, isRushing) {
    step = Math.min(step, history.recorded - 1);
    const [most, lines] = [isRushing ? LINES_IN_A_RUSH : MOST_LINES, []];
    for (let at = step; at >= history.first && lines.length <= most; at--) {
      lines.unshift(...linesOf(history.frame(at)).slice(0, most + 1).map((line) => ({ ...line, step: at })));
    }
    const shown = { step, lines: JSON.stringify(lines) };
    if (shown.lines !== this.#shown.lines) update(this.#node.querySelector("ol"), element("ol", {}, ...lines.slice(-most).map(row)));
    this.#node.querySelector(".earlier").hidden = lines.length <= most && !history.first;
    if (step !== this.#shown.step) this.#node.scrollTop = 0; // which is the newest line, as the column is reversed
    this.#shown = shown;
  }
}

function row({ step, who, state = "", action, reward, thought, hasPicture }) {
  const isShort = state.length <= SHORT_STATE;
  const parts = [
    state && (isShort || !hasPicture) && ["state ", element("span", { className: "value" }, isShort ? state : `${state.slice(0, SHORT_STATE)}…`)],
    action !== undefined && ["action ", element("b", {}, action)],
    reward !== undefined && ["reward ", element("span", { className: "value" }, precise(reward))],
  ].filter(Boolean);
  const decision = parts.flatMap((part, place) => [place ? " " : "", element("span", { className: "part" }, ...part, place < parts.length - 1 ? " ·" : "")]);
  const line = element("span", {}, who, ...decision, thought ? element("p", {}, thought) : "");
  return element("li", { title: state }, element("small", {}, format(step)), line);
}
