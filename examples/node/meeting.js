// Two walkers on a line learn to meet.
//
//   npm install
//   node meeting.js [ENDPOINT [KEY_FILE [AGENT]]]
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { decode, encode } from "@msgpack/msgpack";
import { Request } from "zeromq";

const [endpoint = "tcp://127.0.0.1:5555", keyFile, agent = "q-learning"] = process.argv.slice(2);
const socket = new Request({ linger: 0, receiveTimeout: 60_000 });
if (keyFile) {
  const [, publicKey, , secretKey] = readFileSync(keyFile, "utf8").trim().split(/\s+/);
  Object.assign(socket, { curveServerKey: publicKey, curvePublicKey: publicKey, curveSecretKey: secretKey });
}
socket.connect(endpoint);

const session = randomUUID();
const queued = [];
let id = 0;

// Sends these messages after the queued ones, and returns the reply's.
async function ask(...messages) {
  await socket.send(encode({ version: 1, session, id: ++id, messages: [...queued.splice(0), ...messages] }));
  const [frame] = await socket.receive();
  const replies = decode(frame).messages;
  if (replies[0].type === "Error") throw new Error(replies[0].text);
  return replies;
}

const walkers = ["ann", "bob"];
const moves = { left: -1, stay: 0, right: 1 };

async function play(game, seed) {
  const places = [seed % 4, 5 + ((seed >> 2) % 4)];
  const states = (more) =>
    walkers.map((agent_id, n) => ({ type: "State", agent_id, state: places[1 - n] - places[n], ...more }));
  queued.push({ type: "StartGame", game });
  let steps = 0;
  while (places[0] !== places[1] && steps++ < 20) {
    for (const { agent_id, action } of await ask(...states())) places[walkers.indexOf(agent_id)] += moves[action];
    const reward = places[0] === places[1] ? 10 : -1;
    queued.push(...walkers.map((agent_id) => ({ type: "Reward", agent_id, reward })));
  }
  const met = places[0] === places[1];
  queued.push(...states({ wants_action: false }));
  queued.push({ type: "FinishGame", truncated: !met, outcome: met ? "won" : "timeout" });
}

let [plan, deal] = await ask(
  { type: "Open", simulator: "meeting", learn_games: 500, test_games: 50 },
  ...walkers.map((agent_id) => ({
    type: "StartExperiment", agent_id, agent_team: "walker", agent_class: agent, actions: Object.keys(moves),
  })),
  { type: "NextGames" },
);
while (deal.phase) {
  for (const [n, game] of deal.games.entries()) await play(game, deal.seeds[n]);
  [deal] = await ask({ type: "NextGames" });
}
const [{ summary }] = await ask({ type: "FinishExperiment" });
console.log(`Met in ${100 * summary.test.teams.walker.win_rate}% of test games. Run folder: ${plan.folder}`);
