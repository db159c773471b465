"""One contract, over a task of each suite whose time limit a policy reaches."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import purerl
from purerl.envs.ids import is_host
from tests.probes import all_finite, slow, tiny

KEY = jax.random.key(0)

# The options that set a time limit of 5 steps, and an action that nothing ends an episode with.
TASKS = {
    "jumanji/Maze-v0": ({"time_limit": 5}, 1),
    "jumanji/Connector-v3": ({"time_limit": 5}, 0),
    "xminigrid/MiniGrid-DoorKey-5x5": ({"max_steps": 5}, 1),
    "craftax/Craftax-Classic-Symbolic-v1": ({"max_timesteps": 5}, 1),
    "jaxmarl/MPE_simple_speaker_listener_v4": ({"max_steps": 4}, 1),
    "jaxmarl/SMAX_3m": ({"max_steps": 4, "world_state": True}, 0),
    "playground/CartpoleBalance": ({"episode_length": 5, "impl": "warp"}, 0.5),
    "atari/Breakout": (
        {"max_num_frames_per_episode": 20, "noop_max": 0, "use_fire_reset": False},
        2,
    ),
    "envpool/Pendulum-v1": ({"max_episode_steps": 5}, 0.5),
    "envpool/Breakout-v5": ({"max_episode_steps": 5}, 2),
    "pettingzoo/mpe2/simple_adversary_v3": ({"max_cycles": 5}, 1),
}
LIMITS = {"max_steps", "time_limit", "max_timesteps", "episode_length", "max_cycles"}
LIMITS |= {"max_num_frames_per_episode", "max_episode_steps"}
QUICK = [x for x in TASKS if not x.startswith(("craftax", "playground"))]


def played(id, options, steps, key=KEY):
    env = purerl.make_env(id, **options, **({"num_envs": 2} if is_host(id) else {}))
    action = jnp.full(env.action_space.shape, TASKS[id][1])
    try:
        return jax.device_get(purerl.rollout(env, lambda obs, key: action, key, steps, 2))
    finally:
        getattr(env, "close", lambda: None)()


def equal(x, y):
    return jax.tree.all(jax.tree.map(np.array_equal, x, y))


@pytest.mark.parametrize("id", TASKS)
def test_a_time_limit_is_a_truncation_with_the_true_last_observation(id):
    options = TASKS[id][0]
    rows = played(id, options, 8)
    assert not rows.terminated.any()
    np.testing.assert_array_equal(rows.truncated.T, [np.arange(8) == 4] * 2)

    # The same episodes go on where the limit is further off.
    longer = played(id, {name: 10 * x if name in LIMITS else x for name, x in options.items()}, 8)
    assert not longer.truncated.any()
    jax.tree.map(np.testing.assert_allclose, rows[:5].next_obs, longer[:5].next_obs)
    assert not equal(rows[6:].obs, longer[6:].obs)
    assert equal(rows[:4].next_obs, rows[1:5].obs)


@pytest.mark.parametrize("id", [x for x in TASKS if is_host(x) and not x.startswith("atari")])
def test_the_key_alone_sets_a_simulators_episodes(id):
    first, again, other = (played(id, TASKS[id][0], 8, jax.random.key(x)).obs for x in (1, 1, 2))
    assert equal(first, again)
    assert id.endswith("Breakout-v5") or not equal(first, other)


@pytest.mark.parametrize("id", [x if x in QUICK else slow(x) for x in TASKS])
def test_it_trains_bootstraps_at_the_limit_and_is_drawn(id, tmp_path):
    """With no rewards and a critic that gives 1, only a bootstrap keeps a target at 1."""

    class Probe(purerl.PPOConfig):
        def loss(self, new, sample):
            is_cut = sample.row["truncated"]
            worth = is_cut * (
                sample.target - sample.row.get("training_reward", sample.row["reward"])
            )
            return super().loss(new, sample)[0], {"cuts": is_cut, "worth": worth}

    class One(nn.Module):
        @nn.compact
        def __call__(self, obs):
            return 1 + 0 * self.param("unused", nn.initializers.zeros, ())

    fields = {"networks": {"critic": One()}, "gamma": 0.5, "normalize_value": False}
    cfg = tiny(id, Probe, env_options=TASKS[id][0], total_timesteps=64, **fields)
    state, metrics = purerl.make_train(cfg)(KEY)
    assert all_finite(state.params)
    assert metrics["episode_length"][-1] == 5
    np.testing.assert_allclose(metrics["worth"] / metrics["cuts"], 0.5, rtol=1e-3)

    if not id.startswith("playground"):  # MuJoCo needs OpenGL.
        with Image.open(purerl.render(cfg, state, tmp_path / "a.gif", max_steps=2).path) as picture:
            assert np.ptp(np.asarray(picture.convert("L"))) > 50


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("jumanji/snake", {}, "Did you mean 'Snake-v1'"),
        ("jumanji/Snake-v1", {"rows": 3}, "Did you mean 'num_rows'"),
        ("jumanji/Snake-v1", {"time_limit": 0}, "time_limit is 0"),
        ("xminigrid/DoorKey-5x5", {}, "Did you mean 'MiniGrid-DoorKey-5x5'"),
        ("xminigrid/XLand-MiniGrid-R1-9x9", {"benchmark": "trivial-1m"}, "load_benchmark"),
        ("craftax/Craftax-Classic-Symbolic-v1", {"max_steps": 3}, "'max_timesteps'"),
        ("jaxmarl/2s3z", {}, "Did you mean 'SMAX_2s3z'"),
        ("jaxmarl/SMAX_3m", {"worldstate": True}, "Did you mean 'world_state'"),
        ("jaxmarl/MPE_simple_spread_v3", {"num_agent": 4}, "Did you mean 'num_agents'"),
        ("jaxmarl/MPE_simple_tag_v3", {"dampng": 0.5}, "Did you mean 'damping'"),
        ("jaxmarl/hanabi", {"players": 3}, "cannot be made with.*players"),
        ("jaxmarl/hopper_3x1", {"steps": 3}, "cannot be made with.*steps"),
        ("atari/BreakoutNoFrameskip-v4", {}, "Did you mean 'Breakout'"),
        ("atari/Pong", {"repeat_action_probability": 25}, "repeat_action_probability is 25"),
        ("atari/pong", {}, "Did you mean 'Pong'"),
        ("atari/Pong", {"stack_num": 0}, "stack_num is 0"),
        ("atari/Pong", {"batch_size": 1}, "no option 'batch_size'"),
        ("envpool/Pong", {}, "Did you mean 'Pong-v5'"),
        ("pettingzoo/os/path", {}, "no environment 'os/path'"),
    ],
)
def test_a_wrong_id_or_option_is_named(id, options, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_env(id, **options)
