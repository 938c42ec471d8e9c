"""The built-in simulators and agents, as import paths so that only those in use are loaded."""

from typing import NamedTuple


class BuiltInGame(NamedTuple):
    simulator: str
    agents: str  # a mapping: team -> name -> import path


GAMES = {
    "pacman": BuiltInGame("multiagentrl.simulators.pacman:PacMan", "multiagentrl.agents.pacman:AGENTS"),
    "wumpus": BuiltInGame("multiagentrl.simulators.wumpus:WumpusWorld", "multiagentrl.agents.wumpus:AGENTS"),
    "vacuum": BuiltInGame("multiagentrl.simulators.vacuum:VacuumWorld", "multiagentrl.agents.vacuum:AGENTS"),
}

GENERAL_AGENTS = {
    "random": "multiagentrl.agents.random:RandomAgent",
    "q-learning": "multiagentrl.agents.tabular:QLearning",
    "sarsa": "multiagentrl.agents.tabular:Sarsa",
    "linear-q": "multiagentrl.agents.linear:LinearQ",
    "policy-gradient": "multiagentrl.agents.policy_gradient:PolicyGradient",
    "ppo": "multiagentrl.agents.deep.ppo:PPO",
    "dqn": "multiagentrl.agents.deep.dqn:DQN",
    "mappo": "multiagentrl.agents.deep.mappo:MAPPO",
    "qmix": "multiagentrl.agents.deep.qmix:QMIX",
    "sac": "multiagentrl.agents.deep.sac:SAC",
}

BRIDGES = {
    "gym": "multiagentrl.adapters.farama.gym:make_simulator",
    "pettingzoo": "multiagentrl.adapters.farama.zoo:make_simulator",
}


def modules_of(name: str) -> list[str]:
    """What a process imports for a built-in game, agent or kind of simulator. None for any other name."""
    paths = GAMES.get(name) or [own[name] for own in (GENERAL_AGENTS, BRIDGES) if name in own]
    return [path.partition(":")[0] for path in paths]
