// An exported policy plays Nim against random moves, from its ONNX file alone. Browsers run the same library.
//
//   multiagentrl run ../nim.py --agent ppo --learn-games 3000 --out run && multiagentrl export run
//   npm install
//   node nim.js player.onnx
import { readFileSync } from "node:fs";
import { InferenceSession, Tensor } from "onnxruntime-web";
import protobuf from "protobufjs";

const file = readFileSync(process.argv[2] ?? "player.onnx");
const session = await InferenceSession.create(file);

// This runtime does not show a model's metadata, so it is read from the file. Each value is JSON.
const schema = `syntax = "proto3";
  message Entry { string key = 1; string value = 2; }
  message Model { repeated Entry metadata = 14; }`;
const entries = protobuf.parse(schema).root.lookupType("Model").decode(file).metadata;
const { actions, agents, inputs } = Object.fromEntries(entries.map(({ key, value }) => [key, JSON.parse(value)]));

async function play(agent, sticks) {
  const memorySize = inputs.memory?.shape[1];
  let memory = memorySize && new Tensor(new Float32Array(memorySize), [1, memorySize]);
  for (let isOurs = agent === "first"; ; isOurs = !isOurs) {
    if (isOurs) {
      const outputs = await session.run({
        state: new Tensor(Float32Array.of(sticks), [1, 1]),
        legal_actions: new Tensor(Float32Array.from(actions, (taken) => taken <= sticks), [1, actions.length]),
        agent: new Tensor(BigInt64Array.of(BigInt(agents.indexOf(agent))), [1]),
        ...(inputs.random && { random: new Tensor(Float32Array.of(Math.random()), [1, 1]) }),
        ...(memory && { memory }),
      });
      memory = outputs.next_memory;
      sticks -= actions[Number(outputs.action.data[0])];
    } else {
      sticks -= 1 + Math.floor(Math.random() * Math.min(3, sticks));
    }
    if (sticks < 0) throw new Error("an illegal move");
    if (sticks === 0) return isOurs;
  }
}

const games = 200;
let wins = 0;
for (let game = 0; game < games; game++) wins += await play(agents[game % 2], 10 + ((game >> 1) % 10));
console.log(`Won ${wins} of ${games} games.`);
