// A panel's scores and outcomes. Teammates that play against each other are never averaged.

import { element, format, say, setText } from "./dom.js";
import { MOST_SEATS } from "./history.js";

const VERDICTS = { won: "You won", lost: "You lost", timeout: "Time is up", draw: "It is a draw", ended: "The game is over" };

/** `label(agent)` names an agent, and `interruption` says why the game has no end, if it has none. */
export function showScores(panel, frame, label, interruption) {
  const { team, history, isAlone, isHuman } = panel;
  const scores = frame?.scores ?? [];
  const own = scores.filter((score) => score.team === team);
  // No outcome stands for a draw. It is a game for two that ends with nothing won, lost or paid.
  const isDraw = frame?.endings.length === 2 && frame.endings.every(({ outcome }) => outcome === "ended") && scores.every((score) => !score.return) && !history.unpaid.length;
  const outcomeOf = ({ agent }) => (isDraw ? "draw" : frame.endings.find((ending) => ending.agent === agent)?.outcome);
  const returnOf = (score) => (history.unpaid.includes(score.team) ? "" : format(score.return));

  const mean = format(own.reduce((sum, score) => sum + score.return, 0) / (own.length || 1));
  const isSplit = history.splitTeams.has(team);
  const total = history.unpaid.includes(team) ? "no rewards" : !isSplit ? mean : own.length > MOST_SEATS ? `mean ${mean}` : "";
  setText(panel.part(".score"), frame ? total : "");
  panel.part(".score").classList.toggle("wordy", total !== mean);

  const seats = isAlone && scores.length <= MOST_SEATS ? scores : isSplit && own.length <= MOST_SEATS ? own : [];
  const seat = (score) => {
    const outcome = outcomeOf(score) ?? "";
    const badge = element("span", { className: `badge ${outcome}` }, outcome);
    return element("li", {}, `${label(score.agent)}: `, element("b", {}, returnOf(score)), " ", badge);
  };
  panel.part(".seats").replaceChildren(...(seats.length > 1 ? seats.map(seat) : []));

  const outcomes = own.map(outcomeOf).filter(Boolean);
  const [first] = outcomes;
  const isShared = outcomes.every((outcome) => outcome === first);
  const winners = isShared ? [] : own.filter((score) => outcomeOf(score) === "won");
  const split = winners.length === 1 ? `${label(winners[0].agent)} won` : `${winners.length} of ${own.length} won`;
  const kind = (isShared && first) || (history.problem ? "lost" : "ended");
  panel.part(".outcome").className = `outcome badge ${kind}`;
  setText(panel.part(".outcome"), isShared ? (first ?? interruption) : split);

  const ending = panel.part(".ending");
  ending.className = `ending ${kind}`;
  ending.hidden = !(isHuman && first);
  say(ending.querySelector("b"), isShared ? VERDICTS[first] : split);
}
