"""A trained state as a function from observations to actions."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState, check_single
from purerl.core.config import Config
from purerl.core.rollout import MEMORY, Row
from purerl.core.spaces import MASK, as_arrays, as_numpy, check_within, stand_in
from purerl.envs.hosts.live import is_host
from purerl.networks.observations import acting_entries, batch_shape
from purerl.training.programs import program
from purerl.training.scheduled_agent import check_config, fresh_state, scheduled_agent
from purerl.training.states import check_fit, check_shapes


class Policy:
    """`policy(obs, key=None) -> action`; see `make_policy`."""

    def __init__(self, cfg: Config, state: TrainState) -> None:
        self._cfg, self._state = (cfg := cfg._for_acting()), state
        self._act, self._step = (x.for_arguments(cfg) for x in (_act, _step))
        self._acting, self._is_for_host = acting_entries(cfg, state.spec), is_host(cfg.env)

    def __call__(self, obs: Any, key: jax.Array | None = None) -> Any:
        key = checks.optional(checks.random_key)("key", key)
        return self._given_back(obs, self._act(self._cfg, self._state, self._taken(obs), key))

    def init_memory(self, num_envs: int | None = None) -> Any:
        """For the start of an episode: of one observation, or of a batch of that size."""
        size = 1 if num_envs is None else checks.count("num_envs", num_envs)
        memory = scheduled_agent(self._cfg, self._state.spec).init_memory(size)
        return jax.tree.map(lambda x: x[0], memory) if num_envs is None else memory

    def step(
        self, memory: Any, obs: Any, key: jax.Array | None = None, *, first: Any = False
    ) -> tuple[Any, Any]:
        """The next memory, and the action. Where `first` is True, an episode begins."""
        key = checks.optional(checks.random_key)("key", key)
        first = jnp.asarray(first) if checks.is_traced(first) else np.asarray(first)
        memory, action = self._step(self._cfg, self._state, memory, self._taken(obs), key, first)
        return memory, self._given_back(obs, action)

    def _taken(self, obs: Any) -> Any:
        """As arrays, with a stand-in for any missing entry that acting does not read."""
        space: Any = self._state.spec.observation_space
        obs, acting = as_arrays("obs", space, obs), self._acting
        if acting and acting[0] in obs:
            part, given = (jax.tree.leaves(tree[acting[0]])[0] for tree in (space, obs))
            batch = given.shape[: given.ndim - len(part.shape)]
            unread = {name: space[name] for name in space.keys() - {*acting, MASK, *obs}}
            obs = stand_in(unread, batch) | obs
        batch_shape(space, obs)
        check_within("obs", space, obs)
        return obs

    def _given_back(self, obs: Any, action: Any) -> Any:
        """Gymnasium's spaces do not hold JAX's arrays, or its 32-bit types."""
        is_in_jax = any(isinstance(x, jax.Array) for x in jax.tree.leaves(obs))
        if not self._is_for_host or is_in_jax or checks.is_traced(action):
            return action
        return as_numpy(self._state.spec.action_space, action)


def make_policy(cfg: Config, state: TrainState) -> Policy:
    """The policy of a trained state. No environment is built.

    `policy(obs, key=None)` takes observations as the environment gives them, one or a batch, and
    returns actions as it takes them. For a simulator outside JAX those are NumPy values, unless
    `obs` holds JAX arrays. Without a key it is greedy; with one it explores as in training. A
    recurrent policy is called as `policy.step(memory, obs, key=None)`, from `policy.init_memory()`.
    """
    check_config(cfg)
    check_state(cfg := cfg._pinned(), state)
    return Policy(cfg, state)


def check_state(cfg: Config, state: TrainState) -> None:
    check_fit(state, fresh_state.eval_shape(check_single(state).spec, cfg._for_acting()))


@program()
def _act(cfg: Config, state: TrainState, obs: Any, key: jax.Array | None) -> jax.Array:
    batch = batch_shape(state.spec.observation_space, obs)
    memory = scheduled_agent(cfg, state.spec).init_memory(math.prod(batch))
    _, fields = _act_in_rows(cfg, state, memory, _in_rows(obs, batch), key, first=True)
    if MEMORY in fields:
        raise TypeError(
            "This policy is recurrent; begin each episode with memory = policy.init_memory(), "
            "and then call memory, action = policy.step(memory, obs)."
        )
    return _from_rows(fields["action"], batch)


@program()
def _step(
    cfg: Config, state: TrainState, memory: Any, obs: Any, key: jax.Array | None, first: Any
) -> tuple[Any, jax.Array]:
    batch = batch_shape(state.spec.observation_space, obs)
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


def _in_rows(tree: Any, batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), tree)


def _from_rows(tree: Any, batch: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), tree)
