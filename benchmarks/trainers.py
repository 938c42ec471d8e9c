"""Times other systems' trainers. Their requirements conflict, so each measure runs in its peer's own venv.

python -m benchmarks.trainers MEASURE     prints one figure
"""

import os
import sys
import tempfile
import threading
import time

import gymnasium
import numpy as np

# The environment, the score that RL Baselines3 Zoo publishes for it, a budget, and steps between evaluations.
ZOO = {"ppo": ("LunarLander-v3", 242, 1_000_000, 32_768), "sac": ("Pendulum-v1", -157, 20_000, 1000)}
EVAL_GAMES = 20
PICTURE_STEPS, RECURRENT_STEPS = 4096, 16_384


def _learning_rate(model, steps, warm_up):
    """Steps a second, once any compiling is over."""
    model.learn(warm_up, log_interval=None)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False, log_interval=None)
    return (model.num_timesteps - before) / (time.perf_counter() - started)


def _games(name, count):
    from stable_baselines3.common.env_util import make_vec_env

    # By default it asks for rendering, whose particles make LunarLander many times slower.
    options = {"render_mode": None} if isinstance(name, str) else {}
    return make_vec_env(name, count, seed=0, env_kwargs=options)


def sbx_cartpole():
    """At the settings of examples/cartpole_ppo.toml."""
    import sbx

    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    network = {"net_arch": [64, 64]}
    model = sbx.PPO("MlpPolicy", _games("CartPole-v1", 8), 1e-3, policy_kwargs=network, seed=0, **settings)
    return _learning_rate(model, 100_000, 512)


def _seconds_to_zoo_score(algorithm, count, warm_up, **settings):
    """With the Zoo's hyperparameters. Evaluating counts on both sides, and compiling on neither."""
    import sbx
    from stable_baselines3.common.evaluation import evaluate_policy

    name, score, budget, interval = ZOO[algorithm]
    model = getattr(sbx, algorithm.upper())("MlpPolicy", _games(name, count), seed=0, **settings)
    rate, judged = _learning_rate(model, warm_up, warm_up), _games(name, EVAL_GAMES)
    evaluate_policy(model, judged, EVAL_GAMES)
    started = time.perf_counter() - model.num_timesteps / rate
    while model.num_timesteps < budget:
        model.learn(interval, reset_num_timesteps=False, log_interval=None)
        if evaluate_policy(model, judged, EVAL_GAMES)[0] >= score:
            break
    else:
        print(f"SBX did not reach {score} on {name}, so its time is a lower bound", file=sys.stderr)
    return time.perf_counter() - started


def sbx_lander():
    settings = {"n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4}
    return _seconds_to_zoo_score("ppo", 16, 16_384, ent_coef=0.01, **settings)


def sbx_pendulum():
    return _seconds_to_zoo_score("sac", 1, 250, learning_rate=1e-3)


def _sb3_settings(**network):
    import torch

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    network |= {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True, "eps": 1e-5}}
    return {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "device": "cpu", "policy_kwargs": network}


def sb3_recurrent():
    """As in ours, only the actor has an LSTM."""
    from sb3_contrib import RecurrentPPO

    settings = _sb3_settings(lstm_hidden_size=64, shared_lstm=True, enable_critic_lstm=False)
    model = RecurrentPPO("MlpLstmPolicy", _games("CartPole-v1", 8), **settings)
    return _learning_rate(model, RECURRENT_STEPS, 1024)


def sb3_pictures():
    """With our own convolutions, one copy for the actor and one for the critic."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    from benchmarks.pixels import Pixels
    from multiagentrl.agents.deep.networks import Convolutions

    class Features(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 160)
            self.convolutions = Convolutions(*space.shape)

        def forward(self, pictures):
            return self.convolutions(pictures)

    settings = _sb3_settings(features_extractor_class=Features, share_features_extractor=False)
    return _learning_rate(PPO("CnnPolicy", _games(Pixels, 8), **settings), PICTURE_STEPS, 1024)


def _puffer_cartpole(buf=None, seed=0):
    from pufferlib.emulation import GymnasiumPufferEnv

    return GymnasiumPufferEnv(gymnasium.make("CartPole-v1"), buf=buf)


def puffer_cartpole():
    """256 games in one worker, since two would spin and starve two cores."""
    import torch
    from pufferlib import models, pufferl, vector

    torch.set_num_threads(1)
    games = vector.make(
        _puffer_cartpole, backend=vector.Multiprocessing, num_envs=256, num_workers=1, overwork=True
    )
    steps = {"total_timesteps": 1_000_000, "batch_size": 16_384, "bptt_horizon": 64, "update_epochs": 1}
    steps |= dict.fromkeys(("minibatch_size", "max_minibatch_size"), 4096)
    adam = {"optimizer": "adam", "adam_beta1": 0.9, "adam_beta2": 0.999, "adam_eps": 1e-8}
    adam |= {"learning_rate": 0.01, "anneal_lr": True, "min_lr_ratio": 0.0, "max_grad_norm": 0.5}
    loss = {"gamma": 0.99, "gae_lambda": 0.95, "vf_coef": 0.5, "ent_coef": 0.0, "prio_alpha": 0.0}
    loss |= dict.fromkeys(("clip_coef", "vf_clip_coef", "prio_beta0"), 0.2)
    loss |= dict.fromkeys(("vtrace_rho_clip", "vtrace_c_clip"), 1.0)
    rest = dict.fromkeys(("torch_deterministic", "cpu_offload", "use_rnn", "compile"), False)
    rest |= {"env": "cartpole", "seed": 0, "device": "cpu", "precision": "float32"}
    rest |= {"checkpoint_interval": 10**6, "data_dir": tempfile.mkdtemp()}
    pufferl.PuffeRL.print_dashboard = lambda *_, **__: None
    trainer = pufferl.PuffeRL(steps | adam | loss | rest, games, models.Default(games.driver_env, 128))
    started = time.perf_counter()
    while trainer.global_step < steps["total_timesteps"]:
        trainer.evaluate()
        trainer.train()
    rate = trainer.global_step / (time.perf_counter() - started)
    games.close()
    return rate


def rllib_external(port=56_710):
    """Seconds until the mean return is 450, with RLlib's own example of an external simulator."""
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.external import env_runner_server_for_external_inference as external
    from ray.rllib.examples.envs.classes.utils.dummy_external_client import _dummy_external_client

    ray.init(num_cpus=2, include_dashboard=False, logging_level="ERROR", _node_ip_address="127.0.0.1")
    threading.Thread(target=_dummy_external_client, args=(port + 1,), daemon=True).start()
    config = PPOConfig().environment(
        observation_space=gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32),
        action_space=gymnasium.spaces.Discrete(2),
        env_config={"port": port},
    )
    config.env_runners(env_runner_cls=external.EnvRunnerServerForExternalInference, num_env_runners=1)
    config.training(num_epochs=10, vf_loss_coeff=0.01)
    algorithm = config.rl_module(model_config=DefaultModelConfig(vf_share_layers=True)).build_algo()
    started = time.perf_counter()
    while algorithm.train().get("env_runners", {}).get("episode_return_mean", 0) < 450:
        if time.perf_counter() - started > 200:
            print("RLlib did not reach 450, so its time is a lower bound", file=sys.stderr)
            break
    seconds = time.perf_counter() - started
    ray.shutdown()
    return seconds


if __name__ == "__main__":
    print(globals()[sys.argv[1]](), flush=True)
    os._exit(0)  # the peers leave threads running
