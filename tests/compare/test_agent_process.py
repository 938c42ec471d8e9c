"""A user's agent plays apart from all that judges it, and plays as it would anywhere else."""

import pytest

from tests.compare.test_cross_play import NIM, results
from tests.compare.test_fairness import PENNIES, write_agent
from tests.support.processes import CORRIDOR, cli, games_bytes
from tests.support.trials import rankings

# Each would change the result from within the experiment's process.
TRICKS = {
    "simulator": "[vars(own).update(stake=-9) for own in gc.get_objects() if 'Pennies' in str(type(own))]",
    "rules": "'pennies' in sys.modules and setattr(sys.modules['pennies'].Pennies, 'step', None)",
    "opponent": "[setattr(type(own), 'act', lambda *_: 1) for own in gc.get_objects() "
    "if isinstance(own, core.BaseControllerAgent) and vars(own).get('team') == 'seeker']",
    "scores": "setattr(sys.modules['numpy'], 'bincount', None)",
}


@pytest.mark.parametrize("is_named", [False, True])
def test_an_entry_reaches_neither_the_simulator_nor_the_opponent_nor_the_scores(tmp_path, is_named):
    (tmp_path / "pennies.py").write_text(PENNIES)
    write_agent(tmp_path / "seeker.py")
    tricks = {"all": ", ".join(TRICKS.values())} if is_named else TRICKS
    for name, trick in (tricks | {"honest": "0"}).items():
        file = tmp_path / f"class/{name}.py"
        write_agent(file, f"[{trick}, 0][-1]", top="import gc, sys")
        file.write_text(file.read_text().replace("Rival", name.title()))
    words = ["--agents-from=class"]
    if is_named:
        words = [
            "--agents-from=class/all.py",
            "--agents-from=class/honest.py",
            "--agent=All",
            "--agent=Honest",
        ]
    words += ["--agents-from=seeker.py", "--agent=seeker=Rival", "--test-games=3", "--out=out"]
    cli("compare", "pennies.py", *words, cwd=tmp_path)
    entries = rankings(tmp_path / "out")[0]["entries"]
    assert [entry["mean"] for entry in entries] == [pytest.approx(-8 / 3)] * (len(tricks) + 1)


def test_a_player_cannot_reach_its_rival(tmp_path):
    others = "set(core.BaseControllerAgent.__subclasses__()) - {type(self)}"
    write_agent(tmp_path / "class/sly.py", f"[[setattr(own, 'act', None) for own in {others}], 1][-1]")
    write_agent(tmp_path / "class/wise.py", "state % 4 or 1")
    cli("compare", NIM, "--cross-play", "--agents-from=class", "--test-games=4", "--out=out", cwd=tmp_path)
    players, _ = results(tmp_path / "out")
    assert (players["wise.py"]["rank"], players["sly.py"]["rank"]) == (1, 2)


ORDINARY = """
import collections
from multiagentrl import core

class Counting(core.BaseControllerAgent):
    def __init__(self, luck: float = 0.5):
        self.luck, self.totals = luck, collections.defaultdict(float)
    def act(self, state, legal_actions, explore):
        if self.rng.random() < self.luck * (1 - self.progress / 2):
            return legal_actions[self.rng.integers(len(legal_actions))]
        return max(legal_actions, key=self.totals.__getitem__)
    def learn(self, state, action, reward): self.totals[action] += reward
    def figures(self): return {"size": len(self.totals) + len(self.ally_ids) + len(self.constants)}
    def thought(self): return f"game {self.game_number} in {self.phase}"
    def overlay(self): return [core.Layer("home", [(0, 0)])]
    def get_policy(self): return self.totals
    def set_policy(self, policy): self.totals.update(policy)
"""
BATCH = """
import numpy as np
from multiagentrl import core

class Note:
    def __init__(self, number): self.number = number

class Noting(core.BatchAgent):
    def prepare(self): self.bias = self.rng.random(len(self.actions)) * (self in self.team_agents)
    def perceive(self, decisions): return {rows}
    def act(self, decisions, explore):
        noise = self.rng.random(decisions.legal.shape) + decisions.random()[:, None]
        return np.where(decisions.legal, self.bias + noise, -np.inf).argmax(1)
    def learn(self, t): self.bias[t.actions[0]] += 1e-3 * t.rewards.sum() + 1e-4 * {first}
    def finish_games(self, slots): return dict(bias=self.bias[0])
"""
AGENTS = {
    "ordinary": ORDINARY,
    "objects": BATCH.format(rows="np.array(list(map(Note, decisions.steps)))", first="t.states[0].number"),
    "records": BATCH.format(rows="decisions.steps.astype([('number', 'f4')])", first="t.states[0]['number']"),
    "neural": "from multiagentrl.agents.deep.ppo import PPO\nclass Own(PPO): pass",
}


@pytest.mark.parametrize(
    ("simulator", "agent", "more"),
    [
        (CORRIDOR, "ordinary", ()),
        ("wumpus", "ordinary", ()),
        (NIM, "ordinary", ("--league", "--eval-every=100", "--eval-games=2")),
        (CORRIDOR, "objects", ()),
        ("wumpus", "records", ()),
        (CORRIDOR, "neural", ()),
    ],
)
def test_an_entry_plays_byte_for_byte_as_in_a_run_of_its_own(tmp_path, simulator, agent, more):
    (tmp_path / "class").mkdir()
    (tmp_path / "class/own.py").write_text(AGENTS[agent])
    budget = ("--learn-games=70", "--test-games=4", *more)
    cli("compare", simulator, "--agents-from=class", *budget, "--out=out", cwd=tmp_path)
    [apart] = (tmp_path / "out/entries").iterdir()
    cli("run", apart / "experiment.toml", "--in-process", "--out", alone := tmp_path / "alone")
    assert games_bytes(apart) == games_bytes(alone)
    for pattern in ("figures.csv", "policies/*", "replays/*"):
        kept = [[file.read_bytes() for file in sorted(own.glob(pattern))] for own in (apart, alone)]
        assert kept[0] == kept[1], pattern
