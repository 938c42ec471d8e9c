"""Pac-Man's agents, by team, as import paths so that only those in use are loaded."""

AGENTS = {
    "pacman": {
        "eater": "multiagentrl.agents.pacman.reference:Eater",
        "cautious": "multiagentrl.agents.pacman.reference:Cautious",
        "learner": "multiagentrl.agents.pacman.learners:PacManLearner",
    },
    "ghost": {
        "directional": "multiagentrl.agents.pacman.reference:Directional",
        "learner": "multiagentrl.agents.pacman.learners:GhostLearner",
    },
}
