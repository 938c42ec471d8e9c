// `watch SIMULATOR`: games that are played for this tab.

import { ask, follow, GONE, showTrouble } from "./api.js";
import { byId, setText } from "./dom.js";
import { WorldForm } from "./form.js";
import { ActionPad } from "./actions.js";
import { Playback } from "./playback.js";
import { FrameHistory } from "./history.js";

const REPORT_EVERY = 10; // steps, between telling the players how far the page has got
const NOTE_STEPS = 5; // compiling is announced once, and may hold up each team's first move

export class Live {
  #tab = "";
  #orders = Promise.resolve(); // each waits for the one before
  #asked = 0; // rounds: a round is one game in each panel
  #round = 0; // the one that is shown
  #seen = 0;
  #isReporting = false;

  constructor({ panels, seed, fields, colors }) {
    const hasHuman = panels.flat().some((role) => role.agent === "human");
    const about = panels.length > 1 ? `${panels.length} agents on the same world` : "";
    setText(byId("about"), hasHuman ? "Play with the keys under the board" : about);
    this.playback = new Playback(panels, hasHuman ? 16 : 6);
    this.form = new WorldForm(seed, fields, (worldOf, isNewEntry) => this.#begin(worldOf, isNewEntry));
    for (const panel of this.playback.panels) Object.assign(panel.colors, colors);
    this.pads = this.playback.panels.map(
      (panel, place) => new ActionPad(panel.part(".pad"), (turn, choice) => this.#choose(place, turn, choice)),
    );
    this.playback.onMove = () => this.#reportProgress();
    this.playback.onAgain = () => {
      this.#again(); // rather than a replay, since the code may have changed
      return true;
    };
    byId("cancel").onclick = () => this.#cancel();
    byId("new-world").onclick = async () => {
      const refusal = await this.#begin(() => this.form.nextWorld);
      if (refusal) this.form.refuse(refusal);
    };
    addEventListener("keydown", ({ key, repeat, target }) => {
      const isFree = !target.matches("button:enabled, input, a");
      if (key === "Enter" && !repeat && isFree && hasHuman && this.playback.isAtEnd) this.playback.toggle();
    });
  }

  async run() {
    await follow("tabs", (event, bytes) => this.#take(event, bytes));
    if (this.#tab) showTrouble(GONE);
    this.#endGames();
  }

  #order(name, body) {
    return (this.#orders = this.#orders.then(() => ask(`tabs/${this.#tab}/${name}`, body)));
  }

  /** Resolves to a refusal, after which the games that are shown go on. `worldOf` waits for earlier orders. */
  #begin(worldOf, isNewEntry = true) {
    if (!this.#tab) return GONE;
    const round = ++this.#asked;
    return (this.#orders = this.#orders.then(async () => {
      const { problem, ...world } = await ask(`tabs/${this.#tab}/play`, { round, ...worldOf() });
      if (problem) return problem;
      this.form.accept(world, isNewEntry);
      this.#enter(round);
    }));
  }

  async #again(andPlay = true) {
    const refusal = await this.#begin(() => this.form.world, false);
    if (refusal) this.form.refuse(refusal);
    else if (andPlay) this.playback.play();
  }

  #enter(round) {
    if (round <= this.#round) return;
    [this.#round, this.#seen] = [round, 0];
    for (const pad of this.pads) pad.clear();
    this.playback.load(this.pads.map(() => new FrameHistory()));
  }

  #cancel() {
    this.#order("cancel", {});
    this.#endGames();
  }

  #endGames() {
    this.#round = ++this.#asked; // whatever is still on its way is now out of date
    for (const pad of this.pads) pad.clear();
    for (const { history } of this.playback.panels) history.isOver = true;
    this.playback.isCancelled = true;
    this.playback.play(false);
  }

  #choose(panel, turn, choice) {
    this.#order("choose", { round: this.#round, panel, turn: turn.number, choice });
    if (this.playback.cursor !== turn.step) this.playback.seek(turn.step);
    this.playback.play();
  }

  async #reportProgress() {
    const { cursor, isOver } = this.playback;
    if (isOver || this.#isReporting || cursor < this.#seen + REPORT_EVERY) return;
    [this.#seen, this.#isReporting] = [cursor, true];
    await this.#order("seen", { round: this.#round, seen: cursor });
    this.#isReporting = false;
    this.#reportProgress();
  }

  #take(event, bytes) {
    if (event.tab) {
      this.#tab = event.tab;
      this.#again(false);
    } else if (event.panel === undefined) {
      showTrouble(event.problem);
    } else if (event.round >= this.#round) {
      this.#enter(event.round);
      this.#takeFromPanel(this.playback.panels[event.panel], this.pads[event.panel], event, bytes);
      this.playback.refresh();
    }
  }

  #takeFromPanel(panel, pad, { started, frame, turn, limit, note, over, problem }, bytes) {
    if (started) panel.history = new FrameHistory();
    const { history } = panel;
    if (frame) history.add(frame, bytes);
    if (limit) history.limit = limit;
    if (note) Object.assign(history, { note, notedAt: history.recorded });
    if (history.recorded > history.notedAt + NOTE_STEPS) history.note = "";
    if (turn) {
      history.offer({ ...turn.frame, moves: [{ agent: turn.agent, state: turn.state }] });
      const hasOthers = turn.frame.scores.length > 1;
      panel.part(".pad").dataset.whose = hasOthers ? panel.label(turn.frame, turn.agent) : "";
      pad.offer({ ...turn, step: history.recorded });
      if (this.playback.cursor < history.recorded) this.playback.play(); // others have moved first
    }
    if (over) {
      Object.assign(history, { isOver: true, problem: problem ?? "" });
      pad.clear();
    }
  }
}
