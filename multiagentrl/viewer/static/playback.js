// The clock that all panels share, and the controls that move it.

import { Chart } from "./chart.js";
import { byId, format, setText } from "./dom.js";
import { Legend } from "./legend.js";
import { Panel } from "./panel.js";

const SPEEDS = [1, 2, 4, 6, 10, 16, 30, 60, 120, 250, 500, 1000]; // steps a second
const RUSH = 10; // above this speed only the boards keep up; the words and the chart come at intervals
const WORDS_MILLISECONDS = 200;
const MOST_LINES = 12;

/** Panels of one agent are told apart by their training, or else by their places. */
function distinctNames(panels) {
  const lengthened = (names, more) => names.map((name, place) => (names.indexOf(name) === names.lastIndexOf(name) ? name : name + more(place)));
  const trained = lengthened(panels.map(({ name }) => name), (place) => (panels[place].training ? ` (${panels[place].training})` : ""));
  return lengthened(trained, (place) => `, panel ${place + 1}`);
}

export class Playback {
  cursor = 0;
  isPlaying = false;
  isCancelled = false;
  onMove = () => {};
  onAgain = null; // plays the game afresh, and resolves to whether it has begun. Without it, the same frames are shown again
  mayBeOld = false; // whether the code may have been edited since the first frames were played
  #legend = new Legend(byId("legend"));
  #chart = new Chart(byId("chart"), byId("chart-keys"));
  #owed = 0; // steps that are due
  #interval = 0;
  #lastTick = 0;
  #lastWords = 0;
  #wordsTimer = 0;
  #isScheduled = false;

  /** `rolesByPanel` holds each panel's roles. */
  constructor(rolesByPanel, speed) {
    this.panels = rolesByPanel.map((roles, place) => new Panel(roles, place, rolesByPanel.length === 1, this.#legend));
    byId("panels").replaceChildren(...this.panels.map((panel) => panel.node));
    byId("playback").hidden = false;
    Object.assign(byId("speed"), { max: SPEEDS.length - 1, value: SPEEDS.indexOf(speed) });
    byId("speed").oninput = () => this.#drawControls();
    byId("progress").oninput = (event) => {
      if (this.panels.some((panel) => panel.hasHuman)) this.play(false); // or it would run back to their turn
      this.seek(event.target.valueAsNumber);
    };
    byId("start").onclick = () => this.toggle();
    byId("step").onclick = async () => {
      this.play(false);
      if (this.mayBeOld && !this.cursor && !(await this.onAgain())) return;
      this.#owed = Math.floor(this.#owed) + 1;
    };
    this.refresh();
  }

  get #histories() {
    return this.panels.map((panel) => panel.history);
  }

  get #speed() {
    return SPEEDS[byId("speed").valueAsNumber];
  }

  get isOver() {
    return this.#histories.every((history) => history.isOver);
  }

