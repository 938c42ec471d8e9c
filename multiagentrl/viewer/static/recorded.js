// `watch RUN_FOLDER`: the report as it grows, and the recorded games.

import { ask, GONE, showTrouble } from "./api.js";
import { byId, element, say, setText, setTitle, update } from "./dom.js";
import { Playback } from "./playback.js";
import { FrameHistory } from "./history.js";

const POLL_MILLISECONDS = 1000;

export class Recorded {
  #playback = new Playback([[{ team: "" }]], 6);
  #sections = "";
  #version = ""; // changes when the run finishes, or another takes its place
  #requests = 0;
  #trusted = ""; // the simulator whose code the reader has agreed to run

  constructor() {
    byId("playback").hidden = true;
    byId("game").onchange = () => this.#replay();
  }

  async run() {
    const run = await ask(`run${location.search}`);
    showTrouble(run.problem);
    if (!run.problem) this.#show(run);
    if (run.problem !== GONE) setTimeout(() => this.run(), POLL_MILLISECONDS);
  }

  #show({ title, about, sections, games: own, baseline_games: others = [], version }) {
    setTitle(title);
    setText(byId("about"), about);
    if (sections !== this.#sections) update(byId("report"), element("div", { innerHTML: sections })); // it escapes all text
    this.#sections = sections;
    const [menu, isNew] = [byId("game"), version !== this.#version];
    const games = new Map([
      ...own.map((game) => [`${game}`, `Test game ${game}`]),
      ...others.map((game) => [`baseline/${game}`, `Test game ${game}, by the baseline`]),
    ]);
    if (!isNew && games.size === menu.length) return;
    const chosen = menu.value;
    update(menu, element("select", {}, ...[...games].map(([value, label]) => element("option", { value }, label))));
    if (games.has(chosen)) menu.value = chosen;
    [this.#version, this.#trusted] = [version, isNew ? "" : this.#trusted];
    byId("playback").hidden = !games.size;
    if (games.size && (isNew || menu.value !== chosen)) this.#replay();
  }

  async #replay() {
    const [request, path] = [++this.#requests, `replays/${byId("game").value}${location.search}`];
    this.#playback.load([new FrameHistory()]); // the last game must not stay under this one's number
    this.#offerDrawing("");
    const replay = await ask(path);
    if (request !== this.#requests) return;
    if (replay.roles) this.#playback.panels[0].cast(replay.roles);
    this.#playback.load([historyOf(replay)]);
    const draw = async () => {
      this.#trusted = replay.simulator;
      this.#offerDrawing("Playing the recorded actions again, to draw the game…");
      const drawn = await ask(path, {});
      if (request !== this.#requests) return;
      this.#offerDrawing(drawn.problem ? `This game cannot be drawn: ${drawn.problem}` : "");
      if (!drawn.problem) this.#playback.panels[0].history = historyOf(drawn);
      this.#playback.refresh();
    };
    if (replay.redrawing === "automatic" || (replay.redrawing && replay.simulator === this.#trusted)) draw();
    else if (replay.redrawing) this.#offerDrawing(`Drawing this game runs the code of ${replay.simulator}.`, draw);
  }

  #offerDrawing(words, draw = null) {
    say(byId("drawing"), words);
    if (draw) byId("drawing").append(" ", element("button", { onclick: draw }, "Draw it"));
  }
}

function historyOf({ frames = [], is_cut: isCut, unpaid = [], problem = "" }) {
  const history = Object.assign(new FrameHistory(), { isCut, unpaid, problem });
  frames.forEach((frame, step) => {
    if (frame.image === null) frame.image = frames[step - 1]?.image; // a long game keeps only some images
    history.add(frame);
  });
  return Object.assign(history, { isOver: true });
}
