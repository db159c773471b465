"""Soft Actor-Critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905)."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from purerl.parts import (
    Agent,
    ContinuousQ,
    Count,
    EnvSpec,
    Learner,
    Metrics,
    OffPolicyConfig,
    OptionalCount,
    OptionalNumber,
    OptionalPositive,
    Rollout,
    TrainState,
    Transition,
    fit_replay,
    follow_targets,
    off_policy_agent,
    when,
    with_replay,
)

CRITIC = "critic", "encoder"


class SoftConfig(OffPolicyConfig):
    """The fields of SAC and its successors.

    Attributes:
        initial_temperature: The entropy's weight at the start. None is 1, or what a warm start
            has learned. It is learned at the rate of the role "temperature", which is the actor's
            unless given.
        target_entropy: On the scale where the bounds are -1 and 1. None is minus the number of
            entries in an action.
        policy_delay: The critics' gradient steps for each of the actor's.
    """

    num_critics: Count = 2

    initial_temperature: OptionalPositive = None
    target_entropy: OptionalNumber = None
    policy_delay: Count = 1

    roles = "actor", "critic", "temperature"


class SACConfig(SoftConfig):
    """SAC, for bounded continuous actions. It adds one field to `SoftConfig`'s.

    Attributes:
        target_critics: As in REDQ, each step's targets come from the lowest of this many critics,
            drawn at random, and the actor climbs the mean of all. None is the lowest of all.
    """

    target_critics: OptionalCount = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.target_critics or 1) > self.num_critics:
            raise ValueError(
                f"target_critics is {self.target_critics}, and num_critics is {self.num_critics}; "
                "draw no more than there are."
            )

    def build(self, spec: EnvSpec) -> Agent:
        networks = ContinuousQ(self, spec, stochastic=True)

        def fit_critics(
            learner: Learner, state: TrainState, batch: Any, ahead: Any, key: Any
        ) -> Any:
            among, training = None, ["critic"] * (self.critic_dropout is not None)
            if self.target_critics:
                among = jax.random.permutation(key, self.num_critics)[: self.target_critics]

            def soft_target(row: Transition, ahead: Any, key: jax.Array) -> jax.Array:
                action, bonus = ahead
                target = networks.bind(state, target=True, training=training, key=key)
                next_q = target.lowest(target.features(row.next_obs), action, among)
                return networks.head.target(row.reward, row.discount, next_q, bonus)

            targets = jax.vmap(soft_target)(batch, ahead, jax.random.split(key, self.batch_size))
            return learner.descend(state, CRITIC, ContinuousQ.critic_loss, batch, targets, key=key)

        value = ContinuousQ.mean_q if self.target_critics else ContinuousQ.lowest_q
        return soft_actor_critic(networks, fit_critics, value)


def soft_actor_critic(
    networks: ContinuousQ,
    fit_critics: Callable[..., tuple[TrainState, Metrics]],
    value: Callable[..., jax.Array] = ContinuousQ.lowest_q,
    *,
    targets: Sequence[str] = ("critic",),
    draw: Callable[..., Any] = lambda new, features, row, key: new.draw(features, key),
    temperature: float = 1.0,
    entry_entropy: float = -1.0,
    **acting: Any,
) -> Agent:
    """SAC's agent, around any way to train its critics.

    Args:
        networks: With a stochastic actor, and a `SoftConfig`.
        fit_critics: `(learner, state, batch, ahead, key) -> (state, metrics)`. `ahead` is the
            actor's draw at each `next_obs`, and its entropy bonus.
        value: `(networks, features, action)`, which the actor climbs.
        targets: The roles that have target networks.
        draw: `(networks, features, transition, key) -> (action, log_prob)`, in the actor's loss.
        temperature: What an `initial_temperature` of None means.
        entry_entropy: What a `target_entropy` of None means, for each entry of an action.
        **acting: For `off_policy_agent`.
    """
    cfg: Any = networks.cfg
    learner = Learner(networks, temperature="actor")
    wanted = entry_entropy * networks.size if cfg.target_entropy is None else cfg.target_entropy
    start = temperature if cfg.initial_temperature is None else cfg.initial_temperature
    first_temperature = {"log": jnp.log(jnp.float32(start))}

    def init(key: jax.Array) -> TrainState:
        return with_replay(learner, learner.init(key, temperature=first_temperature), targets)

    def explore(online: ContinuousQ, features: Any, key: jax.Array, _: TrainState) -> jax.Array:
        return online.draw(features, key)[0]

    def learn(
        state: TrainState, batch: Transition, key: jax.Array, step: jax.Array
    ) -> tuple[TrainState, Metrics]:
        online, temperature = networks.bind(state), jnp.exp(state.params["temperature"]["log"])
        next_keys, keys = jax.random.split(key, (2, cfg.batch_size))

        def look_ahead(row: Transition, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            action, log_prob = online.draw(online.features(row.next_obs), key)
            return action, -temperature * log_prob

        def actor_loss(new: ContinuousQ, row: Transition, key: jax.Array) -> Any:
            features = new.features(row.obs)
            action, log_prob = draw(new, features, row, key)
            loss = temperature * log_prob - value(new, features, action)
            temperature_loss = new.params["temperature"]["log"] * stop_gradient(-log_prob - wanted)
            return loss + temperature_loss, {"policy_loss": loss, "entropy": -log_prob}

        def improve(state: TrainState) -> tuple[TrainState, Metrics]:
            roles = "actor", "temperature"
            return learner.descend(state, roles, actor_loss, batch, keys, key=key)

        ahead, own_key = jax.vmap(look_ahead)(batch, next_keys), jax.random.fold_in(key, 2**30)
        state, of_critic = fit_critics(learner, state, batch, ahead, own_key)
        is_due = cfg.policy_delay == 1 or step % cfg.policy_delay == 0
        state, of_actor = when(is_due, improve, state, often=cfg.policy_delay < 4)
        if targets:  # They stand still where the critics' step was skipped.
            state = follow_targets(state, cfg.tau * of_critic["update_count"])
        return state, of_critic | of_actor

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        temperature = jnp.exp(state.params["temperature"]["log"])
        state, metrics = fit_replay(learner, state, learn, rollout, key)
        return state, metrics | {"temperature": temperature}

    def warm_start(state: TrainState) -> TrainState:
        if cfg.initial_temperature is None:
            return state
        return state.replace(params=state.params | {"temperature": first_temperature})

    acting.setdefault("explore", explore)
    agent = off_policy_agent(networks, init=init, update=update, **acting)
    return agent.replace(warm_start=warm_start)
