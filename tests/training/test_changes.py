"""What has changed never gets an earlier program, and what has not changed does."""

import gc
import weakref

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.training import programs
from tests.probes import Constant, always

KEY = jax.random.key(0)
BONUS = 0.0


def brief(env, **fields):
    sizes = {"num_envs": 1, "num_steps": 5, "total_timesteps": 5, "hidden_sizes": ()}
    return purerl.A2CConfig(env=env, **sizes | fields)


def final_return(train):
    return train(KEY).metrics["episode_return"][-1]


def test_a_changed_attribute_applies_to_old_and_new_functions(compilations):
    cfg = brief(purerl.Wrapper(env := Constant()))
    train = purerl.make_train(cfg)
    assert final_return(train) == 5
    compilations.clear()
    assert final_return(purerl.make_train(cfg)) == 5
    assert not compilations

    env.reward = 2.0
    assert final_return(train) == final_return(purerl.make_train(cfg)) == 10


def test_a_config_that_a_user_jits_over_is_another_after_a_change(monkeypatch):
    class Bonused(Constant):
        def step(self, key, time, action):
            time, step = super().step(key, time, action)
            return time, step.replace(reward=step.reward + BONUS)

    cfg = brief(Bonused())
    earn = jax.jit(lambda cfg: purerl.rollout(cfg.env, always(0), KEY, 1).reward)
    assert earn(cfg) == 1
    monkeypatch.setitem(globals(), "BONUS", 2.0)
    assert earn(cfg) == 3


def test_a_change_within_a_network_reaches_the_policy():
    preference = np.array([1.0, 0.0])

    class Fixed(nn.Module):
        def __call__(self, obs):
            return jnp.asarray(preference.tolist())

    cfg = brief(Constant(), networks={"actor": Fixed()})
    state = jax.jit(purerl.make_agent(cfg).init)(KEY)
    assert purerl.make_policy(cfg, state)([0.0]) == 0
    preference[1] = 2
    assert purerl.make_policy(cfg, state)([0.0]) == 1


def test_an_id_that_is_registered_again_is_the_new_task(monkeypatch):
    purerl.make_env("brax/fast")
    from brax import envs

    for size in (1, 3):

        class Sized(envs.fast.Fast):
            action_size = size

        monkeypatch.setitem(envs._envs, "mine", Sized)
        state = jax.eval_shape(purerl.make_agent(brief("brax/mine")).init, KEY)
        assert state.spec.action_space.shape == (size,)


def test_a_file_among_the_options_is_read_again(tmp_path):
    cfg = brief("purerl/Roundabout", env_options={"tracks": str(file := tmp_path / "tracks.csv")})
    purerl.make_env("purerl/Roundabout").write_tracks(file)
    purerl.make_agent(cfg)
    file.write_text("spoilt")
    with pytest.raises(ValueError, match=r"tracks\.csv"):
        purerl.make_agent(cfg)


def test_a_callback_that_changes_what_the_environment_holds_does_not_end_the_run():
    env = Constant()
    env.notes = []
    cfg = brief(env, total_timesteps=15)
    purerl.train_seeds(cfg, 1, callback=lambda _, metrics: env.notes.append(metrics))
    assert len(env.notes) == 3


def test_old_programs_are_let_go():
    @programs.program(static_argnums=0)
    def scale(factor, x):
        return factor * x

    assert scale(-1, 2) == -2
    first = weakref.ref(scale.for_arguments(-1).__wrapped__)
    for factor in range(200):
        scale.for_arguments(factor)
    gc.collect()
    assert first() is None
