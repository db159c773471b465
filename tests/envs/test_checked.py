import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import TimeStep
from tests.probes import Constant, always, tiny

OBS = np.zeros(1, np.float32)


def env_with(**attributes):
    return type("Mine", (Constant,), attributes)()


def stepping_to(*result):
    return env_with(step=lambda *_: result)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (env_with(observation_space=None), "Mine.observation_space is missing; set it"),
        (env_with(action_space=2), "Mine.action_space is 2; set it to a purerl.Box"),
        (env_with(action_space=(purerl.Discrete(2), 3)), r"action_space\['1'\] is 3; set it"),
        (stepping_to(0, TimeStep(OBS, 1.0, False, metrics={"x": "a"})), "a str; give a number"),
        (env_with(observation_space=purerl.Box(0, 1, (3,))), r"shape \(1,\), .* shape \(3,\)"),
        (env_with(observation_space=purerl.Box(0, 1, (1,), int)), "would round it"),
        (env_with(observation_space={"a": purerl.Discrete(2)}), r"give a dict of \['a'\]"),
        (Constant(limit=0), "max_episode_steps is 0"),
        (env_with(reset=lambda *_: OBS), "Mine.reset returns an array .* return `state, obs`"),
        (env_with(reset=lambda *_: (OBS, 0)), "return the state first"),
        (env_with(reset=lambda *_: (object(), OBS)), "gives state as .* use arrays"),
        (stepping_to(OBS, 0, 1.0, False, {}), "returns a tuple of 5; return `state, purerl.Time"),
        (stepping_to(0, TimeStep(OBS, np.ones(2), False)), r"reward as .* \(2,\); give one"),
        (stepping_to(0, TimeStep(OBS, 1.0, None)), "terminated as None"),
        (stepping_to(0, TimeStep(np.zeros(2), 1.0, False)), r"Mine.step gives obs .* \(2,\)"),
        (stepping_to((0, 0), TimeStep(OBS, 1.0, False)), "give both the same structure"),
        (stepping_to(OBS, TimeStep(OBS, 1.0, False)), r"from shape \(\) to \(1,\)"),
        (stepping_to(0, TimeStep(OBS, 1.0, False, extras={"reward": 1})), "rename it"),
        (Constant, "env is the class Constant; pass an instance"),
        (42, "env is 42; use an id"),
        ("CartPole-v1", "write it as suite/name"),
        ("gymnx/CartPole-v1", "Did you mean 'gymnax'"),
    ],
)
def test_a_mistake_is_named_before_compiling(env, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(env))
    assert not compilations


def test_python_control_flow_gets_a_hint():
    env = env_with(step=lambda self, key, time, action: 1 if action else 0)
    with pytest.raises(jax.errors.TracerBoolConversionError, match=r"Mine\.step is traced by JAX"):
        purerl.make_train(tiny(env))


def test_options_for_a_finished_environment_are_refused():
    with pytest.raises(ValueError, match="pass them to its constructor"):
        purerl.make_env(Constant(), limit=3)


def test_a_state_that_starts_as_an_integer_may_go_on_as_a_float():
    def step(self, key, state, action):
        return (state[0] + 0.5, state[0]), TimeStep(OBS, state[1], False)

    env = env_with(reset=lambda *_: ((0, 0), OBS), step=step)
    rollout = purerl.rollout(env, always(0), jax.random.key(0), 4)
    assert rollout.reward.ravel().tolist() == [0, 0, 0.5, 1]


def test_an_environment_may_draw_from_poisson_or_keep_its_key():
    def poisson(self, key, time, action):
        return time, TimeStep(OBS, jax.random.poisson(key, 100.0), False)

    rollout = purerl.rollout(env_with(step=poisson), always(0), jax.random.key(0), 50)
    assert rollout.reward.mean() == pytest.approx(100, abs=5)

    keeper = env_with(
        reset=lambda self, key: (key, OBS),
        step=lambda self, key, *_: (key, TimeStep(OBS, 0, False)),
    )
    train = purerl.make_train(tiny(keeper))
    run, _ = jax.eval_shape(lambda: train.advance(train.init(jax.random.key(0))))
    assert run.env_state.state.dtype == run.key.dtype == jax.random.key(0).dtype
    assert run.env_state.obs.dtype == jnp.float32