  /** The last step that every panel can show. */
  get #edge() {
    const lengths = this.#histories.filter((history) => this.isOver || !history.isOver).map((history) => history.length);
    return Math.max(0, (this.isOver ? Math.max : Math.min)(...lengths) - 1);
  }

  get isAtEnd() {
    return this.isOver && this.cursor >= this.#edge;
  }

  load(histories) {
    this.panels.forEach((panel, place) => (panel.history = histories[place]));
    this.isCancelled = false;
    this.#legend.clear();
    this.seek(0);
  }

  seek(step) {
    this.cursor = Math.max(Math.min(step, this.#edge), ...this.#histories.map((history) => history.first));
    this.#owed = this.#interval = 0;
    this.refresh();
  }

  play(isPlaying = true) {
    if (isPlaying !== this.isPlaying) this.#owed = isPlaying ? 1 : 0;
    [this.isPlaying, this.#lastWords] = [isPlaying, 0];
    this.refresh();
  }

  async toggle() {
    if (this.isPlaying) return this.play(false);
    if (this.isAtEnd || this.isCancelled || (this.mayBeOld && !this.cursor)) {
      if (!this.onAgain) this.seek(0);
      else if (!(await this.onAgain())) return;
    }
    this.play();
  }

  /** Draws at the next chance, however often it is called. */
  refresh() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    requestAnimationFrame((now) => {
      this.#isScheduled = false;
      this.#advance(now);
      this.#draw(now);
      if (this.isPlaying && this.cursor < this.#edge) this.refresh();
    });
  }

  #advance(now) {
    if (this.isPlaying) this.#owed += (Math.min(now - this.#lastTick, 200) * this.#speed) / 1000;
    this.#lastTick = now;
    const steps = Math.max(0, Math.min(Math.floor(this.#owed), this.#edge - this.cursor));
    this.cursor += steps;
    this.#owed -= steps;
    if (steps) this.#interval = steps === 1 ? 1000 / this.#speed : 0;
    if (this.isPlaying && this.cursor >= this.#edge) this.#owed = 1; // the next is shown as soon as it comes
    if (this.isAtEnd) [this.isPlaying, this.#owed] = [false, 0];
  }

  #draw(now) {
    const { cursor, isCancelled } = this;
    for (const history of this.#histories) history.forgetBefore(cursor);
    for (const panel of this.panels) panel.showPicture(cursor, this.#interval);
    this.onMove();
    const isRushing = this.isPlaying && this.#speed > RUSH;
    clearTimeout(this.#wordsTimer);
    if (isRushing && now - this.#lastWords < WORDS_MILLISECONDS) {
      this.#wordsTimer = setTimeout(() => this.refresh(), WORDS_MILLISECONDS);
      return;
    }
    this.#lastWords = now;
    for (const panel of this.panels) panel.showWords(cursor, isRushing, isCancelled);
    this.#chart.show(this.#lines(), cursor);
    this.#drawControls();
  }

  /** A line for each panel. In the only panel, one for each team, or for each agent if teammates differ. */
  #lines() {
    const names = distinctNames(this.panels);
    const lines = this.panels.map(({ team, history }, place) => ({ name: names[place], scores: history.scores.get(team) ?? [] }));
    const [panel] = this.panels;
    const { team: own, history } = panel;
    if (lines.length > 1) return lines;
    if (history.splitTeams.has(own) && history.seatScores.size && !history.hasManySeats) {
      const frame = history.frame(history.length - 1);
      const nameOf = (agent) => (frame.scores.some((one) => one.agent === agent) ? panel.label(frame, agent) : agent);
      return [...history.seatScores].map(([agent, scores]) => ({ name: nameOf(agent), scores }));
    }
    const teams = [...new Set([own, ...history.scores.keys()])].filter((team) => !history.unpaid.includes(team));
    if (history.scores.size < 2) return teams.length ? lines : [];
    return teams.slice(0, MOST_LINES).map((name) => ({ name, scores: history.scores.get(name) ?? [] }));
  }

  #drawControls() {
    const [edge, progress, speed] = [this.#edge, byId("progress"), byId("speed")];
    const limit = this.isOver ? 0 : Math.max(...this.#histories.map((history) => history.limit));
    const total = Math.max(edge, limit);
    Object.assign(progress, { max: total, value: this.cursor });
    progress.style.setProperty("--at", `${(100 * this.cursor) / (total || 1)}%`);
    progress.style.setProperty("--ready", `${(100 * edge) / (total || 1)}%`);
    speed.style.setProperty("--at", `${(100 * speed.value) / speed.max}%`);
    const isKnown = (this.isOver && !this.isCancelled) || limit >= Math.max(1, edge);
    setText(byId("position"), `Step ${format(this.cursor)}${isKnown ? ` of ${format(total)}` : ""}`);
    setText(byId("rate"), `${format(this.#speed)}/s`);
    setText(byId("start"), this.isPlaying ? "Pause" : this.isAtEnd && !this.isCancelled ? "Restart" : "Start");
    byId("start").classList.toggle("playing", this.isPlaying);
    byId("step").disabled = this.isAtEnd || this.isCancelled;
    byId("cancel").disabled = this.isAtEnd || this.isCancelled;
  }
}
