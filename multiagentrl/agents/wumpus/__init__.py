"""The agents of Wumpus World."""

AGENTS = {
    "explorer": {
        "bayesian": "multiagentrl.agents.wumpus.bayesian:BayesianExplorer",
        "knowledge": "multiagentrl.agents.wumpus.knowledge:KnowledgeExplorer",
        "random": "multiagentrl.agents.wumpus.random:RandomExplorer",
    }
}
