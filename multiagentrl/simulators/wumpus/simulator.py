"""One game of Wumpus World: what each action does, and what the explorer then senses."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Grid, Layer
from multiagentrl.common.terms import AgentId, Outcome, Phase
from multiagentrl.simulators.base import Game, Simulator, Step
from multiagentrl.simulators.wumpus import files, rules

EXPLORER: AgentId = 0
HEADING_GLYPHS = {(1, 0): ">", (0, 1): "^", (-1, 0): "<", (0, -1): "v"}


class WumpusWorld(Simulator):
    """Find the gold in a dark cave and climb out, past pits and a wumpus."""

    game = "wumpus"
    teams = {EXPLORER: "explorer"}
    actions = rules.ACTIONS
    default_agents = {"explorer": "bayesian"}
    learn_games = 10_000
    test_games = 1000
    copyable = True  # so that the worlds are read once

    def __init__(self, width: int | None = None, height: int | None = None, worlds: Path | None = None):
        for name, side in (("width", width), ("height", height)):
            fits = side is None or 1 <= side <= rules.MAX_SIDE
            require(fits, f"{name} must be from 1 to {rules.MAX_SIDE}, not {side}")
        require((width, height) != (1, 1), "a 1x1 cave has no room for the wumpus and the gold")
        self.width, self.height = width, height
        self.test_worlds: Sequence[rules.World] = ()
        if worlds is not None:
            self.test_worlds, stray_pits = files.load(Path(worlds))
            self.test_games = self.max_test_games = len(self.test_worlds)
            if stray_pits:
                pits = "1 pit" if stray_pits == 1 else f"{stray_pits:,} pits"
                self.notices = [f"Ignored {pits} off the board in {worlds}, as the course does."]

    def reset(self, game: Game) -> Step:
        if self.test_worlds and game.phase is Phase.TEST:
            self.world = self.test_worlds[game.number]
        else:
            self.world = rules.generate(game.rng, self.width, self.height)
        self.square, self.heading = rules.START, rules.EAST
        self.visited = {rules.START}
        self.score = 0
        self.has_arrow = self.wumpus_alive = True
        self.has_gold = self.bump = self.scream = False
        return Step({EXPLORER: self.percepts()})

    def step(self, actions: Mapping[AgentId, str]) -> Step:
        reward = -rules.ACTION_COST
        outcome = None
        self.bump = self.scream = False
        match actions[EXPLORER]:
            case "Forward":
                self._walk()
                if self.square in self.world.pits or (self.wumpus_alive and self.square == self.world.wumpus):
                    reward -= rules.DEATH_COST
                    outcome = Outcome.LOST
            case "TurnLeft":
                self.heading = rules.left_of(self.heading)
            case "TurnRight":
                self.heading = rules.right_of(self.heading)
            case "Grab" if self.square == self.world.gold:
                self.has_gold = True
            case "Shoot" if self.has_arrow:
                reward -= rules.ARROW_COST
                self.has_arrow = False
                self.scream = self.world.wumpus in rules.line_of_fire(self.square, self.heading)
                self.wumpus_alive = not self.scream
            case "Climb" if self.square == rules.START:
                reward += rules.GOLD_REWARD if self.has_gold else 0
                outcome = Outcome.WON if self.has_gold else Outcome.ENDED
        self.score += reward

        states, rewards = {EXPLORER: self.percepts()}, {EXPLORER: reward}
        if outcome is not None:
            return Step(states, rewards, terminated=True, outcomes={EXPLORER: outcome})
        # The score is not part of the state, so to a learner its floor is a time limit.
        return Step(states, rewards, truncated=self.score < rules.LOWEST_SCORE)

    def _walk(self) -> None:
        square = rules.ahead(self.square, self.heading)
        self.bump = not self.world.holds(square)
        if not self.bump:
            self.square = square
            self.visited.add(square)

    def percepts(self) -> dict[str, bool]:
        around = rules.neighbours(self.square)
        on_carcass = self.square == self.world.wumpus and not self.wumpus_alive
        return {
            "stench": self.world.wumpus in around or on_carcass,
            "breeze": not self.world.pits.isdisjoint(around),
            "glitter": self.square == self.world.gold and not self.has_gold,
            "bump": self.bump,
            "scream": self.scream,
        }

    def picture(self) -> Grid:
        world = self.world
        wumpus_color, wumpus_glyph = ("#e5484d", "W") if self.wumpus_alive else ("#8b8d98", "x")
        degrees = math.degrees(math.atan2(self.heading[1], self.heading[0])) % 360
        layers = [
            Layer("visited", sorted(self.visited), "tile", "#5b6478", "."),
            Layer("pits", sorted(world.pits), "ring", "#a78bfa", "O", size=0.85),
            Layer("wumpus", [world.wumpus], "monster", wumpus_color, wumpus_glyph, size=0.7),
            Layer("gold", [] if self.has_gold else [world.gold], "diamond", "#ffc53d", "$", size=0.45),
            Layer("explorer", [self.square], "arrow", "#4c8dff", HEADING_GLYPHS[self.heading], 0.6, degrees),
        ]
        sensed = [name for name, present in self.percepts().items() if present]
        carried = [name for name, held in (("arrow", self.has_arrow), ("gold", self.has_gold)) if held]
        caption = f"Senses: {', '.join(sensed) or 'nothing'}. Carries: {', '.join(carried) or 'nothing'}."
        return Grid(world.width, world.height, layers, caption, numbered=True)
