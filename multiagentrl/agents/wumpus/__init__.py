"""The agents of Wumpus World."""

AGENTS = {
    "explorer": {
        "bayesian": "multiagentrl.agents.wumpus.bayesian:BayesianExplorer",
        "knowledge": "multiagentrl.agents.wumpus.explorer:KnowledgeExplorer",
        "random": "multiagentrl.agents.wumpus.explorer:RandomExplorer",
    }
}
