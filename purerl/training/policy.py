"""A trained state as a function from observations to actions."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.agents.policy_gradient import MEMORY
from purerl.core import checks
from purerl.core.agent import TrainState, check_single
from purerl.core.config import Config
from purerl.core.rollout import Row
from purerl.networks.inputs import batch_shape
from purerl.networks.views import View
from purerl.training.agents import check_config, fresh_state, scheduled_agent
from purerl.training.states import check_fit, check_shapes


class Policy:
    """`policy(obs, key=None) -> action`; see `make_policy`."""

    def __init__(self, cfg: Config, state: TrainState) -> None:
        self._cfg, self._state = cfg, state

    def __call__(self, obs: Any, key: jax.Array | None = None) -> jax.Array:
        key = checks.optional(checks.random_key)("key", key)
        return _act(self._cfg, self._state, _as_arrays(obs), key)

    def init_memory(self, num_envs: int | None = None) -> Any:
        """For the start of an episode: of one observation, or of a batch of that size."""
        size = 1 if num_envs is None else checks.count("num_envs", num_envs)
        memory = scheduled_agent(self._cfg, self._state.spec).init_memory(size)
        return jax.tree.map(lambda x: x[0], memory) if num_envs is None else memory

    def step(
        self, memory: Any, obs: Any, key: jax.Array | None = None, *, first: Any = False
    ) -> tuple[Any, jax.Array]:
        """The next memory, and the action. Where `first` is True, an episode begins."""
        key = checks.optional(checks.random_key)("key", key)
        return _step(self._cfg, self._state, memory, _as_arrays(obs), key, _as_arrays(first))


def make_policy(cfg: Config, state: TrainState) -> Policy:
    """The policy of a trained state. No environment is built.

    `policy(obs, key=None)` takes raw observations, one or a batch, and returns actions in the
    environment's units. Without a key it is greedy; with one it explores as in training. A
    recurrent policy is called as `policy.step(memory, obs, key=None)`, from `policy.init_memory()`.
    """
    check_config(cfg)
    check_state(cfg, state)
    return Policy(cfg, state)


def check_state(cfg: Config, state: TrainState) -> None:
    check_fit(state, fresh_state.eval_shape(check_single(state).spec, cfg))


@jax.jit
def _act(cfg: Config, state: TrainState, obs: Any, key: jax.Array | None) -> jax.Array:
    obs, batch = _completed(cfg, state, obs)
    memory = scheduled_agent(cfg, state.spec).init_memory(math.prod(batch))
    _, fields = _act_in_rows(cfg, state, memory, _in_rows(obs, batch), key, first=True)
    if MEMORY in fields:
        raise TypeError(
            "This policy is recurrent; begin each episode with memory = policy.init_memory(), "
            "and then call memory, action = policy.step(memory, obs)."
        )
    return _from_rows(fields["action"], batch)


@jax.jit
def _step(
    cfg: Config, state: TrainState, memory: Any, obs: Any, key: jax.Array | None, first: Any
) -> tuple[Any, jax.Array]:
    obs, batch = _completed(cfg, state, obs)
    fresh = _from_rows(scheduled_agent(cfg, state.spec).init_memory(math.prod(batch)), batch)
    check_shapes("memory", memory, fresh, "make it with policy.init_memory, for this batch of obs")
    memory, obs, first = _in_rows((memory, obs, jnp.broadcast_to(first, batch)), batch)
    memory, fields = _act_in_rows(cfg, state, memory, obs, key, first=first)
    return _from_rows((memory, fields["action"]), batch)


def _act_in_rows(
    cfg: Config, state: TrainState, memory: Any, obs: Any, key: jax.Array | None, *, first: Any
) -> tuple[Any, Row]:
    row = {"obs": obs, "first": jnp.full(len(jax.tree.leaves(obs)[0]), first, bool)}
    greedy, key = key is None, jax.random.key(0) if key is None else key
    return scheduled_agent(cfg, state.spec).act(state, memory, row, key, greedy=greedy)


def _completed(cfg: Config, state: TrainState, obs: Any) -> tuple[Any, tuple[int, ...]]:
    """The observation with any entries that only the critic sees, and its leading axes."""
    if cfg.obs_groups or state.spec.obs_groups:
        obs = View(cfg, state.spec).completed(obs)
    return obs, batch_shape(state.spec.observation_space, obs)


def _in_rows(tree: Any, batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), tree)


def _from_rows(tree: Any, batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), tree)


def _as_arrays(obs: Any) -> Any:
    """A list of numbers is one array, and not a pytree of scalars."""
    if isinstance(obs, Mapping):
        return {name: _as_arrays(part) for name, part in obs.items()}
    if checks.is_array(obs):
        return obs
    return jnp.asarray(obs) if checks.is_traced(obs) else np.asarray(obs)
