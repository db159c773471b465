"""Gradient steps on a loss that is written for one sample: one step, or epochs of minibatches."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.core.agent import WEIGHT, Metrics, TrainState
from purerl.core.families import minibatch_size
from purerl.core.rollout import MEMORY, Rollout, recorded
from purerl.fast.gathering import permutations, row_taker
from purerl.learning.descent import Descent
from purerl.learning.preprocessing import obs_normalizers
from purerl.learning.teams import agents_side_by_side
from purerl.networks.network import STATISTICS, Params, over_samples
from purerl.networks.roles import Networks
from purerl.ops.bad_numbers import row_weights
from purerl.ops.metrics import as_scalars

N = TypeVar("N", bound=Networks)
Loss = Callable[..., tuple[jax.Array, Metrics]]

PRIORITY = "priority"
"""The one entry of a loss's metrics that `descend` gives back for each sample, as no mean."""

_PREFIXES = {"critic": "", "actor": "policy_"}


class Learner(Generic[N]):
    """An optimiser for each of the networks' roles, as their config sets it.

    A loss gets the networks, bound to the parameters, and then one sample. It returns a number and
    a dict of metrics, and both are averaged over the batch. The roles that a step moves are in
    training mode. Each role's gradient is clipped, the shards of a run step together, and a step
    whose gradient is not finite moves nothing.

    Args:
        networks: With all of their roles added.
        **further: Roles that are parameters and no network, each with the role whose learning rate
            and optimiser it takes unless the config names its own: `temperature="actor"`.
    """

    def __init__(self, networks: N, **further: str) -> None:
        self.networks, self.cfg = networks, networks.cfg
        # The config may also have roles that another part trains, as a discriminator.
        others = set(self.cfg.roles) - {"actor", "critic", *further}
        known = {"encoder", *networks.roles, *others}
        for role in self.cfg.networks.keys() - known:
            advice = checks.suggest(role, known)
            raise ValueError(f"networks has the unknown role {role!r}. {advice}")
        descent = Descent.from_config(self.cfg, networks.roles, further, others)
        constraints = {role: x.constrain for role, x in networks.by_role.items() if x.constrain}
        self._descent = dataclasses.replace(descent, constraints=constraints)

    @property
    def learning_rate(self) -> Any:
        """To log: the actor's, or else the critic's."""
        rates = self._descent.rates
        return rates[next(role for role in ("actor", "critic", *rates) if role in rates)]

    def scaled(self, factor: Any, *roles: str) -> Self:
        """A copy with a factor on the learning rates of those roles, or of all."""
        scaled = copy.copy(self)
        scaled._descent = self._descent.scaled(factor, roles or tuple(self._descent.rates))
        return scaled

    def adapting(self, adapt: Callable[[jax.Array, Metrics], jax.Array]) -> Self:
        """A copy that changes a factor on its rates before each of the steps of a `fit_` method.

        `adapt(factor, means)` gets the minibatch's metrics. The factor starts at 1 in each call,
        and its last value is the metric `rate_factor`.
        """
        adapting = copy.copy(self)
        adapting._descent = dataclasses.replace(self._descent, adapt=adapt)
        return adapting

    def init(self, key: jax.Array, **further: Any) -> TrainState:
        """A fresh state. `further` has the first parameters of the further roles."""
        spec, params = self.networks.spec, self.networks.init(key) | further
        normalizers = obs_normalizers(spec.observation_space, self.cfg.normalize_obs)
        return TrainState(spec, params, self._descent.init(params), normalizers)

    def descend(
        self,
        state: TrainState,
        roles: str | Sequence[str],
        loss: Loss,
        batch: Any,
        *beside: Any,
        key: jax.Array,
    ) -> tuple[TrainState, Metrics]:
        """One step of those roles on `loss(networks, sample, *beside)`. `key` is for dropout.

        If `batch` has flags `valid`, the other samples are left out. "encoder" may be among the
        roles where there is none. The metrics gain `update_count`, `skipped_update_count` and,
        with clipping, `grad_norm`. Those are named for the first role but the encoder: plain for
        the critic, and after `policy_` for the actor or `ROLE_` for another. A metric that is an
        array comes back as `NAME/0` and so on.
        """
        roles, samples = self._known(roles), (batch, *beside)
        if not roles:
            return state, {}
        size = _batch_size(samples)
        valid = getattr(batch, "valid", jnp.ones(size, bool))

        def mean(x: jax.Array) -> jax.Array:
            return jnp.where(valid, x, 0).sum() / valid.sum(dtype=jnp.float32)

        def mean_loss(params: Params) -> tuple[jax.Array, Any]:
            (losses, terms), statistics = self._for_each_sample(
                lambda bound, sample: _checked(loss(bound, *sample)),
                state.replace(params=params),
                roles,
                (samples, None, self._keys(key, size)),
            )
            means = {name: x if name == PRIORITY else mean(x) for name, x in terms.items()}
            return mean(losses), means | {STATISTICS: statistics}

        params, opt_state, terms, is_taken = self._descent.step(
            mean_loss, state.params, state.opt_state, roles
        )
        named = next((role for role in roles if role != "encoder"), "encoder")
        prefix, taken = _PREFIXES.get(named, f"{named}_"), is_taken.astype(jnp.float32)
        metrics = {f"{prefix}update_count": taken, f"skipped_{prefix}update_count": 1 - taken}
        if PRIORITY in terms:
            metrics[PRIORITY] = terms.pop(PRIORITY)
        if "grad_norm" in terms:
            terms[f"{prefix}grad_norm"] = terms.pop("grad_norm")
        for name, x in terms.items():
            metrics |= {name: jnp.where(is_taken, x, jnp.nan), name + WEIGHT: taken}
        return state.replace(params=params, opt_state=opt_state), metrics

    def targets_in_training(
        self,
        state: TrainState,
        role: str,
        step: Callable[..., Any],
        batch: Any,
        *beside: Any,
        key: jax.Array,
    ) -> Any:
        """`step(targets, sample, *beside)` for each sample, with that role in training mode.

        So it goes by the batch's own statistics, which are then dropped.
        """
        target, samples = state.params | state.params["target"], (batch, *beside)
        return self._for_each_sample(
            lambda bound, sample: step(bound, *sample),
            state.replace(params=target),
            [role],
            (samples, None, self._keys(jax.random.fold_in(key, 1), _batch_size(samples))),
        )[0]

    def fit_epochs(
        self,
        state: TrainState,
        loss: Loss,
        rollout: Rollout,
        valid: jax.Array,
        samples: Any,
        key: jax.Array,
        *,
        roles: str | Sequence[str] | None = None,
        epochs: int | None = None,
    ) -> tuple[TrainState, Metrics]:
        """Steps on `loss(networks, features, sample)`, over a rollout in shuffled minibatches.

        `valid` and `samples` begin with the rollout's axes, and the features are of its `obs`. The
        config is a `MinibatchConfig`, and by default all roles move for its `num_epochs`. Recurrent
        networks get the whole rollouts of some environments as a minibatch, and a team's agents
        stay together. The metrics gain `loss`, `grad_norm` and `skipped_update_count`.
        """
        cfg: Any = self.cfg
        roles, epochs = self._known(roles), epochs or cfg.num_epochs
        table = self._table(rollout, (samples, row_weights(valid)), key)
        rows, together = (
            len(jax.tree.leaves(table)[0]),
            agents_side_by_side(cfg, self.networks.spec),
        )
        if self.networks.recurrent_roles and (rows // together) % cfg.num_minibatches:
            raise ValueError(
                f"num_minibatches is {cfg.num_minibatches}, and a recurrent network learns from "
                f"whole environments; use a divisor of num_envs, which is {rows // together}"
                f"{' in each shard' if cfg.num_devices > 1 else ''}."
            )

        def weighted(bound: Networks, features: Any, row: Any) -> Metrics:
            value, terms = _checked(loss(bound, features, row[0]))
            return {name: row[1] * x for name, x in (terms | {"loss": value}).items()}

        def terms_of(params: Params, batch: Any) -> tuple[Metrics, Params]:
            return self._for_each_row(weighted, state.replace(params=params), roles, batch)

        if cfg.num_minibatches == 1:  # There is nothing to shuffle.

            def whole(params: Params, epoch: jax.Array) -> tuple[Metrics, Params]:
                # Means at once, since a loop of many epochs would keep every row's terms.
                terms, statistics = terms_of(params, table)
                return jax.tree.map(jnp.mean, terms), statistics

            return self._fit(state, roles, whole, jnp.arange(epochs))
        size, take = minibatch_size(rows, cfg.num_minibatches), row_taker(table, (rows,))
        orders = permutations(key, epochs, rows // together)
        if together > 1:
            orders = orders[..., None] * together + jnp.arange(together, dtype=jnp.int32)
        orders = orders.reshape(-1, size)
        return self._fit(state, roles, lambda params, rows: terms_of(params, take(rows)), orders)

    def rehearse(
        self,
        state: TrainState,
        step: Callable[..., Any],
        rollout: Rollout,
        samples: Any,
        key: jax.Array,
    ) -> Any:
        """`step(networks, features, sample)` for each row, with `fit_epochs`' dropout for `key`."""
        table, shape = self._table(rollout, samples, key), rollout.reward.shape
        outputs = self._for_each_row(step, state, self.networks.roles, table)[0]
        if self.networks.recurrent_roles:
            return jax.tree.map(lambda x: x.swapaxes(0, 1), outputs)
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), outputs)

    def fit_batches(
        self, state: TrainState, loss: Loss, batches: Any, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        """A step of all roles on `loss(networks, sample)`, for each of `[steps, batch_size]`."""
        roles, keys = self._known(None), self._keys(key, jax.tree.leaves(batches)[0].shape[:2])

        def terms_of(params: Params, batch: Any) -> tuple[Metrics, Params]:
            (value, terms), statistics = self._for_each_sample(
                lambda bound, sample: _checked(loss(bound, sample)),
                state.replace(params=params),
                roles,
                batch,
            )
            return terms | {"loss": value}, statistics

        return self._fit(state, roles, terms_of, (batches, None, keys))

    def _fit(
        self, state: TrainState, roles: list[str], terms_of: Callable[..., Any], batches: Any
    ) -> tuple[TrainState, Metrics]:
        def loss(moving: Params, batch: Any) -> tuple[jax.Array, Metrics]:
            terms, statistics = terms_of(state.params | moving, batch)
            return terms["loss"].mean(), terms | {STATISTICS: statistics}

        moving = {role: state.params[role] for role in roles}
        params, opt_state, metrics = self._descent.run(loss, moving, state.opt_state, batches)
        params, opt_state = state.params | params, state.opt_state | opt_state
        return state.replace(params=params, opt_state=opt_state), metrics

    def _table(self, rollout: Rollout, samples: Any, key: jax.Array) -> Any:
        """With a row for each transition, or for recurrent networks each environment."""
        if self.networks.recurrent_roles:
            memory = jax.tree.map(lambda x: x[0], recorded(rollout.fields(), MEMORY))
            rows = rollout["first"], rollout.obs, samples
            rows = jax.tree.map(lambda x: x.swapaxes(0, 1), rows)
            return rows, memory, self._keys(key, rollout.reward.shape[1])
        size = rollout.reward.size
        rows = jax.tree.map(lambda x: x.reshape(size, *x.shape[2:]), (None, rollout.obs, samples))
        return rows, None, self._keys(key, size)

    def _for_each_row(
        self, step: Callable[..., Any], state: TrainState, roles: Sequence[str], table: Any
    ) -> tuple[Any, Params]:
        def of_row(bound: Networks, row: Any) -> Any:
            first, obs, sample = row
            if first is None:
                return step(bound, bound.features(obs), sample)
            return bound.along(step, first, obs, sample)

        return self._for_each_sample(of_row, state, roles, table)

    def _for_each_sample(
        self, step: Callable[..., Any], state: TrainState, roles: Sequence[str], batch: Any
    ) -> tuple[Any, Params]:
        """`batch` is samples, their memories and their keys. Statistics follow the outputs."""

        def of_sample(sample: Any, memory: Any, key: jax.Array | None) -> tuple[Any, Params]:
            bound = self.networks.bind(state, memory=memory, training=roles, key=key)
            return step(bound, sample), bound.statistics()

        return over_samples(of_sample, *batch)

    def _keys(self, key: jax.Array, shape: Any) -> jax.Array | None:
        if not self.networks.has_training_mode:
            return None
        return jax.random.split(jax.random.fold_in(key, 2**31), shape)  # The caller may use it too.

    def _known(self, roles: str | Sequence[str] | None) -> list[str]:
        known = self._descent.rates
        named = [roles] if isinstance(roles, str) else known if roles is None else roles
        for role in set(named) - {"encoder", *known}:
            raise ValueError(f"There is no role {role!r} to train. {checks.suggest(role, known)}")
        self.networks.trained.update(named)
        return [role for role in named if role in known]


def _batch_size(samples: Any) -> int:
    if len(sizes := {jnp.shape(x)[:1] for x in jax.tree.leaves(samples)}) != 1 or () in sizes:
        raise ValueError(
            f"The batch and what is beside it have first axes of {sorted(sizes)}; give each an "
            "entry for each sample, as with jax.random.split(key, batch_size)."
        )
    return sizes.pop()[0]


def _checked(result: Any) -> tuple[jax.Array, Metrics]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise ValueError("A loss must return a number and a dict of metrics, as in `loss, {}`.")
    if shape := jnp.shape(result[0]):
        raise ValueError(
            f"A loss has the shape {shape}; it sees one transition, so return a scalar."
        )
    loss, terms = result[0], as_scalars(result[1], {})[0]
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), (loss, terms))
