import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test, seed_test

from multiagentrl.envs import pacman_v0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Wumpus-v0", "Vacuum-v0"])
def test_gymnasiums_checker_passes_and_one_seed_gives_one_world(name):
    env = gymnasium.make(f"multiagentrl.envs:{name}", render_mode="ansi", width=6)
    check_env(env.unwrapped)
    boards = []
    for seed in (1, 1, 2):
        env.reset(seed=seed)
        boards.append(env.render())
    assert boards[0] == boards[1] != boards[2]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{}, {"layout": "small", "noise": 2, "max_moves": 9}])
def test_pettingzoos_api_and_seed_tests_pass(options):
    api_test(pacman_v0.env(**options), num_cycles=200)
    seed_test(lambda: pacman_v0.env(**options))


def test_ghosts_get_the_opposite_of_pac_mans_reward():
    env = pacman_v0.env(max_moves=5)
    env.reset(seed=0)
    totals = dict.fromkeys(env.agents, 0)
    for agent in env.agent_iter():
        state, reward, *flags, _ = env.last()
        totals[agent] += reward
        env.step(None if any(flags) else 4 if agent == "pacman_0" else int(state["action_mask"].argmax()))
    assert totals == {"pacman_0": -5} | dict.fromkeys(env.possible_agents[1:], 5)
