"""Searches for a learning rate with Optuna, and stops the trials that evaluate badly."""

import contextlib

import optuna

import multiagentrl
from multiagentrl import core


class Pruner(core.Watcher):
    def __init__(self, trial):
        self.trial, self.scores, self.is_pruned = trial, [], False

    def on_evaluation(self, evaluation):
        self.scores.append(evaluation["teams"]["agent"]["mean"])
        self.trial.report(self.scores[-1], len(self.scores))
        if not self.wants_to_stop and self.trial.should_prune():
            self.wants_to_stop = self.is_pruned = True


def train(rate, **settings):
    agent = ("q-learning", {"rate": rate, "discount": 0.95})
    return multiagentrl.run("gym:FrozenLake-v1", agent, learn_games=600, record=0, **settings)


def objective(trial):
    rate, pruner = trial.suggest_float("rate", 1e-4, 1.0, log=True), Pruner(trial)
    with contextlib.suppress(core.StoppedError):
        train(rate, eval_every=1500, test_games=0, watcher=pruner)
    if pruner.wants_to_stop:
        raise optuna.TrialPruned if pruner.is_pruned else KeyboardInterrupt
    return pruner.scores[-1]


if __name__ == "__main__":
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.RandomSampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(objective, n_trials=8)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"Pruned {len(pruned)} of {len(study.trials)} trials. The best had {study.best_params}")
    print("Its test score:", train(**study.best_params).summary["test"]["teams"]["agent"]["mean"])
