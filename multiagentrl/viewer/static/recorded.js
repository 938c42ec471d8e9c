// `watch RUN_FOLDER`: the report as it grows, and the recorded games.

import { ask, showTrouble } from "./api.js";
import { byId, element, setText } from "./dom.js";
import { Playback } from "./playback.js";
import { FrameHistory } from "./history.js";

const POLL_MILLISECONDS = 1000;

export class Recorded {
  #agents;
  #playback = null;
  #sections = "";

  constructor({ agents }) {
    this.#agents = new Map(Object.entries(agents));
    byId("game").onchange = () => this.#replay();
  }

  async run() {
    const run = await ask("run");
    showTrouble(run.problem);
    if (!run.problem) this.#show(run);
    if (!run.is_finished) setTimeout(() => this.run(), POLL_MILLISECONDS);
  }

  #show({ about, sections, games, is_finished: isFinished }) {
    setText(byId("about"), about + (isFinished && !games.length ? " · no games were recorded" : ""));
    if (sections !== this.#sections) byId("report").innerHTML = this.#sections = sections; // the report escapes all text
    const menu = byId("game");
    if (games.length === menu.length) return;
    const chosen = menu.value;
    menu.replaceChildren(...games.map((game) => element("option", { value: game }, `Test game ${game}`)));
    if (chosen) menu.value = chosen;
    else this.#replay();
  }

  async #replay() {
    const game = byId("game").value;
    const { frames, is_cut: isCut, problem } = await ask(`replays/${game}`);
    showTrouble(problem);
    if (problem || game !== byId("game").value) return;
    const history = new FrameHistory();
    for (const frame of frames) history.add(frame);
    const roles = [...history.scores.keys()].map((team) => ({ team, agent: this.#agents.get(team) ?? "" }));
    this.#playback ??= new Playback([roles], 6);
    this.#playback.load([Object.assign(history, { isCut, isOver: true })]);
  }
}
