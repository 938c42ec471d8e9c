"""Searches for a learning rate with Optuna, and stops the trials that evaluate badly."""

import optuna

import multiagentrl
from multiagentrl import core


class Pruner(core.Watcher):
    def __init__(self, trial):
        self.trial, self.evaluations = trial, 0

    def on_evaluation(self, evaluation):
        self.evaluations += 1
        self.trial.report(evaluation["teams"]["agent"]["mean"], self.evaluations)
        self.wants_to_stop = self.trial.should_prune()


def objective(trial):
    agent = ("q-learning", {"rate": trial.suggest_float("rate", 1e-4, 1.0, log=True), "discount": 0.95})
    settings = {"learn_games": 600, "eval_every": 1500, "eval_games": 50, "record": 0}
    try:
        result = multiagentrl.run("gym:FrozenLake-v1", agent, watcher=Pruner(trial), **settings)
    except core.StoppedError:
        raise optuna.TrialPruned from None
    return result.summary["test"]["teams"]["agent"]["mean"]


if __name__ == "__main__":
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.RandomSampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(objective, n_trials=8)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"Pruned {len(pruned)} of {len(study.trials)} trials. The best had {study.best_params}")
