"""The on-policy agent with memory. It learns from sequences, and forgets as each episode begins."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from purerl.agents.policy_gradient import MEMORY, PolicyGradientAgent
from purerl.agents.samples import Sample
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.rollout import Rollout, Row


class RecurrentAgent(PolicyGradientAgent):
    def as_agent(self) -> Agent:
        return super().as_agent().replace(init_memory=self.init_memory)

    def init_memory(self, num_envs: int) -> Any:
        return jax.tree.map(
            lambda x: jnp.repeat(x[None], num_envs, 0), self.networks.first_memory()
        )

    def act(
        self, state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        before = jax.vmap(self._forget_if)(row["first"], memory)
        after, fields = super().act(state, before, row, key, greedy=greedy)
        return after, fields | {MEMORY: before}

    def _next_values(self, state: TrainState, rollout: Rollout, value: jax.Array) -> jax.Array:
        def next_value(row: Row) -> jax.Array:
            memory, _, _ = self._look(state, row[MEMORY], row["obs"])
            return self._value_of(state, memory, row["next_obs"])

        return jax.vmap(jax.vmap(next_value))(rollout.fields())

    def _terms(self, state: TrainState, sample: Sample) -> Metrics:
        """Of one environment's rows, from the memory with which they began."""
        rows, recurrent = sample.row, set(self.networks.recurrent_roles)
        start = jax.tree.map(lambda x: x[0], rows[MEMORY])

        def over_time(step: Callable[..., Any], remembers: bool, *sequences: Any) -> Any:
            if not remembers:
                return jax.vmap(partial(step, start))(*sequences)[1]

            def row_step(memory: Any, row: tuple[Any, ...]) -> Any:
                return step(self._forget_if(row[0], memory), *row[1:])

            return jax.lax.scan(row_step, start, (rows["first"], *sequences))[1]

        features = over_time(partial(self._encode, state), "encoder" in recurrent, rows["obs"])

        def judge(memory: Any, features: Any, sample: Sample) -> tuple[Any, Metrics]:
            memory, new = self._predict(state, memory, features, sample.row)
            return memory, self._judge(new, sample)

        return over_time(judge, recurrent != {"encoder"}, features, sample)

    def _forget_if(self, first: jax.Array, memory: Any) -> Any:
        return jax.tree.map(partial(jnp.where, first), self.networks.first_memory(), memory)
