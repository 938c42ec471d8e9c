// One game: its board, its score, and what its agents think.

import { Board } from "./board.js";
import { byId, element, precise, say, seriesClass, setText } from "./dom.js";
import { Log } from "./log.js";
import { FrameHistory } from "./history.js";
import { showScores } from "./scoreboard.js";

export class Panel {
  history = new FrameHistory();
  colors = Object.create(null); // by agent: what its pieces look like
  #shown = null;

  constructor(roles, place, isAlone, legend) {
    this.node = byId("panel").content.firstElementChild.cloneNode(true);
    this.node.classList.add(seriesClass(place));
    Object.assign(this, { isAlone, legend });
    this.board = new Board(this.part("canvas"));
    this.log = new Log(this.part(".log"));
    this.cast(roles);
  }

  /** The panel is named after the first of `roles`. */
  cast(roles) {
    const [own = { team: "" }, ...others] = roles;
    Object.assign(this, { team: own.team, name: own.agent || own.team, training: own.training, isHuman: own.agent === "human" });
    this.hasHuman = roles.some((role) => role.agent === "human");
    this.node.classList.toggle("human", this.hasHuman);
    setText(this.part(".name"), this.name);
    const training = ({ training }) =>
      training ? [" (", element("span", { className: training === "untrained" ? training : "" }, training), ")"] : [];
    const rivals = others.slice(0, 4).flatMap((role) => [` · ${role.team}: ${role.agent}`, ...training(role)]);
    this.part(".roles").replaceChildren(own.team, ...training(own), ...rivals);
  }

  part(selector) {
    return this.node.querySelector(selector);
  }

  /** A game that has ended stays at its last step. */
  #at(cursor) {
    const step = Math.min(cursor, this.history.length - 1);
    return { step, frame: step < 0 ? null : this.history.frame(step) };
  }

  showWords(cursor, isRushing, isCancelled) {
    const [{ history }, { step, frame }] = [this, this.#at(cursor)];
    const waiting = isCancelled ? "Cancelled" : history.problem ? "Failed" : history.note || "Starting…";
    say(this.part(".waiting"), frame ? "" : waiting);
    this.part(".waiting").classList.toggle("busy", !history.isOver);
    const isStalled = frame && !history.isOver && step === history.recorded - 1 && !history.preview;
    say(this.part(".stalled"), isStalled ? history.note || "Thinking…" : "");
    const failure = step < history.length - 1 ? `fails at step ${precise(history.recorded)}` : "failed";
    say(this.part(".problem"), history.problem);
    showScores(this, frame, (agent) => this.label(frame, agent), history.problem ? failure : isCancelled ? "cancelled" : "");
    this.log.show(history, step, (earlier) => this.#linesOf(earlier), isRushing);
    const reports = frame?.endings.filter((ending) => ending.report && this.#isHeard(frame, ending)) ?? [];
    say(this.part(".final"), reports.map((ending) => this.#who(frame, ending) + ending.report).join("\n"));
    const given = [["world", frame?.world], ["time", frame?.time], ...Object.entries(frame?.figures ?? {})];
    const readings = given.filter(([, value]) => value !== undefined && value !== null);
    const reading = ([name, value]) => element("li", {}, `${name} `, element("b", {}, typeof value === "string" ? value : precise(value)));
    this.part(".readings").replaceChildren(...readings.map(reading));
    const cut = history.isCut && frame?.endings.length ? "The recording skips to the end. " : "";
    setText(this.part("figcaption"), cut + (frame?.board?.caption ?? ""));
  }

  /** `interval` is the time until the next step, in milliseconds; 0 after a jump. */
  showPicture(cursor, interval) {
    const { step, frame } = this.#at(cursor);
    if (frame === this.#shown && (frame?.board || frame?.image)) return; // words may gain a reward
    this.#shown = frame;
    if (!frame) return void (this.part("canvas").hidden = this.part(".text").hidden = true);
    const grid = this.history.board(step);
    if (grid) {
      const takesTurns = frame.moves.length < frame.scores.length; // a move may then last until the next
      this.board.showGrid(grid, Math.min(260, interval * (takesTurns ? 2 : 1)));
      this.legend.note(grid.layers);
    } else if (frame.image) {
      this.board.showImage(frame.image);
    }
    const text = this.part(".text");
    text.hidden = Boolean(grid || frame.image);
    this.part("canvas").hidden = !text.hidden;
    text.classList.toggle("wrapped", frame.text === undefined);
    if (!text.hidden) {
      setText(text, frame.text ?? this.#statesAt(step));
      text.parentElement.style.setProperty("--aspect", 1.6);
    }
  }

  /** The last frame has no moves, and so no states of its own. */
  #statesAt(step) {
    const frame = this.history.frame(step);
    if (frame.endings.length) return step > this.history.first ? `The game is over. Its last decision:\n\n${this.#statesAt(step - 1)}` : "";
    const describe = ({ agent, state, action, reward }) =>
      [this.#who(frame, { agent }), `state   ${state}`, action !== undefined && `action  ${action}`, reward !== undefined && `reward  ${precise(reward)}`];
    return frame.moves.map((move) => describe(move).filter(Boolean).join("\n")).join("\n\n");
  }

  #linesOf(frame) {
    const isDuel = frame.scores.length === 2 && (this.isAlone || this.hasHuman);
    const moves = frame.moves.filter((move) => isDuel || this.#isOwn(frame, move) || (move.thought && this.isAlone));
    const endings = frame.endings.filter((ending) => ending.thought && this.#isHeard(frame, ending));
    const hasPicture = Boolean(frame.board || frame.image || frame.text);
    return [...moves, ...endings].map((one) => ({ ...one, who: this.#who(frame, one), hasPicture }));
  }

  #isOwn(frame, { agent }) {
    return teamOf(frame, agent) === this.team;
  }

  #isHeard(frame, one) {
    return this.isAlone || this.#isOwn(frame, one);
  }

  #who(frame, one) {
    const isOnly = frame.scores.filter((score) => score.team === this.team).length === 1;
    return isOnly && this.#isOwn(frame, one) && !this.colors[one.agent] ? "" : `${this.label(frame, one.agent)}: `;
  }

  /** The shortest name that tells the agent from the others. */
  label(frame, agent) {
    const team = teamOf(frame, agent);
    if (this.colors[agent]) return `${agent} (${this.colors[agent]})`;
    if (/^\D/.test(agent)) return agent;
    return frame.scores.filter((score) => score.team === team).length === 1 ? team : `${team} ${agent}`;
  }
}

const teamOf = (frame, agent) => frame.scores.find((score) => score.agent === agent)?.team;
