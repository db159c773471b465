"""The distribution over actions that an actor gives for one observation."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from purerl.fast.compiling import computed_once


class ActionDistribution(Protocol):
    """Draws are raw actions: for a Box they come before any squashing, scaling or clipping."""

    def sample(self, key: jax.Array) -> jax.Array: ...

    def mode(self) -> jax.Array: ...

    def log_prob(self, raw_action: jax.Array) -> jax.Array: ...

    def entropy(self, raw_action: jax.Array) -> jax.Array:
        """Exact, but for the share of any squashing, which is estimated at the draw given."""

    def squash(self, raw_action: jax.Array) -> jax.Array: ...


@dataclasses.dataclass(frozen=True)
class Categorical:
    """It has `sample(key)`, `mode()`, `log_prob(action)` and `entropy()`.

    A logit of minus infinity forbids its action.
    """

    logits: jax.Array

    @property
    def probs(self) -> jax.Array:
        """Of each action."""
        return jax.nn.softmax(self.logits)

    def sample(self, key: jax.Array) -> jax.Array:
        noise = jax.random.gumbel(key, self.logits.shape, jnp.float32)
        return Categorical(self.logits + noise).mode()

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits).astype(jnp.int32)

    def log_prob(self, raw_action: jax.Array) -> jax.Array:
        chosen = jnp.arange(len(self.logits)) == raw_action
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0.0).sum()

    def entropy(self, raw_action: Any = None) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * jnp.where(log_probs > -jnp.inf, log_probs, 0.0)).sum()

    def divergence(self, other: "Categorical") -> jax.Array:
        """KL(self || other)."""
        ours, theirs = jax.nn.log_softmax(self.logits), jax.nn.log_softmax(other.logits)
        return (jnp.exp(ours) * jnp.where(ours > -jnp.inf, ours - theirs, 0.0)).sum()

    def squash(self, raw_action: jax.Array) -> jax.Array:
        return raw_action


@dataclasses.dataclass(frozen=True)
class MultiCategorical:
    """Independent in each entry."""

    parts: tuple[Categorical, ...]

    def sample(self, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(self.parts))
        return jnp.stack([part.sample(keys[index]) for index, part in enumerate(self.parts)])

    def mode(self) -> jax.Array:
        return jnp.stack([part.mode() for part in self.parts])

    def log_prob(self, raw_action: jax.Array) -> jax.Array:
        return jnp.stack(list(map(Categorical.log_prob, self.parts, raw_action))).sum()

    def entropy(self, raw_action: jax.Array) -> jax.Array:
        return jnp.stack(list(map(Categorical.entropy, self.parts, raw_action))).sum()

    def squash(self, raw_action: jax.Array) -> jax.Array:
        return raw_action


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """Independent in each entry. It has `sample(key)`, `mode()`, `log_prob(x)` and `entropy()`."""

    mean: jax.Array
    log_deviation: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        noise = computed_once(jax.random.normal(key, self.mean.shape, jnp.float32))
        return self.mean + jnp.exp(self.log_deviation) * noise

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, raw_action: jax.Array) -> jax.Array:
        noise = (raw_action - self.mean) * jnp.exp(-self.log_deviation)
        return -(jnp.square(noise) / 2 + self.log_deviation + math.log(math.tau) / 2).sum()

    def entropy(self, raw_action: Any = None) -> jax.Array:
        return (self.log_deviation + (1 + math.log(math.tau)) / 2).sum()

    def divergence(self, other: "Gaussian") -> jax.Array:
        """KL(self || other)."""
        log_ratio = self.log_deviation - other.log_deviation
        shift = (self.mean - other.mean) * jnp.exp(-other.log_deviation)
        return ((jnp.expm1(2 * log_ratio) + jnp.square(shift)) / 2 - log_ratio).sum()

    def squash(self, raw_action: jax.Array) -> jax.Array:
        return raw_action


@dataclasses.dataclass(frozen=True)
class Joint:
    """Independent parts, whose draws come in a dict."""

    parts: Mapping[str, ActionDistribution]

    def sample(self, key: jax.Array) -> Any:
        keys = jax.random.split(key, len(self.parts))
        return {name: self.parts[name].sample(keys[i]) for i, name in enumerate(self.parts)}

    def mode(self) -> Any:
        return {name: part.mode() for name, part in self.parts.items()}

    def log_prob(self, raw_action: Any) -> jax.Array:
        return jnp.stack([x.log_prob(raw_action[name]) for name, x in self.parts.items()]).sum()

    def entropy(self, raw_action: Any) -> jax.Array:
        return jnp.stack([x.entropy(raw_action[name]) for name, x in self.parts.items()]).sum()

    def squash(self, raw_action: Any) -> Any:
        return {name: part.squash(raw_action[name]) for name, part in self.parts.items()}


@dataclasses.dataclass(frozen=True)
class Squashed:
    """The tanh of another distribution. `entropy` and `divergence` need that to be a `Gaussian`.

    `sample` and `mode` give a raw action, from before the tanh, and `squash` turns that into the
    action. `log_prob(raw_action)` is the action's, since a saturated tanh cannot be inverted.
    """

    base: Any

    def sample(self, key: jax.Array) -> jax.Array:
        return self.base.sample(key)

    def mode(self) -> jax.Array:
        return self.base.mode()

    def log_prob(self, raw_action: jax.Array) -> jax.Array:
        return self.base.log_prob(raw_action) - self._log_slope(raw_action)

    def entropy(self, raw_action: jax.Array) -> jax.Array:
        moved = _moving_with(self.base.mean, jnp.exp(self.base.log_deviation), raw_action)
        return self.base.entropy() + self._log_slope(moved)

    def divergence(self, other: "Squashed") -> jax.Array:
        """KL(self || other)."""
        return self.base.divergence(other.base)

    def squash(self, raw_action: jax.Array) -> jax.Array:
        return jnp.tanh(raw_action)

    def _log_slope(self, x: jax.Array) -> jax.Array:
        """log(1 - tanh(x) ** 2), in a form that survives saturation."""
        return (2 * (math.log(2) - x - jax.nn.softplus(-2 * x))).sum()


class FromDistrax:
    """A user's distrax distribution, summed over the entries of the action.

    Of a `Transformed` one we keep the base's draws, since a saturated tanh cannot be inverted.
    """

    def __init__(self, distribution: Any) -> None:
        self.bijectors: list[Any] = []
        while hasattr(distribution, "distribution"):
            if _is_distrax(distribution, "Transformed"):
                self.bijectors.insert(0, distribution.bijector)
            elif not _is_distrax(distribution, "Independent"):
                break
            distribution = distribution.distribution
        self.base = distribution

    def sample(self, key: jax.Array) -> jax.Array:
        return self.base.sample(seed=key)

    def mode(self) -> jax.Array:
        return self.base.mode()

    def log_prob(self, raw_action: jax.Array) -> jax.Array:
        return self.base.log_prob(raw_action).sum() - self._forward(raw_action)[1]

    def entropy(self, raw_action: jax.Array) -> jax.Array:
        if self.bijectors:
            raw_action = _moving_with(self.base.mean(), self.base.stddev(), raw_action)
        return self.base.entropy().sum() + self._forward(raw_action)[1]

    def squash(self, raw_action: jax.Array) -> jax.Array:
        return self._forward(raw_action)[0]

    def unsquash(self, action: jax.Array) -> jax.Array:
        for bijector in reversed(self.bijectors):
            action = bijector.inverse(action)
        return action

    def _forward(self, x: jax.Array) -> tuple[jax.Array, Any]:
        total_log_det = 0.0
        for bijector in self.bijectors:
            x, log_det = bijector.forward_and_log_det(x)
            total_log_det += log_det.sum()
        return x, total_log_det


def _moving_with(mean: jax.Array, deviation: jax.Array, draw: jax.Array) -> jax.Array:
    """The draw as a function of these two, or an entropy's gradient would not see the squashing."""
    return mean + deviation * jax.lax.stop_gradient((draw - mean) / deviation)


def _is_distrax(distribution: Any, kind: str) -> bool:
    import distrax  # Slow to import, and only users' own actors need it.

    return type(distribution) is getattr(distrax, kind)
