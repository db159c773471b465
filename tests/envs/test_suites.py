"""The gymnax and Brax adapters."""

import sys

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs as brax_envs
from gymnax.wrappers import FlattenObservationWrapper

import purerl
from tests.probes import all_finite, always, precisions_of_physics, slow, tiny

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("ignore:Brax System")

# MNISTBandit downloads its data.
TASKS = [f"gymnax/{name}" for name in gymnax.registered_envs if "MNIST" not in name]
TASKS += [f"brax/{name}" for name in brax_envs._envs]
QUICK = {"gymnax/FrozenLake-misc", "brax/fast"}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "task",
    [task if task in QUICK else slow(task) for task in TASKS],
)
def test_every_task_trains_for_an_iteration(task):
    state, metrics = purerl.make_train(tiny(task, total_timesteps=64))(KEY)
    assert all_finite((state, metrics["loss"]))
    assert metrics["nonfinite_count"] == metrics["skipped_update_count"] == 0
    assert metrics["grad_norm"] > 0


@pytest.mark.parametrize("task", [task for task in TASKS if task.startswith("gymnax")])
def test_every_gymnax_task_keeps_the_contract(task):
    env = purerl.make_env(task)
    rollout = jax.eval_shape(
        lambda: purerl.rollout(env, lambda obs, key: env.action_space.sample(key), KEY, 3, 2)
    )
    assert rollout.obs.shape == (3, 2, *env.observation_space.shape)


def pendulum_pair():
    env, params = gymnax.make("Pendulum-v1")
    return env, params.replace(max_steps_in_episode=4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: purerl.make_env("gymnax/Pendulum-v1", max_steps_in_episode=4),
        lambda: purerl.make_env(pendulum_pair()),
        lambda: purerl.make_env(gymnax.make("Pendulum-v1")[0], max_steps_in_episode=4),
        lambda: purerl.make_env("brax/inverted_pendulum", episode_length=4),
        slow(lambda: purerl.make_env(brax_envs.create("inverted_pendulum", 4, batch_size=7))),
    ],
)
def test_time_limits_final_observations_and_fresh_resets(make):
    env = make()
    rollout = jax.tree.map(lambda x: x[:, 0], purerl.rollout(env, always([0.0]), KEY, 80))
    assert np.flatnonzero(rollout.truncated).tolist() == list(range(3, 80, 4))
    assert not rollout.terminated.any()
    assert len(np.unique(rollout.obs[::4], axis=0)) == 20
    continues = (rollout.next_obs[:-1] == rollout.obs[1:]).all(1)
    np.testing.assert_array_equal(continues, ~rollout.truncated[:-1])


def test_gymnax_steps_match_the_suites_own():
    inner, params = gymnax.make("CartPole-v1")
    env, params = purerl.make_env("gymnax/CartPole-v1", gravity=30.0), params.replace(gravity=30.0)
    state, terminated = env.reset(KEY)[0], False
    while not terminated:
        _, _, reward, terminated, _, info = inner.step(KEY, state, 1, params)
        state, step = jax.jit(env.step)(KEY, state, 1)
        np.testing.assert_allclose(step.obs, info["final_observation"], atol=1e-6)
        assert (step.reward, step.terminated) == (reward, terminated)


def test_brax_keeps_a_users_wrapper_and_sums_over_repeated_actions():
    class Paid(brax_envs.Wrapper):
        def reset(self, key):
            return self.env.reset(key).replace(metrics={"fuel": 0.0})

        def step(self, state, action):
            return self.env.step(state, action).replace(reward=1.0, metrics={"fuel": 2.0})

    wrapped = Paid(brax_envs.create("fast", episode_length=12, action_repeat=4))
    rollout = purerl.rollout(wrapped, always([1.0]), KEY, 3)
    assert (rollout.reward.sum(), rollout["fuel"].sum(), rollout["duration"].sum()) == (12, 24, 12)
    assert rollout.truncated.ravel().tolist() == [False, False, True]


@pytest.mark.slow
def test_dict_observations_train():
    cfg = tiny("brax/fast", env_options={"obs_mode": "dict_pixels_state"})
    state = purerl.make_train(cfg)(KEY).state
    assert state.params["actor"]["Dense_0"]["kernel"].shape == (2 + 48 + 48, 8)
    obs = jax.tree.map(lambda space: np.zeros((5, *space.shape)), state.spec.observation_space)
    assert purerl.make_policy(cfg, state)(obs).shape == (5, 1)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("gymnax/cartpole", {}, "no environment 'cartpole'. Did you mean 'CartPole-v1'"),
        ("gymnax/CartPole-v1", {"gravty": 1.0}, "no option 'gravty'. Did you mean 'gravity'"),
        ("gymnax/CartPole-v1", {"gravity": "9.8"}, "gravity is '9.8'; use one number"),
        ("gymnax/CartPole-v1", {"gravity": np.ones(2)}, "jax.vmap over them"),
        ("gymnax/CartPole-v1", {"max_steps_in_episode": 0}, "max_steps_in_episode is 0"),
        ("gymnax/Catch-bsuite", {"rows": 2.5}, "rows is 2.5"),
        ("brax/Ant", {}, "Did you mean 'ant'"),
        ("brax/ant", {"episode_len": 5}, "Did you mean 'episode_length'"),
        ("brax/ant", {"backend": "sprng"}, "backend is 'sprng'. Did you mean 'spring'"),
        ("brax/fast", {"action_repeat": 0}, "action_repeat is 0"),
        (
            FlattenObservationWrapper(gymnax.make("Catch-bsuite")[0]),
            {},
            "pass the bare environment",
        ),
    ],
)
def test_a_wrong_id_or_option_is_named_before_compiling(env, options, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(env, env_options=options))
    assert not compilations


def test_without_playground_its_ids_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco_playground", None)
    with pytest.raises(ValueError, match=r'pip install "purerl\[playground\]"'):
        purerl.make_train(purerl.preset("ppo-playground-cartpole"))


def test_an_option_that_bounds_the_actions_can_be_set_but_not_vmapped():
    def bound(torque):
        return purerl.make_env("gymnax/Pendulum-v1", max_torque=torque).action_space.high

    assert bound(3.0) == 3
    with pytest.raises(ValueError, match="bounds Pendulum-v1's actions sets the shape"):
        jax.vmap(bound)(jnp.ones(2))


def test_a_wrapper_can_lengthen_the_time_limit():
    env = purerl.Wrapper(purerl.make_env(pendulum_pair()))
    env.max_episode_steps = 9
    assert np.flatnonzero(purerl.rollout(env, always([0.0]), KEY, 20).truncated).tolist() == [8, 17]


@pytest.mark.slow
def test_the_swimmers_fluid_model_traces():
    rollout = jax.eval_shape(lambda: purerl.rollout("brax/swimmer", always([0.0, 0.0]), KEY, 3))
    assert rollout.obs.shape == (3, 1, 8)


def test_physics_runs_in_full_precision():
    env = purerl.make_env("brax/inverted_pendulum", backend="spring")
    assert precisions_of_physics(env) == {"HIGHEST"}
