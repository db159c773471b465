"""Tiny environments whose values are known, and a config to match."""

import contextlib
import re
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.fast import switch


def tiny(env, algorithm=purerl.PPOConfig, **fields):
    small = {"total_timesteps": 4 * 64, "num_envs": 4, "num_steps": 16, "hidden_sizes": (8,)}
    if hasattr(algorithm, "learning_starts"):
        small |= {"buffer_size": 128, "batch_size": 16, "learning_starts": 64}
    else:
        small |= {"num_epochs": 2, "num_minibatches": 2}
    return algorithm(env=env, **small | fields)


def start(cfg):
    """An agent, its first state, and a rollout of its own, as in a user's loop."""
    agent = purerl.make_agent(cfg)
    envs = purerl.EnvBatch(purerl.make_env(cfg.env, **cfg.env_options), cfg.num_envs)

    @jax.jit
    def collect(key):
        state = agent.init(key)
        step = purerl.chain(partial(agent.act, state), envs)
        carry = agent.init_memory(cfg.num_envs), envs.reset(key)
        return state, purerl.unroll(step, carry, key, cfg.num_steps)[1]

    return agent, *collect(jax.random.key(0))


def lane(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def all_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def always(action):
    return lambda obs, key: jnp.asarray(action)


class Constant(purerl.Env):
    """Observes 0 and pays `reward`. It terminates at step `end`, if ever."""

    observation_space = purerl.Box(-1.0, 1.0, (1,))
    action_space = purerl.Discrete(2)

    def __init__(self, limit=5, end=-1, reward=1.0):
        self.max_episode_steps, self.end, self.reward = limit, end, reward

    def reset(self, key):
        return 0, self.observe(0)

    def step(self, key, time, action):
        time += 1
        return time, purerl.TimeStep(self.observe(time), self.reward, time == self.end)

    def observe(self, time):
        return jnp.zeros(1)


class Counter(Constant):
    """Observes the steps that it has taken."""

    def observe(self, time):
        return jnp.full(1, time, jnp.float32)


class Matching(purerl.Env):
    """One step, which pays 1 for naming the observed category."""

    observation_space = purerl.Discrete(3)
    action_space = purerl.Discrete(3)

    def reset(self, key):
        category = jax.random.randint(key, (), 0, 3)
        return category, category

    def step(self, key, category, action):
        return category, purerl.TimeStep(category, action == category, True)


class Aim(Constant):
    """One step, which is best with the action (3, -15)."""

    action_space = purerl.Box([0.0, -20.0], [4.0, 0.0])

    def step(self, key, time, action):
        miss = (action - jnp.array([3.0, -15.0])) / jnp.array([2.0, 10.0])
        return time, purerl.TimeStep(self.observe(time), -jnp.square(miss).sum(), True)


class Sacrifice(purerl.Env):
    """Three steps of two agents, with one reward. The best return is 1.5.

    At the first, agent 0 earns the team 0.3 by action 0. By action 1 it dies, and the team earns 1
    at the last. At the second, agent 1 earns 0.5 by naming a coin that only it sees.
    """

    team = purerl.Team(2, shared_reward=True)
    observation_space = team.stack(
        {"obs": purerl.Box(0.0, 1.0, (5,)), "alive": purerl.Box(0, 1, (), bool)}
    )
    action_space = team.stack(purerl.Discrete(2))

    def reset(self, key):
        state = jnp.int32(0), jax.random.bernoulli(key), jnp.bool_(False)
        return state, self.observe(*state)

    def step(self, key, state, action):
        time, coin, is_dead = state
        is_dead |= (time == 0) & (action[0] == 1)
        reward = jnp.array([0.3 * ~is_dead, 0.5 * (action[1] == coin), 1.0 * is_dead])[time]
        state = time + 1, coin, is_dead
        return state, purerl.TimeStep(self.observe(*state), reward, time == 2)

    def observe(self, time, coin, is_dead):
        clock = jnp.arange(3) == time
        obs = [jnp.append(clock, jnp.array([x, is_dead])) for x in (False, coin)]
        return {"obs": jnp.float32(jnp.stack(obs)), "alive": jnp.array([~is_dead, True])}


class Rivals(purerl.Env):
    """Each of two agents sees the time, and is paid for its own action: one high, and one low."""

    team = purerl.Team(["high", "low"])
    observation_space = team.stack(purerl.Box(0.0, 9.0, (1,)))
    action_space = team.stack(purerl.Box(-1.0, 1.0, (1,)))
    max_episode_steps = 4

    def reset(self, key):
        return 0.0, jnp.zeros((2, 1))

    def step(self, key, time, action):
        reward = 1 - jnp.square(action[:, 0] - jnp.array([0.5, -0.5]))
        return time + 1, purerl.TimeStep(jnp.full((2, 1), time + 1), reward, False)


def slow(*values, **options):
    """A case for `make test-slow`, where the usual run has another that is much like it."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def precisions_of_physics(env):
    """Those of the matrix products in a reset and a step."""

    def play(key):
        action = jnp.zeros(env.action_space.shape)
        return env.step(key, env.reset(key)[0], action)

    text = str(jax.make_jaxpr(play)(jax.random.key(0)))
    products = re.findall(r"dot_general\[(.*?)\]\s", re.sub(r"\[[\d, ]*\]", "", text), re.DOTALL)
    return {"HIGHEST" if "HIGHEST" in product else "default" for product in products}


@contextlib.contextmanager
def as_on_an_accelerator():
    """purerl then chooses the forms that it has for one, whatever device runs them."""
    with mock.patch.object(switch, "_is_on_cpu", return_value=False):
        yield
