import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
import pytest
import xminigrid

import purerl
from purerl.envs.registry import env_ids
from tests.probes import always, slow, tiny

KEY = jax.random.key(0)
DOWNLOADS = {"jumanji/Sokoban-v0"}
REFUSED = {
    "jaxmarl/(coin_game|storm)": "resets within its step",
    "jaxmarl/JaxRobotarium": "requires the jaxrobotarium package",
    "jaxmarl/LearnedPolicyEnemySMAX": "missing 2 required positional arguments",
}
# One of each form runs in `make test-suites`, and the rest in `make test-slow`.
FORMS = re.compile(
    "BinPack|JobShop|MultiCVRP|SearchAndRescue|R4-9x9|world_comm|hanabi|overcooked_v2|jaxnav|"
    "riddle|coin_game|Robotarium_rware|hopper_3x1|/SMAX$"
)
SUITES = "craftax/", "jaxmarl/", "jumanji/", "xminigrid/"
IDS = [x for x in env_ids() if x.startswith(SUITES) and x not in DOWNLOADS]


@pytest.mark.parametrize("id", [x if FORMS.search(x) else slow(x) for x in IDS])
def test_every_task_traces_through_ppo_or_is_refused_with_its_reason(id):
    if reasons := [reason for start, reason in REFUSED.items() if re.match(start, id)]:
        with pytest.raises(ValueError, match=reasons[0]):
            purerl.make_env(id)
    else:
        assert purerl.make_train(tiny(id)).num_logs == 4


@pytest.mark.parametrize("id", [x if "Snake" in x else slow(x) for x in IDS if "jumanji" in x])
def test_every_task_of_jumanji_is_drawn(id):
    env = purerl.make_env(id)
    picture = env.render(jax.jit(env.reset)(KEY)[0])
    assert (picture.dtype, picture.ndim) == (np.uint8, 3)
    assert np.ptp(picture[..., :3]) > 50 or "MMST" in id  # Its own viewer draws nothing.


def allowed(obs, key):
    return jax.random.categorical(key, jnp.log(obs["action_mask"]))


def test_jumanji_tells_a_death_at_the_limit_from_the_limit():
    env = purerl.make_env("jumanji/Snake-v1", num_rows=3, num_cols=3, time_limit=2)
    rows = purerl.rollout(env, always(0), KEY, 2, 64)  # Upwards, from any of three rows.
    row = np.asarray(rows.obs["grid"][0, ..., 1].sum(-1).argmax(-1))
    np.testing.assert_array_equal(rows.terminated[0], row == 0)
    np.testing.assert_array_equal(rows.terminated[1][row > 0], row[row > 0] == 1)
    np.testing.assert_array_equal(rows.truncated[1], row == 2)


def test_a_mask_over_combinations_numbers_them_as_jumanji_does():
    task = jumanji.make("Tetris-v0")
    env = purerl.make_env(task)
    assert env.action_space == purerl.Discrete(40)
    state, _ = env.reset(KEY)
    ours, theirs = (
        jax.jit(env.step)(KEY, state, 13)[1],
        jax.jit(task.step)(state, jnp.array([1, 3]))[1],
    )
    np.testing.assert_array_equal(ours.obs["grid"], theirs.observation.grid)
    assert ours.obs["action_mask"][27] == theirs.observation.action_mask[2, 7]


def test_each_xland_episode_draws_a_rule_set():
    goals = jnp.uint8([[1, 3, color, 0, 0] for color in range(1, 9)])
    empty = jnp.zeros((8, 1, 7), jnp.uint8)
    benchmark = xminigrid.benchmarks.Benchmark(goals, empty, goals[:, None, 1:3], jnp.ones(8))
    env = purerl.make_env(xminigrid.make("XLand-MiniGrid-R1-9x9"), benchmark=benchmark)
    drawn = jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, 32))[0].state.goal_encoding
    assert len(np.unique(drawn, axis=0)) > 4


def test_in_smax_agents_die_before_the_battle_ends_and_only_the_critic_sees_the_world():
    env = purerl.make_env("jaxmarl/SMAX_3m", world_state=True)
    assert "world_state" in set(env.obs_groups["critic"]) - set(env.obs_groups["actor"])
    rows = jax.device_get(purerl.rollout(env, allowed, KEY, 60, 8))
    alive, after = rows.obs["alive"], rows.next_obs["alive"]
    assert (alive.any(-1) & ~alive.all(-1)).any()
    assert (rows.obs["action_mask"][~alive].sum(-1) == 1).all()
    won = rows["env_metrics"]["won"] == 1
    assert rows.terminated.any()
    np.testing.assert_array_equal(rows.terminated, won | ~after.any(-1))


def test_a_random_team_returns_minus_82_in_simple_spread():
    env = purerl.make_env("jaxmarl/MPE_simple_spread_v3")
    rows = purerl.rollout(env, lambda _, key: env.action_space.sample(key), KEY, 26, 1000)
    assert rows.truncated[-1].all()
    assert rows.reward.sum(0).mean() == pytest.approx(-82, abs=3)


def test_a_suite_first_loads_in_silence_inside_jit_and_keeps_the_streams():
    code = """
import io, sys, jax, purerl
sys.stderr = own = io.StringIO()
ids = "jaxmarl/MPE_simple_v3", "xminigrid/MiniGrid-Empty-5x5", "jumanji/Maze-v0"
for _ in range(2):
    jax.eval_shape(lambda key: [purerl.make_env(id).reset(key) for id in ids], jax.random.key(0))
print(sys.stderr is own, repr(own.getvalue()))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "True ''\n"


@pytest.mark.slow
def test_a_push_speeds_the_cart_up_in_warp_as_in_mjx():
    def obs(impl):
        env = purerl.make_env("playground/CartpoleBalance", impl=impl)
        rows = purerl.rollout(env, always([1.0]), KEY, 5, 3)
        return np.asarray(rows.next_obs - rows.obs)

    np.testing.assert_allclose(obs("warp")[..., 3:], obs("jax")[..., 3:], atol=0.02)
