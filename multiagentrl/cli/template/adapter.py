"""The simulator. Replace this game with your own, or call your own code from `reset` and `step`."""

from multiagentrl import core

MOVES = {"up": (0, 1), "down": (0, -1), "left": (-1, 0), "right": (1, 0)}


class GemRace(core.Simulator):
    """Two seekers race to a gem. Each sees only where the gem is from where it stands."""

    teams = {"red": "seeker", "blue": "seeker"}  # each agent's id, and its team
    actions = tuple(MOVES)
    default_agents = {"seeker": "Seeker"}  # from agents.py; try --agent q-learning too
    learn_games = 1000

    def __init__(self, size: int = 5, max_steps: int = 30):  # these are the options of --set
        self.size, self.max_steps = size, max_steps

    def reset(self, game):
        # All chance comes from game.rng, so that one seed gives one result.
        cells = game.rng.choice(self.size**2, 3, replace=False).tolist()
        self.gem, red, blue = (divmod(cell, self.size) for cell in cells)
        self.places = {"red": red, "blue": blue}
        self.steps = 0
        return core.Step(self.states())

    def step(self, actions):
        self.steps += 1
        for seeker, action in actions.items():
            (x, y), (across, up) = self.places[seeker], MOVES[action]
            if 0 <= x + across < self.size and 0 <= y + up < self.size:
                self.places[seeker] = (x + across, y + up)
        winners = [seeker for seeker, place in self.places.items() if place == self.gem]
        return core.Step(
            self.states(),  # whoever has a state here acts next
            rewards={seeker: 10 if seeker in winners else -1 for seeker in self.places},
            terminated=bool(winners),
            truncated=self.steps == self.max_steps,
            outcomes={seeker: "won" if seeker in winners else "lost" for seeker in self.places if winners},
        )

    def states(self):
        return {seeker: (self.gem[0] - x, self.gem[1] - y) for seeker, (x, y) in self.places.items()}

    def picture(self):  # optional: for `multiagentrl watch` and --trace
        gem = core.Layer("gem", [self.gem], "diamond", "#ffc53d", glyph="*", size=0.6)
        red = core.Layer("red", [self.places["red"]], "disc", "#e5484d", glyph="R", size=0.7)
        blue = core.Layer("blue", [self.places["blue"]], "ring", "#4c8dff", glyph="B", size=0.8)
        return core.Grid(self.size, self.size, [gem, red, blue])
