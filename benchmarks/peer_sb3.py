"""Times a learn phase in ours and in Stable-Baselines3, at the hyperparameters of an experiment file.

python -m benchmarks.peer_sb3 [--clock cpu] [--seed N] [FILE ...]

Stable-Baselines3 gets what is quickest for networks this small: one thread, the CPU, all games in its
own process, fused Adam, no checks of distributions' arguments and no logging. Neither side's start-up
is counted.
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import multiagentrl
from multiagentrl import catalog
from multiagentrl.common.loading import load
from multiagentrl.common.options import parse_agent
from multiagentrl.launch.experiment_file import read_settings

EXAMPLES = Path(__file__).parents[1] / "examples"
CARTPOLE_PPO, CARTPOLE_DQN = EXAMPLES / "cartpole_ppo.toml", EXAMPLES / "cartpole_dqn.toml"
ZOO_DQN = {  # RL Baselines3 Zoo's for CartPole, which has one game at a time
    "rate": 2.3e-3,
    "rate_falls": False,
    "width": 256,
    "batch": 64,
    "update_every": 256,
    "updates": 128,
    "target_every": 10,
    "lookahead": 1,
    "explore_span": 0.16,
    "final_epsilon": 0.04,
}


def own_seconds(file, seed=0, clock="wall"):
    """Over TCP, or in this process if the clock is "cpu". It includes the games that run past the budget."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        result = multiagentrl.run(file, seed=seed, test_games=0, out=folder, in_process=clock == "cpu")
    return time.process_time() - started if clock == "cpu" else result.summary["learn"]["seconds"]


def peer_seconds(file, seed=0, clock="wall", zoo=False):
    """With `zoo`, DQN takes its published hyperparameters and not the file's."""
    return _train(file, seed, clock, zoo)[0]


def _train(file, seed, clock, zoo):
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    settings = read_settings(Path(file))
    name, options = parse_agent(settings.agents["agent"])
    agent = dataclasses.replace(load(catalog.GENERAL_AGENTS[name])(**options), **ZOO_DQN if zoo else {})
    games = make_vec_env(settings.simulator.removeprefix("gym:"), 1 if zoo else settings.parallel, seed)
    model = {"ppo": _ppo, "dqn": _dqn}[name](agent, games, seed)
    now = time.process_time if clock == "cpu" else time.perf_counter
    started = now()
    model.learn(settings.learn_steps, log_interval=None)
    return now() - started, model


def _schedule(start, falls):
    return (lambda left: start * left) if falls else start


def _common(agent, games, seed):
    return {
        "policy": "MlpPolicy",
        "env": games,
        "seed": seed,
        "device": "cpu",
        "gamma": agent.discount,
        "learning_rate": _schedule(agent.rate, agent.rate_falls),
        "max_grad_norm": agent.max_norm,
        "batch_size": agent.batch,
        "policy_kwargs": {
            "net_arch": [agent.width] * agent.depth,
            "activation_fn": {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[agent.activation],
            "optimizer_kwargs": {"fused": True, "eps": 1e-5},
        },
    }


def _ppo(agent, games, seed):
    return PPO(
        **_common(agent, games, seed),
        n_steps=agent.rollout // games.num_envs,
        n_epochs=agent.epochs,
        gae_lambda=agent.trace,
        clip_range=_schedule(agent.clip, agent.clip_falls),
        vf_coef=agent.value_weight,
        ent_coef=agent.entropy_weight,
    )


def _dqn(agent, games, seed):
    return DQN(
        **_common(agent, games, seed),
        buffer_size=agent.replay or 100_000,  # None stands for this, where states are small
        learning_starts=agent.warm_up,
        train_freq=agent.update_every // games.num_envs,
        gradient_steps=agent.updates,
        n_steps=agent.lookahead,
        target_update_interval=agent.target_every,
        exploration_initial_eps=agent.epsilon,
        exploration_final_eps=agent.final_epsilon,
        exploration_fraction=agent.explore_span,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, default=[CARTPOLE_PPO, CARTPOLE_DQN])
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    print("| File | Our seconds | Stable-Baselines3's | Ratio | Its test score |\n|---|---|---|---|---|")
    for file in asked.files:
        own = own_seconds(file, asked.seed, asked.clock)
        peer, model = _train(file, asked.seed, asked.clock, zoo=False)
        score, _ = evaluate_policy(model, model.get_env(), n_eval_episodes=100)
        print(f"| {file.name} | {own:.1f} | {peer:.1f} | {peer / own:.2f} | {score:.1f} |", flush=True)


if __name__ == "__main__":
    main()
