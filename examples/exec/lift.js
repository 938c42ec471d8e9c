// A lift must fetch a passenger. It needs no package:
//   multiagentrl run "exec:node examples/exec/lift.js" --agent q-learning --set floors=8
const defaults = { floors: 5 };
const { floors } = { ...defaults, ...JSON.parse(process.env.MULTIAGENTRL_OPTIONS ?? "{}") };
const moves = { down: -1, open: 0, up: 1 };
const say = (fields) => console.log(JSON.stringify(fields));
let lift, caller, steps;

say({ teams: { lift: "lift" }, actions: Object.keys(moves), options: defaults });
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { reset, step } = JSON.parse(line);
  if (reset) {
    [lift, caller, steps] = [reset.seed % floors, Math.floor(reset.seed / floors) % floors, 0];
    return say({ states: { lift: caller - lift } });
  }
  lift = Math.min(Math.max(lift + moves[step.lift], 0), floors - 1);
  const served = step.lift === "open" && lift === caller;
  say({
    states: { lift: caller - lift },
    rewards: { lift: served ? 10 : -1 },
    terminated: served,
    truncated: ++steps === 4 * floors,
    outcomes: served ? { lift: "won" } : {},
  });
});
