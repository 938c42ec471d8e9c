"""Pac-Man's agents, by team, as import paths so that only those in use are loaded."""

AGENTS = {
    "pacman": {
        "eater": "multiagentrl.agents.pacman.reference:Eater",
        "cautious": "multiagentrl.agents.pacman.reference:Cautious",
        "learner": "multiagentrl.agents.pacman.learners:PacManLearner",
        "behavior": "multiagentrl.agents.pacman.behavior:PacManBehavior",
        "search": "multiagentrl.agents.pacman.search:Search",
    },
    "ghost": {
        "directional": "multiagentrl.agents.pacman.reference:Directional",
        "learner": "multiagentrl.agents.pacman.learners:GhostLearner",
        "behavior": "multiagentrl.agents.pacman.behavior:GhostBehavior",
    },
}
