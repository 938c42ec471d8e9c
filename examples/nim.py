from multiagentrl import core


class Nim(core.Simulator):
    """Two players take one to three sticks in turn. Whoever takes the last one wins."""

    teams = {"first": "player", "second": "player"}
    actions = (1, 2, 3)
    default_agents = {"player": "q-learning"}

    def reset(self, game):
        self.sticks = int(game.rng.integers(10, 20))
        return self.turn_of("first")

    def step(self, actions):
        [(player, taken)] = actions.items()
        other = "second" if player == "first" else "first"
        self.sticks -= taken
        if self.sticks:
            return self.turn_of(other)
        return core.Step({}, {player: 1, other: -1}, terminated=True, outcomes={player: "won", other: "lost"})

    def turn_of(self, player):
        return core.Step({player: self.sticks}, legal_actions={player: self.actions[: self.sticks]})
