"""Random Network Distillation (Burda et al. 2018, arXiv:1810.12894), as a bonus for any agent."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core.agent import Agent, Metrics, TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.rollout import BONUS, RESET_ONLY, Rollout
from purerl.learning.descent import Descent
from purerl.learning.preprocessing import obs_normalizers, track_obs
from purerl.networks.mlp import MLP
from purerl.networks.observations import View, network_input
from purerl.ops.bad_numbers import finite_rows, row_weights, zero_nonfinite
from purerl.ops.moments import Moments
from purerl.ops.objectives import running_returns

_OWN = "rnd"
_MOST_STEPS, _LEAST_ROWS = 8, 32  # Of the predictor, on each rollout.


def with_rnd(agent: Agent, cfg: Config, spec: EnvSpec) -> Agent:
    """The agent, paid for observations on which a predictor still misses a random network.

    The bonus is `rnd_coef * |predictor(s') - target(s')|`, over the standard deviation of its
    discounted sums. Its networks and moments are among the state's extras.
    """
    view, space = View(cfg, spec), spec.observation_space
    names = view.entries(_OWN) or view.entries("critic")
    coef: Any = cfg.rnd_coef
    *hidden, size = cfg.rnd_sizes
    network = MLP(tuple(hidden), jax.nn.elu, size, compute_dtype=cfg.compute_dtype)
    descent = Descent({"predictor": None}, {"predictor": cfg.rnd_learning_rate}, None)

    def seen(own: TrainState, obs: Any) -> Any:
        x = network_input(space, own.normalizers["obs"], obs)
        return [x[name] for name in names] if names else x

    def init(key: jax.Array) -> TrainState:
        own = TrainState(spec, normalizers=obs_normalizers(space, True) | {BONUS: Moments.empty()})
        x = seen(own, jax.tree.map(lambda part: jnp.zeros(part.shape, jnp.int32), space))
        keys = jax.random.split(jax.random.fold_in(key, 2**31))
        target, predictor = (network.init(own_key, x) for own_key in keys)
        arrays = {
            "params": {"target": target, "predictor": predictor},
            "opt_state": descent.init({"predictor": predictor}),
            "normalizers": own.normalizers,
            "extras": {"running": jnp.zeros(cfg.num_envs, jnp.float32)},
        }
        state = agent.init(key)
        return state.replace(extras=state.extras | {_OWN: arrays})

    def update(state: TrainState, rollout: Rollout, key: jax.Array) -> tuple[TrainState, Metrics]:
        others = dict(state.extras)
        own, bonus, logged = explore(TrainState(spec, **others.pop(_OWN)), rollout)
        paid = rollout.replace(
            reward=rollout.reward + bonus, extras={**rollout.extras, BONUS: bonus}
        )
        state, metrics = agent.update(state.replace(extras=others), paid, key)
        arrays = {name: getattr(own, name) for name in ("params", "opt_state", "normalizers")}
        extras = state.extras | {_OWN: arrays | {"extras": own.extras}}
        return state.replace(extras=extras), metrics | logged

    def explore(own: TrainState, rollout: Rollout) -> tuple[TrainState, jax.Array, Metrics]:
        valid = finite_rows(rollout.next_obs, rollout.reward.shape)
        valid &= ~rollout.extras.get(RESET_ONLY, jnp.bool_(False))
        own = track_obs(own, obs := zero_nonfinite(rollout.next_obs), valid)
        rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), obs)
        inputs = jax.vmap(lambda obs: seen(own, obs))(rows)
        targets = outputs(own.params["target"], inputs)

        error = jnp.linalg.norm(outputs(own.params["predictor"], inputs) - targets, axis=-1)
        error = jnp.where(valid, error.reshape(valid.shape), 0)
        never = jnp.zeros_like(valid)  # Novelty does not end with an episode.
        running, sums = running_returns(own.extras["running"], error, never, cfg.gamma)
        moments = own.normalizers[BONUS].update(sums, valid)
        # Sums that hardly vary, as the first do, would otherwise blow the bonus up.
        bonus = coef * error / jnp.maximum(moments.deviation, moments.mean / 10)

        own, loss = fit(own, (inputs, targets, row_weights(valid).ravel()))
        normalizers = own.normalizers | {BONUS: moments}
        own = own.replace(normalizers=normalizers, extras={"running": running})
        return own, bonus, {"rnd_bonus": bonus.mean(), "rnd_loss": loss}

    def outputs(params: Any, inputs: Any) -> jax.Array:
        return jax.vmap(lambda x: network.apply(params, x))(inputs)  # type: ignore[return-value]

    def fit(own: TrainState, rows: Any) -> tuple[TrainState, jax.Array]:
        def loss(params: Any, batch: Any) -> tuple[jax.Array, Metrics]:
            inputs, targets, weights = batch
            errors = weights * jnp.square(outputs(params["predictor"], inputs) - targets).mean(-1)
            return errors.mean(), {"loss": errors}

        count = len(rows[-1])
        steps = math.gcd(count, _MOST_STEPS) if count >= _MOST_STEPS * _LEAST_ROWS else 1
        batches = jax.tree.map(lambda x: x.reshape(steps, -1, *x.shape[1:]), rows)
        moving = {"predictor": own.params["predictor"]}
        params, opt_state, metrics = descent.run(loss, moving, own.opt_state, batches)
        return own.replace(params=own.params | params, opt_state=opt_state), metrics["loss"]

    return agent.replace(init=init, update=update)
