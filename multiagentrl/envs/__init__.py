"""The built-in games for other libraries. Importing this registers them with Gymnasium."""

import gymnasium

gymnasium.register("Vacuum-v0", "multiagentrl.envs.solo:VacuumEnv")
gymnasium.register("Wumpus-v0", "multiagentrl.envs.solo:WumpusEnv")
