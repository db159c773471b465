"""Learning from replay: store each rollout, then take gradient steps on batches drawn from it."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from purerl.core import checks
from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Activation, Coefficient, Config, Count, Flag, Fraction, Limit
from purerl.core.rollout import NO_REPLAY, Rollout, Row
from purerl.core.spaces import Box
from purerl.networks import inputs
from purerl.networks.q_networks import QNetworks
from purerl.networks.roles import Params
from purerl.ops.actions import from_env_units, to_env_units
from purerl.ops.descent import Descent
from purerl.ops.finite import valid_transitions, zero_nonfinite
from purerl.ops.loops import repeat
from purerl.ops.masks import random_allowed
from purerl.ops.priorities import Priorities
from purerl.ops.replay import Replay, Transition
from purerl.ops.targets import polyak


class OffPolicyConfig(Config):
    """The fields of the algorithms that learn from replay.

    Attributes:
        buffer_size: The transitions that the replay holds, rounded up to whole iterations.
        batch_size: Transitions in a gradient step, drawn with replacement.
        learning_starts: Transitions before the first gradient step, rounded up to whole
            iterations. Their actions are uniformly random, except after a warm start.
        gradient_steps: In each iteration.
        tau: How far the target networks move towards the online ones at each of their updates.
        n_step: The rewards that a target sums before it bootstraps.
        prioritized: Draw transitions by the size of their last error, and not uniformly.
        priority_exponent: The power of the error in a priority: the paper's alpha.
        importance_exponent: How fully weights undo the uneven draws: the paper's beta.
    """

    total_timesteps: Count = 100_000
    num_envs: Count = 1
    num_steps: Count = 1
    max_grad_norm: Limit = None
    activation: Activation = "relu"

    buffer_size: Count = 100_000
    batch_size: Count = 128
    learning_starts: Annotated[int, checks.whole(0)] = 1_000
    gradient_steps: Count = 1
    tau: Fraction = 0.005
    n_step: Count = 1
    prioritized: Flag = False
    priority_exponent: Fraction = 0.6
    importance_exponent: Coefficient = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size < self.num_envs * self.num_steps:
            raise ValueError(
                f"buffer_size is {self.buffer_size:,}, which cannot hold one iteration; raise it "
                f"to at least num_envs * num_steps, which is {self.num_envs * self.num_steps:,}."
            )
        if self._iterations_in(self.learning_starts) >= self.num_iterations:
            warnings.warn(
                f"learning_starts is {self.learning_starts:,}, so this run of "
                f"{self.total_timesteps:,} steps will not learn; "
                "lower it, or raise total_timesteps.",
                stacklevel=3,
            )

    def _warm_started(self, state: TrainState, warm: TrainState) -> TrainState:
        params = dict(state.params)
        if "target" not in warm.params:
            params["target"] = {role: params[role] for role in params["target"]}
        return state.replace(params=params, extras=state.extras | {"is_warm": jnp.bool_(True)})


class OffPolicyAgent:
    """The replay, the warm-up and the critic's step. An algorithm adds `explore` and `learn`.

    `params["target"]` holds the target networks, by role, and `extras["replay"]` the ring.
    """

    def __init__(self, cfg: OffPolicyConfig, networks: QNetworks, targets: tuple[str, ...]) -> None:
        self.cfg, self.networks, self.spec = cfg, networks, networks.spec
        self.target_roles = [role for role in networks.roles if role in ("encoder", *targets)]
        self.descent = self.make_descent()
        self.replay = Replay(cfg._iterations_in(cfg.buffer_size), cfg.num_steps, cfg.num_envs)
        self.warm_up = min(cfg._iterations_in(cfg.learning_starts), 2**31 - 1)

    def explore(
        self, state: TrainState, memory: Any, features: Any, key: jax.Array
    ) -> tuple[Any, jax.Array]:
        """One environment's next memory and its action, on the [-1, 1] scale if continuous."""
        raise NotImplementedError

    def learn(
        self, state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
    ) -> tuple[TrainState, jax.Array, Metrics]:
        """The run's `step`-th gradient step, from 1. It also returns each transition's error."""
        raise NotImplementedError

    def exploration(self, state: TrainState) -> Metrics:
        """The scale of the exploration, to log."""
        raise NotImplementedError

    def init_memory(self, num_envs: int) -> Any:
        return None

    def make_descent(self) -> Descent:
        return Descent.from_config(self.cfg, self.networks.roles)

    def as_agent(self) -> Agent:
        return Agent(
            init=self.init,
            init_memory=self.init_memory,
            act=self.act,
            update=self.update,
            value=self.networks.value,
            metric_weights=_step_counts,
        )

    def init(self, key: jax.Array) -> TrainState:
        params = self.init_params(key)
        state = TrainState(
            spec=self.spec,
            params=params | {"target": {role: params[role] for role in self.target_roles}},
            opt_state=self.descent.init(params),
            normalizers=inputs.obs_normalizers(self.spec.observation_space, self.cfg.normalize_obs),
            extras={"replay": self.replay.empty(self.spec), "is_warm": jnp.bool_(False)},
        )
        if self.cfg.prioritized:
            state.extras["priorities"] = Priorities.empty(self.replay.capacity)
        return state

    def init_params(self, key: jax.Array) -> Params:
        return self.networks.init(key)

    def act(
        self, state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
    ) -> tuple[Any, Row]:
        space: Any = self.spec.action_space

        def act_once(memory: Any, obs: Any, key: jax.Array) -> tuple[Any, jax.Array]:
            features = self.features(state, state.params, obs)
            if greedy:
                return memory, in_env_units(self.networks.greedy(state.params, features))
            explore_key, random_key = jax.random.split(key)
            next_memory, action = self.explore(state, memory, features, explore_key)
            mask = features.mask
            random = space.sample(random_key) if mask is None else random_allowed(random_key, mask)
            return jax.tree.map(
                lambda learned, random: jnp.where(self.has_policy(state), learned, random),
                (next_memory, in_env_units(action)),
                (memory, random),
            )

        def in_env_units(action: jax.Array) -> jax.Array:
            return to_env_units(space, action) if isinstance(space, Box) else action

        keys = jax.random.split(key, len(jax.tree.leaves(row["obs"])[0]))
        memory, action = jax.vmap(act_once)(memory, row["obs"], keys)
        return memory, {"action": action}

    def update(
        self, state: TrainState, rollout: Rollout, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        valid, nonfinite_count = valid_transitions(rollout)
        state = self._store(state, rollout, valid)
        learned, metrics = self._learn_from_replay(state, key)
        metrics["nonfinite_count"] = nonfinite_count
        metrics["learning_rate"] = self.descent.rates.get("actor", self.descent.rates["critic"])
        return learned, metrics | self.exploration(state)

    def is_learning(self, state: TrainState) -> jax.Array:
        return state.iteration >= self.warm_up

    def has_policy(self, state: TrainState) -> jax.Array:
        """Whether it acts by what it has learned, and not at random."""
        return self.is_learning(state) | state.extras.get("is_warm", False)

    def features(self, state: TrainState, params: Params, obs: Any) -> Any:
        return self.networks.features(params, state.normalizers.get("obs"), obs)

    def fit_critic(
        self, state: TrainState, batch: Transition, next_value: jax.Array
    ) -> tuple[TrainState, jax.Array, Metrics]:
        """A step on the squared error, summed over the critics. It alone trains an encoder."""
        target = batch.reward + batch.discount * next_value

        def loss(params: Params) -> tuple[jax.Array, tuple[Metrics, jax.Array]]:
            def q(obs: Any, action: jax.Array) -> jax.Array:
                return self.networks.q(params, self.features(state, params, obs), action).ravel()

            q_values = jax.vmap(q, out_axes=1)(batch.obs, batch.action)
            errors = q_values - target
            valid = batch.weight > 0
            # With no valid row the step is skipped, and its loss does not read as 0.
            weight = jnp.where(valid.any(), batch.weight, jnp.nan)
            loss = (weight * jnp.square(errors).sum(0)).mean()
            rows = jnp.maximum(valid.sum(dtype=jnp.float32), 1)
            logged = {"q_value": q_values.mean(0), "q_target": target}
            metrics = {name: jnp.where(valid, x, 0).sum() / rows for name, x in logged.items()}
            return loss, (metrics | {"value_loss": loss}, jnp.abs(errors).mean(0))

        roles = [role for role in self.networks.roles if role != "actor"]
        state, (metrics, error), checked = self.descend(state, roles, loss)
        finite = checked.pop("finite")
        return state, error, _counted("update_count", metrics | checked, finite)

    def fit_actor(
        self, state: TrainState, batch: Transition, loss: Callable[..., Any], *beside: Any
    ) -> tuple[TrainState, Metrics]:
        """A step on `loss(params, features, *beside) -> (loss, terms)`, given for one row."""
        features = jax.vmap(lambda obs: self.features(state, state.params, obs))(batch.obs)
        valid = batch.weight > 0
        share = valid / valid.sum(dtype=jnp.float32)

        def mean_loss(params: Params) -> tuple[jax.Array, Metrics]:
            losses, terms = jax.vmap(lambda *row: loss(params, *row))(features, *beside)
            means = {name: (share * x).sum() for name, x in terms.items()}
            return (share * losses).sum(), means

        roles = [role for role in self.descent.rates if role not in ("encoder", "critic")]
        state, metrics, checked = self.descend(state, roles, mean_loss)
        return state, _counted("policy_update_count", metrics, checked["finite"])

    def descend(
        self, state: TrainState, roles: list[str], loss: Callable[[Params], Any]
    ) -> tuple[TrainState, Any, Metrics]:
        params, opt_state, aux, checked = self.descent.step(
            loss, state.params, state.opt_state, roles
        )
        return state.replace(params=params, opt_state=opt_state), aux, checked

    def update_targets(self, state: TrainState, critic_metrics: Metrics) -> TrainState:
        """They stand still where the critic's step was skipped."""
        online = {role: state.params[role] for role in self.target_roles}
        tau = self.cfg.tau * critic_metrics["update_count"]
        target = polyak(state.params["target"], online, tau)
        return state.replace(params=state.params | {"target": target})

    def _store(self, state: TrainState, rollout: Rollout, valid: jax.Array) -> TrainState:
        cfg, space = self.cfg, self.spec.action_space
        if rollout.reward.shape != (cfg.num_steps, cfg.num_envs):
            raise ValueError(
                f"The rollout has shape {rollout.reward.shape}, and the replay takes "
                f"{(cfg.num_steps, cfg.num_envs)}; set num_steps and num_envs to match it."
            )
        if NO_REPLAY in rollout.extras:
            valid &= ~rollout[NO_REPLAY]
        rows = zero_nonfinite(rollout.fields()) | {"valid": valid}
        if isinstance(space, Box):
            rows["action"] = from_env_units(space, rows["action"])

        extras = dict(state.extras)
        extras["replay"] = self.replay.add(extras["replay"], rows, state.iteration)
        if cfg.prioritized:
            written = self.replay.start(state.iteration) + jnp.arange(valid.size, dtype=jnp.int32)
            extras["priorities"] = extras["priorities"].add(written)
        if cfg.normalize_obs:
            state = inputs.having_seen(state, rows["obs"], valid)
        return state.replace(extras=extras)

    def _learn_from_replay(self, state: TrainState, key: jax.Array) -> tuple[TrainState, Metrics]:
        cfg, ring, iteration = self.cfg, state.extras["replay"], state.iteration
        # The ring stays out of what the loop carries, which XLA may copy.
        state = state.replace(extras={k: v for k, v in state.extras.items() if k != "replay"})
        done = (iteration - self.warm_up).astype(jnp.uint32) * cfg.gradient_steps

        @jax.jit  # So that it is traced once, for its shapes and for the loop.
        def step(state: TrainState, index: jax.Array) -> tuple[TrainState, Metrics]:
            draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            if cfg.prioritized:
                indices, importance = state.extras["priorities"].draw(
                    draw_key, cfg.batch_size, jnp.minimum(cfg.importance_exponent, 1)
                )
            else:
                indices, importance = self.replay.draw(draw_key, cfg.batch_size, iteration), 1.0
            batch = self.replay.transitions(ring, indices, iteration, cfg.gamma, cfg.n_step)
            batch = batch.replace(weight=batch.weight * importance)
            state, error, metrics = self.learn(state, batch, learn_key, done + index + 1)
            if cfg.prioritized:
                # A row whose loss overflows would otherwise be drawn into every batch.
                error = jnp.where((batch.weight > 0) & jnp.isfinite(error * error), error, 0)
                priorities = state.extras["priorities"].update(
                    indices, error, cfg.priority_exponent
                )
                state = state.replace(extras=state.extras | {"priorities": priorities})
            return state, metrics

        def add_step(index: jax.Array, loop: tuple[TrainState, Metrics]) -> Any:
            state, metrics = step(loop[0], index)
            return state, jax.tree.map(jnp.add, loop[1], metrics)

        start = jnp.uint32(0)
        zeros = jax.tree.map(jnp.zeros_like, step.eval_shape(state, start)[1])
        steps = self.is_learning(state).astype(jnp.uint32) * cfg.gradient_steps
        state, sums = repeat(steps, cfg.gradient_steps, add_step, (state, zeros))
        skipped = sum(x for name, x in sums.items() if name.startswith("skipped_"))
        means = {
            name: jnp.where((n == 0) & (skipped > 0), jnp.nan, sums[name] / jnp.maximum(n, 1))
            for name, n in _step_counts(sums).items()
        }
        return state.replace(extras=state.extras | {"replay": ring}), sums | means


def _counted(count: str, metrics: Metrics, finite: jax.Array) -> Metrics:
    """A step's metrics, ready to be summed. One whose gradient is not finite adds nothing."""
    metrics = {name: jnp.where(finite, x, 0) for name, x in metrics.items()}
    return metrics | {
        count: finite.astype("float32"),
        f"skipped_{count}": (~finite).astype("float32"),
    }


def _step_counts(metrics: Metrics) -> Metrics:
    """For each mean, how many gradient steps are behind it."""
    counts = dict.fromkeys(["value_loss", "q_value", "q_target", "grad_norm"], "update_count")
    counts |= dict.fromkeys(["policy_loss", "entropy"], "policy_update_count")
    return {
        name: metrics[count] for name, count in counts.items() if {name, count} <= metrics.keys()
    }
