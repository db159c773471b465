"""A trained state as a function from observations to actions."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState, check_single
from purerl.core.config import Config
from purerl.networks.inputs import batch_shape
from purerl.training.agents import check_config, fresh_state, scheduled_agent
from purerl.training.states import check_fit


class Policy:
    """`policy(obs, key=None) -> action`; see `make_policy`."""

    def __init__(self, cfg: Config, state: TrainState) -> None:
        self._cfg, self._state = cfg, state

    def __call__(self, obs: Any, key: jax.Array | None = None) -> jax.Array:
        key = None if key is None else checks.random_key("key", key)
        return _act(self._cfg, self._state, _as_arrays(obs), key)


def make_policy(cfg: Config, state: TrainState) -> Policy:
    """The policy of a trained state. No environment is built.

    `policy(obs, key=None)` takes raw observations, one or a batch, and returns actions in the
    environment's units. Without a key it is greedy; with one it explores as in training.
    """
    check_config(cfg)
    check_state(cfg, state)
    return Policy(cfg, state)


def check_state(cfg: Config, state: TrainState) -> None:
    check_fit(state, fresh_state.eval_shape(check_single(state).spec, cfg))


@jax.jit
def _act(cfg: Config, state: TrainState, obs: Any, key: jax.Array | None) -> jax.Array:
    agent = scheduled_agent(cfg, state.spec)
    batch = batch_shape(state.spec.observation_space, obs)
    size = math.prod(batch)
    row = {
        "obs": jax.tree.map(lambda x: x.reshape(size, *x.shape[len(batch) :]), obs),
        "first": jnp.ones(size, bool),
    }
    greedy, key = key is None, jax.random.key(0) if key is None else key
    _, fields = agent.act(state, agent.init_memory(size), row, key, greedy=greedy)
    return fields["action"].reshape((*batch, *state.spec.action_space.shape))


def _as_arrays(obs: Any) -> Any:
    """A list of numbers is one array, and not a pytree of scalars."""
    if isinstance(obs, Mapping):
        return {name: _as_arrays(part) for name, part in obs.items()}
    if checks.is_array(obs):
        return obs
    return jnp.asarray(obs) if checks.is_traced(obs) else np.asarray(obs)
