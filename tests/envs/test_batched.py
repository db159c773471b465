import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.probes import always, as_on_an_accelerator, tiny

KEY = jax.random.key(0)


class Timers(purerl.BatchedEnv):
    """Shows each timer, the steps of the whole batch, and its size. Row `i` ends after `i + 2`."""

    observation_space = purerl.Box(0.0, 99.0, (3,))
    action_space = purerl.Discrete(2)
    max_episode_steps = 3

    def reset(self, key, num_envs):
        state = {"time": jnp.zeros((1, num_envs)), "calls": jnp.zeros(5)}  # The batch comes last.
        return state, self.observe(state)

    def step(self, key, state, action):
        state = {"time": state["time"] + 1, "calls": state["calls"] + 1}
        ended = state["time"][0] == jnp.arange(len(action)) + 2
        return state, purerl.TimeStep(self.observe(state), action, ended)

    def observe(self, state):
        [time] = state["time"]
        return jnp.stack([time, time * 0 + state["calls"][0], time * 0 + len(time)], 1)


def test_a_batched_env_steps_as_one_and_keeps_what_is_common_through_resets():
    rows = purerl.rollout(Timers(), always(1), KEY, 6, 5)
    time, calls, size = np.moveaxis(rows.next_obs, -1, 0)
    np.testing.assert_array_equal(time[:, [0, 4]].T, [[1, 2, 1, 2, 1, 2], [1, 2, 3, 1, 2, 3]])
    np.testing.assert_array_equal(calls.T, [np.arange(1, 7)] * 5)
    assert (size == 5).all()
    np.testing.assert_array_equal(rows.terminated[2], [False, True, False, False, False])
    np.testing.assert_array_equal(rows.truncated[2], [False, False, True, True, True])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"History": 2, "ActionRepeat": 2}])
def test_it_learns_under_vmap_and_within_wrappers(options):
    cfg = tiny(Timers(), env_options=options, total_timesteps=4096, learning_rate=1e-2)
    metrics = jax.jit(jax.vmap(purerl.make_train(cfg)))(jax.random.split(KEY, 2)).metrics
    shares = metrics["episode_return"] / metrics["episode_length"]
    assert shares[:, 0].max() < 0.9 < shares[:, -5:].mean(1).min()


@pytest.mark.parametrize(
    ("reset", "message"),
    [
        (lambda _, key, n: (jnp.zeros(2 * n), jnp.zeros((n, 3))), "one axis of num_envs"),
        (lambda _, key, n: (jnp.zeros(8), jnp.zeros((8, 3))), "8 rows for 5 environments"),
    ],
)
def test_a_batch_of_the_wrong_size_is_named(reset, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_env(type("Wrong", (Timers,), {"reset": reset})())


def test_what_a_batch_cannot_take_is_refused_by_name():
    purerl.register_env("test/Timers", lambda speed=1.0: Timers())
    with pytest.raises(ValueError, match="Randomize cannot build it"):
        purerl.make_env("test/Timers", Randomize={"speed": (1, 2)})
    with pytest.raises(ValueError, match="repeats its actions, so speed cannot be traced"):
        jax.eval_shape(lambda x: purerl.make_env("test/Timers", speed=x, ActionRepeat=2), 1.0)


class Lottery(purerl.Env):
    observation_space = purerl.Box(0.0, 1.0, (1,))
    action_space = purerl.Discrete(2)
    max_episode_steps = 4

    def __init__(self, staggered_resets, on_reset=lambda x: None):
        self.staggered_resets, self.on_reset = staggered_resets, on_reset

    def reset(self, key):
        self.on_reset(ticket := jax.random.uniform(key, (1,)))
        return ticket, ticket

    def step(self, key, ticket, action):
        return ticket, purerl.TimeStep(ticket, 0.0, jax.random.uniform(key) < 0.2)


def test_staggered_resets_give_the_same_episodes_and_compute_only_those():
    resets = []
    counted = Lottery(True, lambda x: jax.debug.callback(lambda _: resets.append(1), x))
    plain, few = (purerl.rollout(x, always(0), KEY, 9, 40) for x in (Lottery(False), counted))
    jax.tree.map(np.testing.assert_array_equal, plain, few)
    jax.effects_barrier()
    assert len(resets) == 40 + (plain.terminated | plain.truncated).sum()


@pytest.mark.slow
def test_staggered_resets_under_vmap_and_in_an_accelerators_form():
    def obs(env):
        envs = purerl.EnvBatch(env, 40)
        step = purerl.chain(lambda *_: (None, {"action": jnp.zeros(40, int)}), envs)
        play = jax.vmap(lambda key: purerl.unroll(step, (None, envs.reset(key)), key, 9)[1].obs)
        return jax.jit(play)(jax.random.split(KEY, 3))

    with as_on_an_accelerator():
        np.testing.assert_array_equal(obs(Lottery(True)), obs(Lottery(False)))
