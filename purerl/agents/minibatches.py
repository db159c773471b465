"""Passes over a rollout in shuffled minibatches, as PPO and PQN make."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.agent import Metrics, TrainState
from purerl.core.config import Config, Count
from purerl.ops.descent import Descent, Loss
from purerl.ops.finite import row_weights
from purerl.ops.shuffle import permutations, row_taker


class MinibatchConfig(Config):
    """The fields of the algorithms that learn from each rollout and then drop it.

    Attributes:
        num_epochs: Passes over each rollout.
        num_minibatches: Gradient steps in each pass. It must divide `num_envs * num_steps`.
    """

    num_epochs: Count = 4
    num_minibatches: Count = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        _minibatch_size(self.num_envs * self.num_steps, self.num_minibatches)


def fit_minibatches(
    cfg: MinibatchConfig,
    descent: Descent,
    terms: Callable[[TrainState, Any], Metrics],
    state: TrainState,
    samples: Any,
    valid: jax.Array,
    key: jax.Array,
    *,
    as_sequences: bool = False,
    role: str | None = None,
    epochs: int | None = None,
) -> tuple[TrainState, Metrics]:
    """Descend the mean of `terms(state, sample)["loss"]` over the valid samples, `[T, N]`.

    With `as_sequences`, a sample is all the rows of one environment, and so are its terms. With
    a `role`, only that one moves. `epochs` replaces the config's.
    """
    weight = row_weights(valid)
    if as_sequences:
        rows = valid.shape[1]
        if rows % cfg.num_minibatches:
            raise ValueError(
                f"num_minibatches is {cfg.num_minibatches}, and a recurrent network learns from "
                f"whole environments; use a divisor of num_envs, which is {rows}"
                f"{' in each shard' if cfg.num_devices > 1 else ''}."
            )
        table = jax.tree.map(lambda x: x.swapaxes(0, 1), (samples, weight))
    else:
        rows = valid.size
        table = jax.tree.map(lambda x: x.reshape(rows, *x.shape[2:]), (samples, weight))
    take, epochs = row_taker(table, (rows,)), epochs or cfg.num_epochs

    def weighted(params: Any, row: tuple[Any, jax.Array]) -> tuple[jax.Array, Metrics]:
        by_name = terms(state.replace(params=state.params | params), row[0])
        by_name = {name: row[1] * term for name, term in by_name.items()}
        return by_name["loss"], by_name

    def minibatch_loss(params: Any, indices: jax.Array) -> tuple[jax.Array, Metrics]:
        losses, by_row = jax.vmap(weighted, (None, 0))(params, take(indices))
        return losses.mean(), by_row

    def whole_loss(params: Any, epoch: jax.Array) -> tuple[jax.Array, Metrics]:
        # Means at once, since a loop of many epochs would keep every row's terms.
        return jax.tree.map(jnp.mean, jax.vmap(weighted, (None, 0))(params, table))

    loss: Loss
    if cfg.num_minibatches == 1:  # There is nothing to shuffle.
        loss, batches = whole_loss, jnp.arange(epochs)
    else:
        size = _minibatch_size(rows, cfg.num_minibatches)
        loss, batches = minibatch_loss, permutations(key, epochs, rows).reshape(-1, size)
    moving = {name: state.params[name] for name in (descent.rates if role is None else [role])}
    params, opt_state, metrics = descent.run(loss, moving, state.opt_state, batches)
    return state.replace(
        params=state.params | params, opt_state=state.opt_state | opt_state
    ), metrics


def _minibatch_size(rows: int, num_minibatches: int) -> int:
    if rows % num_minibatches:
        fitting = [n for n in range(1, min(rows, 2 * num_minibatches) + 1) if rows % n == 0]
        raise ValueError(
            f"num_minibatches is {num_minibatches}, which does not divide the {rows} rows of "
            f"num_envs * num_steps; use one of {fitting[-4:]}."
        )
    return rows // num_minibatches
