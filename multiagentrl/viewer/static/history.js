// One game's frames as they were sent, and any of them in full. frame_encoder.py is the other half.

export const MOST_SEATS = 8; // that are listed and drawn one by one
const KEPT_BYTES = 48e6; // past this, the start of a long game is forgotten

export class FrameHistory {
  first = 0; // the earliest step that is still kept
  limit = 0; // the simulator's step limit, if it has one
  isOver = false;
  isCut = false; // whether steps are missing before the last
  note = ""; // why the game may keep us waiting
  notedAt = 0;
  problem = "";
  preview = null; // the frame that waits for a person's move
  scores = new Map(); // by team: the mean return of one agent at each step
  seatScores = new Map(); // the same by agent, for the first few
  hasManySeats = false; // as when agents are born
  splitTeams = new Set(); // whose agents have had different returns
  unpaid = []; // teams that were sent no rewards
  #latest = new Map(); // by agent: its last move, and its return then
  #frames = [];
  #bytes = 0;
  #decoded = { step: -1, view: null };

  get recorded() {
    return this.first + this.#frames.length;
  }

  get length() {
    return this.recorded + (this.preview ? 1 : 0);
  }

  add(frame, bytes = 0) {
    this.#noteScores(frame);
    const returns = new Map(frame.scores.map((score) => [score.agent, score.return]));
    for (const move of frame.moves) this.#latest.set(move.agent, { move, before: returns.get(move.agent) });
    this.#frames.push(Object.assign(frame, { bytes }));
    this.#bytes += bytes;
    this.preview = null;
    this.isOver ||= frame.endings.length > 0;
  }

  offer(frame) {
    this.#noteScores(frame);
    this.preview = frame;
  }

  /** A move's reward is all that its agent is paid until its next one. */
  #noteRewards({ scores, endings }) {
    const latest = this.isCut && endings.length ? new Map() : this.#latest;
    this.#latest = new Map(); // without the agents that have gone
    for (const { agent, team, return: total } of scores) {
      const own = latest.get(agent);
      if (!own || this.unpaid.includes(team)) continue;
      own.move.reward = total - own.before;
      this.#latest.set(agent, own);
    }
  }

  #noteScores(frame) {
    this.#noteRewards(frame);
    for (const [team, own] of Map.groupBy(frame.scores, (score) => score.team)) {
      if (!this.scores.has(team)) this.scores.set(team, Array(this.recorded).fill(0));
      this.scores.get(team)[this.recorded] = own.reduce((sum, score) => sum + score.return, 0) / own.length;
      if (own.some((score) => score.return !== own[0].return)) this.splitTeams.add(team);
    }
    for (const { agent, return: total } of frame.scores.length <= MOST_SEATS ? frame.scores : []) {
      if (!this.seatScores.has(agent) && this.seatScores.size < MOST_SEATS) this.seatScores.set(agent, []);
      if (this.seatScores.has(agent)) this.seatScores.get(agent)[this.recorded] = total;
      else this.hasManySeats = true;
    }
  }

  forgetBefore(step) {
    while (this.#bytes > KEPT_BYTES) {
      const count = this.#frames.findIndex((frame, place) => place > 0 && frame.whole);
      if (count < 0 || this.first + count > step) return;
      for (const frame of this.#frames.splice(0, count)) this.#bytes -= frame.bytes;
      this.first += count;
    }
  }

  /** The frame as it was sent. */
  frame(step) {
    return step === this.recorded ? this.preview : this.#frames[step - this.first];
  }

  /** The frame's board, with every layer's cells. */
  board(step) {
    if (step === this.recorded) return patch(this.preview.whole ? null : this.board(step - 1), this.preview.board);
    let from = step;
    while (from !== this.#decoded.step && !this.frame(from).whole) from--;
    let view = from === this.#decoded.step ? this.#decoded.view : patch(null, this.frame(from).board);
    while (from < step) view = patch(view, this.frame(++from).board);
    this.#decoded = { step, view };
    return view;
  }
}

function patch(earlier, board) {
  if (!board) return null;
  const layers = board.layers.map((layer, place) => {
    if (!layer.keep) return { ...layer, cells: Float32Array.from(layer.cells) };
    const old = earlier.layers[place].cells;
    const [head, tail] = layer.keep.map((count) => 2 * count);
    if (!layer.cells.length && head + tail === old.length) return { ...layer, cells: old };
    const cells = new Float32Array(head + layer.cells.length + tail);
    cells.set(old.subarray(0, head));
    cells.set(layer.cells, head);
    cells.set(old.subarray(old.length - tail), head + layer.cells.length);
    return { ...layer, cells };
  });
  return { ...board, layers };
}
