"""Gradient steps on parameters that are kept by role."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from purerl.core import checks
from purerl.core.agent import Metrics
from purerl.core.config import Config, OptimizerFactory

ByRole = dict[str, Any]
Loss = Callable[[ByRole, Any], tuple[jax.Array, Metrics]]


@dataclasses.dataclass(frozen=True)
class Descent:
    """An optimiser and a rate for each role. A factory of None is Adam."""

    factories: Mapping[str, OptimizerFactory | None]
    rates: Mapping[str, Any]
    max_grad_norm: Any

    @classmethod
    def from_config(cls, cfg: Config, roles: tuple[str, ...]) -> "Descent":
        factories = _for_each_role("optimizer", cfg.optimizer, roles)
        rates = _for_each_role("learning_rate", cfg.learning_rate, roles)
        return cls(factories, rates, cfg.max_grad_norm)

    def scaled(self, factor: Any) -> "Descent":
        return dataclasses.replace(self, rates={r: x * factor for r, x in self.rates.items()})

    def init(self, params: ByRole) -> ByRole:
        return {role: self._optimizer(role).init(params[role]) for role in params}

    def run(
        self, loss: Loss, params: ByRole, opt_state: ByRole, batches: Any
    ) -> tuple[ByRole, ByRole, Metrics]:
        """One step on `loss(params, batch)` for each entry of `batches`, with stacked metrics.

        A role whose gradient is not finite sits that step out, which `skipped` reports.
        """
        # Adam treats all entries alike, so it can run on one vector in place of a kernel a leaf.
        # A user's optimiser may depend on the tree, as masks and layer-wise rates do.
        forms = {r: _Flat(params[r]) if self.factories[r] is None else _Tree() for r in params}

        def step(carry: ByRole, batch: Any) -> tuple[ByRole, Metrics]:
            trees = {role: forms[role].unpack(carry[role][0]) for role in carry}
            grads, metrics = jax.grad(loss, has_aux=True)(trees, batch)
            stepped, norms = {}, []
            for role in carry:
                stepped[role], norm = self._step(role, forms[role].pack(grads[role]), *carry[role])
                norms.append(norm)
            norm = jnp.linalg.norm(jnp.stack(norms))
            skipped = ~jnp.isfinite(norm)
            return stepped, metrics | {"grad_norm": norm, "skipped": skipped}

        carry = {
            role: (form.pack(params[role]), _map_adam(form.pack, opt_state[role], form))
            for role, form in forms.items()
        }
        carry, metrics = jax.lax.scan(step, carry, batches)
        params = {role: form.unpack(carry[role][0]) for role, form in forms.items()}
        opt_state = {
            role: _map_adam(form.unpack, carry[role][1], form) for role, form in forms.items()
        }
        return params, opt_state, metrics

    def _step(self, role: str, grads: Any, params: Any, state: Any) -> tuple[Any, jax.Array]:
        norm = optax.tree.norm(grads)
        if self.max_grad_norm is not None:
            scale = self.max_grad_norm / jnp.maximum(norm, self.max_grad_norm)
            grads = jax.tree.map(lambda grad: grad * scale.astype(grad.dtype), grads)
        updates, new_state = self._optimizer(role).update(grads, state, params)
        stepped = optax.apply_updates(params, updates), new_state
        return optax.tree.where(jnp.isfinite(norm), stepped, (params, state)), norm

    def _optimizer(self, role: str) -> optax.GradientTransformation:
        optimizer = (self.factories[role] or optax.adam)(self.rates[role])
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ValueError(
                f"optimizer returned {optimizer!r} for the {role}; "
                "return an optax optimiser, such as optax.adam(rate)."
            )
        return optimizer


def _for_each_role(name: str, value: Any, roles: tuple[str, ...]) -> ByRole:
    if not isinstance(value, Mapping):
        return dict.fromkeys(roles, value)
    for role in value:
        if role not in roles:
            raise ValueError(f"{name} has the unknown role {role!r}. {checks.suggest(role, roles)}")
    for role in roles:
        if role not in value:
            raise ValueError(f"{name} lacks the role {role!r}; give each of {', '.join(roles)}.")
    return dict(value)


class _Tree:
    def pack(self, tree: Any) -> Any:
        return tree

    unpack = pack


class _Flat:
    def __init__(self, like: Any) -> None:
        self.unpack = ravel_pytree(like)[1]

    def pack(self, tree: Any) -> jax.Array:
        return ravel_pytree(tree)[0]


def _map_adam(convert: Callable[[Any], Any], state: Any, form: _Tree | _Flat) -> Any:
    if isinstance(form, _Tree):
        return state
    adam, *rest = state
    return (adam._replace(mu=convert(adam.mu), nu=convert(adam.nu)), *rest)
