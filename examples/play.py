import sys

import gymnasium

import multiagentrl

policy = multiagentrl.load_policy(sys.argv[1])  # a run of gym:CartPole-v1
env = gymnasium.make("CartPole-v1")
for seed in range(3):
    state, _ = env.reset(seed=seed)
    policy.reset()
    steps, is_over = 0, False
    while not is_over:
        state, _, terminated, truncated, _ = env.step(policy.act(state))
        steps, is_over = steps + 1, terminated or truncated
    print(steps)
