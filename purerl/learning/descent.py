"""Gradient steps on parameters that are kept by role. The shards of a run take them together."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from purerl.core import checks
from purerl.core.agent import Metrics
from purerl.core.config import Config, OptimizerFactory
from purerl.core.families import OffPolicyConfig
from purerl.fast.adam import (
    AdamSteps,
    OptaxSteps,
    adam,
    is_worth_packing,
    root,
    sum_of_squares,
    summed_apart,
)
from purerl.fast.loops import scan
from purerl.fast.switch import uses_cpu_tricks, uses_tricks
from purerl.networks.network import STATISTICS, weights_of, with_weights
from purerl.ops.bad_numbers import finite_gradient
from purerl.ops.shards import mean_over_shards

ByRole = dict[str, Any]
Loss = Callable[[ByRole, Any], tuple[jax.Array, Metrics]]

RATE_FACTOR = "rate_factor"


@dataclasses.dataclass(frozen=True)
class Descent:
    """An optimiser and a rate for each role. A factory of None is Adam.

    A role's constraint is `weights -> weights`, and follows each of its steps. `adapt` is
    `(factor, means of the loss's terms) -> factor`: before each step of `run` it changes a factor
    on all rates, which starts at 1 and ends among the metrics.
    """

    factories: Mapping[str, OptimizerFactory | None]
    rates: Mapping[str, Any]
    max_grad_norm: Any
    constraints: Mapping[str, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    adapt: Callable[[jax.Array, Metrics], jax.Array] | None = None

    @classmethod
    def from_config(
        cls, cfg: Config, roles: tuple[str, ...], like: Mapping[str, str], others: Collection[str]
    ) -> "Descent":
        """`like` has further roles, each with the one that it follows where a dict omits it.

        A dict may also name the `others`, which are not trained here.
        """
        factories = _for_each_role("optimizer", cfg.optimizer, roles, like, others)
        rates = _for_each_role("learning_rate", cfg.learning_rate, roles, like, others)
        if isinstance(cfg, OffPolicyConfig) and (adamw := _adamw(cfg)):
            factories |= {role: adamw for role in roles if factories[role] is None}
        return cls(factories, rates, cfg.max_grad_norm)

    def scaled(self, factor: Any, roles: tuple[str, ...]) -> "Descent":
        rates = {**self.rates, **{role: self.rates[role] * factor for role in roles}}
        return dataclasses.replace(self, rates=rates)

    def init(self, params: ByRole) -> ByRole:
        return {role: self._optimizer(role).init(weights_of(params[role])) for role in params}

    def run(
        self, loss: Loss, params: ByRole, opt_state: ByRole, batches: Any
    ) -> tuple[ByRole, ByRole, Metrics]:
        """One step on `loss(params, batch) -> (loss, terms)` for each entry of `batches`.

        A step whose gradient is not finite moves nothing. The metrics are `skipped_update_count`,
        and the means over the other steps of the terms and of `grad_norm`, or else NaN.
        """
        num_steps = len(jax.tree.leaves(batches)[0])
        optimizers = {role: self._steps(role, opt_state[role], num_steps) for role in params}

        def step(carry: Any, batch: Any) -> tuple[Any, Metrics]:
            params, states, (taken, factor) = dict(carry[0]), dict(carry[1]), carry[2:]
            _, terms, grads, statistics = _gradient(lambda p: loss(p, batch), params, list(params))
            rows = max(map(jnp.size, terms.values()), default=0)
            grads = mean_over_shards(summed_apart(grads, rows))
            if not uses_cpu_tricks():  # There, one kernel after the loop is quicker.
                terms = jax.tree.map(jnp.mean, terms)
            squared_norms, current = [], optimizers
            if self.adapt is not None:
                factor = self.adapt(factor, mean_over_shards(jax.tree.map(jnp.mean, terms)))
                scaled = self.scaled(factor, tuple(params))
                current = {role: scaled._steps(role, states[role], 1) for role in params}
            for role, optimizer in current.items():
                grad, squared_norm = self._clip(optimizer.gather(grads[role]))
                weights = weights_of(params[role])
                updates, states[role] = optimizer.update(grad, states[role], weights, taken)
                params[role] = _moved(params[role], updates, statistics.get(role))
                squared_norms.append(squared_norm)
            norm = root(sum(squared_norms))
            stepped = params, states, taken + 1, factor
            return _chosen(jnp.isfinite(norm), stepped, carry), terms | {"grad_norm": norm}

        states = {role: x.start for role, x in optimizers.items()}
        start = params, states, jnp.uint32(0), self.adapt and jnp.float32(1)
        (params, states, taken, factor), terms = scan(step, start, batches)
        opt_state = {role: optimizers[role].finish(states[role], taken) for role in states}

        finite = jnp.isfinite(terms["grad_norm"])
        weights = finite / jnp.maximum(finite.sum(dtype=jnp.float32), 1)

        def average(term: jax.Array) -> jax.Array:
            mean = jnp.where(finite, term.reshape(num_steps, -1).mean(1) * weights, 0).sum()
            return jnp.where(taken > 0, mean, jnp.nan)

        metrics = mean_over_shards({name: average(term) for name, term in terms.items()})
        metrics |= {} if self.adapt is None else {RATE_FACTOR: factor}
        return params, opt_state, metrics | {"skipped_update_count": (~finite).sum()}

    def step(
        self, loss: Callable[[ByRole], Any], params: ByRole, opt_state: ByRole, roles: list[str]
    ) -> tuple[ByRole, ByRole, Metrics, jax.Array]:
        """One step of those roles on `loss(params) -> (loss, terms)`.

        The terms gain `grad_norm` if clipping is on. Last comes whether the step was taken: one
        that is not finite moves nothing.
        """
        value, terms, grads, statistics = _gradient(loss, params, roles)
        value, grads = mean_over_shards((value, grads))
        if self.max_grad_norm is None:
            grads, finite = finite_gradient(value, grads)
        else:
            clipped = {role: self._clip(grads[role]) for role in roles}
            terms["grad_norm"] = root(sum(squared_norm for _, squared_norm in clipped.values()))
            finite = jnp.isfinite(terms["grad_norm"]) & jnp.isfinite(value)
            grads = {role: grad for role, (grad, _) in clipped.items()}
            grads = jax.tree.map(lambda grad: jnp.where(finite, grad, 0), grads)

        params, opt_state = dict(params), dict(opt_state)
        for role in roles:
            # Our Adam skips a step by itself, but knows nothing of statistics.
            skips = self._is_quick_adam(role) and role not in statistics
            before = params[role], opt_state[role]
            optimizer = adam(self.rates[role], finite) if skips else self._optimizer(role)
            updates, stepped = optimizer.update(grads[role], before[1], weights_of(before[0]))
            after = _moved(params[role], updates, statistics.get(role)), stepped
            params[role], opt_state[role] = after if skips else _chosen(finite, after, before)
        return params, opt_state, terms, finite

    def _clip(self, grads: Any) -> tuple[Any, jax.Array]:
        squared_norm = sum_of_squares(grads)
        limit, norm = self.max_grad_norm, root(squared_norm)
        scale = (
            1.0 if limit is None else jnp.where(norm > limit, limit / jnp.maximum(norm, limit), 1.0)
        )
        grads = jax.tree.map(lambda g: (g * scale).astype(g.dtype), grads)
        return grads, jnp.asarray(squared_norm, jnp.float32)

    def _steps(self, role: str, state: Any, num_steps: int) -> AdamSteps | OptaxSteps:
        pays_to_pack = num_steps > 1 and self.adapt is None and is_worth_packing(state)
        if self._is_quick_adam(role) and pays_to_pack:
            return AdamSteps(self.rates[role], state, num_steps)
        return OptaxSteps(self._optimizer(role), state)

    def _is_quick_adam(self, role: str) -> bool:
        return self.factories[role] is None and role not in self.constraints and uses_tricks()

    def _optimizer(self, role: str) -> optax.GradientTransformation:
        default = adam if uses_tricks() else optax.adam
        optimizer = (self.factories[role] or default)(self.rates[role])
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ValueError(
                f"optimizer returned {optimizer!r} for the {role}; "
                "return an optax optimiser, such as optax.adam(rate)."
            )
        if (constrain := self.constraints.get(role)) is None:
            return optimizer

        def within(updates: Any, weights: Any) -> Any:
            return optax.tree.sub(constrain(optax.apply_updates(weights, updates)), weights)

        return optax.chain(optimizer, optax.stateless(within))


def _adamw(cfg: OffPolicyConfig) -> OptimizerFactory | None:
    given = {"b1": cfg.adam_beta1, "weight_decay": cfg.weight_decay}
    given = {name: x for name, x in given.items() if x is not None}
    return partial(optax.adamw, **{"weight_decay": 0.0} | given) if given else None


def _gradient(
    loss: Callable[[ByRole], Any], params: ByRole, roles: list[str]
) -> tuple[jax.Array, Metrics, ByRole, ByRole]:
    """The loss, its terms, its gradient, and any new statistics, which ride among the terms."""

    def of_weights(weights: ByRole) -> Any:
        return loss(params | {role: with_weights(params[role], weights[role]) for role in roles})

    weights = {role: weights_of(params[role]) for role in roles}
    (value, terms), grads = jax.value_and_grad(of_weights, has_aux=True)(weights)
    statistics = jax.tree.map(_same_in_all_shards, terms.pop(STATISTICS, {}))
    return value, terms, grads, statistics


def _same_in_all_shards(x: jax.Array) -> jax.Array:
    return mean_over_shards(x) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _moved(params: Any, updates: Any, statistics: Any) -> Any:
    moved = with_weights(params, optax.apply_updates(weights_of(params), updates))
    return moved if statistics is None else moved | {STATISTICS: statistics}


def _chosen(condition: jax.Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), new, old)


def _for_each_role(
    name: str, value: Any, roles: tuple[str, ...], like: Mapping[str, str], others: Collection[str]
) -> ByRole:
    own = (*roles, *like)
    if not isinstance(value, Mapping):
        return dict.fromkeys(own, value)
    for role in value.keys() - (known := {*own, *others}):
        raise ValueError(f"{name} has the unknown role {role!r}. {checks.suggest(role, known)}")
    for role in roles:
        if role not in value:
            raise ValueError(
                f"{name} lacks the role {role!r}; give each of {', '.join(roles)}. A dotted name "
                "fills in those that the config's class lists as its `roles`."
            )
    return {role: value[role if role in value else like[role]] for role in own}
