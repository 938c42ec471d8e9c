"""The agents of Vacuum World."""

AGENTS = {
    "vacuum": {
        "model-based": "multiagentrl.agents.vacuum.model_based:ModelBasedVacuum",
        "reflex": "multiagentrl.agents.vacuum.reflex:ReflexVacuum",
        "random": "multiagentrl.agents.vacuum.random:RandomVacuum",
    }
}
