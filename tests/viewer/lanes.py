"""A walker in a corridor that has one side turning, and an idler who moves after it."""

from multiagentrl import core


class Lanes(core.Simulator):
    teams = {"walker": "walker", "idler": "idler"}
    actions = ("right", "up", "wait")

    def reset(self, game):
        self.place = 0
        return self.turn_of("walker")

    def turn_of(self, agent):
        legal = [action for action in self.actions if action != "up" or self.place == 3]
        return core.Step({agent: self.place}, legal_actions={agent: legal})

    def step(self, actions):
        if actions.get("walker") == "up":
            return core.Step({}, {"walker": 1}, terminated=True, outcomes={"walker": "won"})
        self.place += actions.get("walker") == "right"
        return self.turn_of("idler" if "walker" in actions else "walker")
