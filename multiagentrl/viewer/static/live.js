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
  #hasOwnCode;

  constructor({ panels, seed, fields, colors, has_own_code: hasOwnCode }) {
    this.#hasOwnCode = hasOwnCode;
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
    this.playback.onAgain = () => this.#again(false);
    // A person never presses Start, but comes back from the editor.
    addEventListener("focus", () => hasHuman && this.playback.mayBeOld && this.#again(true));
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
  #begin(worldOf, isNewEntry = true, waits = !this.playback.isPlaying) {
    if (!this.#tab) return GONE;
    const round = ++this.#asked;
    this.form.refuse("");
    this.playback.mayBeOld = false;
    return (this.#orders = this.#orders.then(async () => {
      const world = worldOf();
      const { problem, ...played } = await ask(`tabs/${this.#tab}/play`, { round, ...world });
      if (round < this.#round) return; // it was cancelled
      this.playback.mayBeOld = this.#hasOwnCode && round === this.#asked && (waits || Boolean(problem) || this.playback.panels[0].hasHuman);
      if (problem && !this.#round) this.#endGames();
      if (problem) return problem;
      this.form.accept(world, played, isNewEntry);
      this.#enter(round);
    }));
  }

  /** The same world, with the code as it now is. It `waits` if it will not be shown at once. */
  async #again(waits) {
    const refusal = await this.#begin(() => this.form.world, false, waits);
    if (refusal) this.form.refuse(refusal);
    return !refusal && !this.playback.isCancelled;
  }

  #enter(round) {
    if (round <= this.#round) return;
    [this.#round, this.#seen] = [round, 0];
    for (const pad of this.pads) pad.clear();
    this.playback.load(this.pads.map(() => new FrameHistory()));
  }

  #cancel() {
    ask(`tabs/${this.#tab}/cancel`, {}); // at once, since an order may be waiting for a simulator that is stuck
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
    this.playback.mayBeOld = false;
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
      this.#again(true);
    } else if (event.panel === undefined) {
      showTrouble(event.problem);
    } else if (event.round >= this.#round) {
      this.#enter(event.round);
      this.#takeFromPanel(this.playback.panels[event.panel], this.pads[event.panel], event, bytes);
      this.playback.refresh();
    }
  }

  #takeFromPanel(panel, pad, { frame, turn, limit, note, over, problem }, bytes) {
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
