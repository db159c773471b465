"""TQC's and CrossQ's losses and gradients beside SBX's, on the same weights, batch and noise."""

import importlib.util
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax

import purerl
from benchmarks.peers import peer_python
from benchmarks.table import print_table
from purerl.parts import Gaussian, Replay

ROWS, SIZES, TEMPERATURE, KEY = 64, (32, 32), 0.5, jax.random.key(0)
NOISE = np.float32([0.4, -0.9])  # Every draw of an action uses this, on both sides.
SGD = optax.sgd(1.0)  # So a gradient is the change in the weights.


class Task(purerl.Env):
    observation_space, action_space = purerl.Box(-1, 1, (3,)), purerl.Box(-1, 1, (2,))

    def reset(self, key):
        return 0, jax.random.uniform(key, (3,), minval=-1)

    def step(self, key, state, action):
        obs = self.reset(key)[1]
        return state, purerl.TimeStep(obs, obs[0] + action.sum(), obs[1] > 0.7)


def ours(algorithm):
    """The parameters before and after one step, its metrics, and its batch as SBX takes it."""
    sizes = {"num_envs": ROWS, "batch_size": ROWS, "learning_starts": 0, "hidden_sizes": SIZES}
    plain = {
        "optimizer": optax.sgd,
        "learning_rate": 1.0,
        "normalize_obs": False,
        "policy_delay": 1,
    }
    agent = purerl.make_agent(
        algorithm(env=Task(), initial_temperature=TEMPERATURE, **sizes, **plain)
    )
    rows = purerl.rollout(Task(), lambda _, key: Task.action_space.sample(key), KEY, 1, ROWS)
    with (
        mock.patch.object(Replay, "draw", return_value=jnp.arange(ROWS)),
        mock.patch.object(
            Gaussian, "sample", lambda x, _: x.mean + jnp.exp(x.log_deviation) * NOISE
        ),
    ):
        after, metrics = jax.jit(agent.update)(before := agent.init(KEY), rows, KEY)
    batch = rows.obs, rows.action, rows.next_obs, rows.reward, jnp.float32(rows.terminated)
    return before.params, after.params, metrics, (*(x[0] for x in batch), jnp.full(ROWS, 0.99))


def as_sbx(params, is_actor=False):
    """Their names, and for an actor, their two heads."""
    layers = {k.replace("Linear", "Dense").replace("Norm", "Renorm"): x for k, x in params.items()}
    layers.pop("statistics_", None)
    last = layers.pop("head")["Dense_0"] if "head" in layers else layers.pop("Dense_2")
    halves = [jax.tree.map(lambda x, i=i: x[..., i : i + 2], last) for i in (0, 2)]
    return layers | dict(zip(["Dense_2", "Dense_3"], halves if is_actor else [last], strict=False))


def temperature():
    from flax.training.train_state import TrainState

    return TrainState.create(apply_fn=lambda _: TEMPERATURE, params={}, tx=SGD)


def tqc(params, batch):
    from sbx import TQC
    from sbx.common.policies import ContinuousCritic, SquashedGaussianActor
    from sbx.common.type_aliases import RLTrainState

    def state(module, own):
        own = {"params": own}
        return RLTrainState.create(apply_fn=module.apply, params=own, target_params=own, tx=SGD)

    actor = state(SquashedGaussianActor(SIZES, 2), as_sbx(params["actor"], True))
    each = [jax.tree.map(lambda x, i=i: x[i], params["critic"]) for i in range(2)]
    critics = [state(ContinuousCritic(SIZES, output_dim=25), as_sbx(own)) for own in each]
    critics, losses, _ = TQC.update_critic(46, actor, *critics, temperature(), *batch, KEY)
    actor, _, actor_loss, *_ = TQC.update_actor(actor, *critics, temperature(), batch[0], KEY)
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *(x.params["params"] for x in critics))
    return losses[0] + losses[1], actor_loss, stacked, actor.params["params"]


def crossq(params, batch):
    from sbx import CrossQ
    from sbx.common.type_aliases import BatchNormTrainState
    from sbx.crossq.policies import Actor, VectorCritic

    def state(module, own, *inputs):
        fresh = module.init(KEY, *inputs)
        own = own if isinstance(module, Actor) else dict.fromkeys(fresh["params"], own)
        statistics = fresh["batch_stats"]
        return BatchNormTrainState.create(
            apply_fn=module.apply, params=own, batch_stats=statistics, tx=SGD
        )

    actor = state(Actor(SIZES, 2), as_sbx(params["actor"], True), batch[0])
    critics = state(VectorCritic(net_arch=SIZES), as_sbx(params["critic"]), *batch[:2])
    critics, (loss, _), _ = CrossQ.update_critic(actor, critics, temperature(), *batch, KEY)
    actor, _, actor_loss, *_ = CrossQ.update_actor(actor, critics, temperature(), batch[0], KEY)
    return loss, actor_loss, *critics.params.values(), actor.params


def row(algorithm, theirs):
    from sbx.common.distributions import TanhTransformedDistribution as Squashed

    def sample(policy, seed):
        draw = policy.distribution.mean() + policy.distribution.stddev() * NOISE
        return policy.bijector.forward(draw)  # It keeps the draw, which a flat tanh would lose.

    before, after, metrics, batch = ours(algorithm)
    with mock.patch.object(Squashed, "sample", sample):
        value_loss, policy_loss, *weights = theirs(before, batch)
    found = {
        "algorithm": algorithm.__name__.removesuffix("Config"),
        "critics' loss": f"{metrics['value_loss']:.6f} / {value_loss:.6f}",
        "actor's loss": f"{metrics['policy_loss']:.6f} / {policy_loss:.6f}",
    }
    for role, own in zip(["critic", "actor"], weights, strict=True):
        old, new = (as_sbx(x[role], role == "actor") for x in (before, after))
        error, size = (optax.tree.norm(optax.tree.sub(new, x)) for x in (own, old))
        found[f"{role}: the gradient's relative error"] = f"{error / size:.0e}"
    return found


if __name__ == "__main__":
    if not importlib.util.find_spec("sbx"):
        sys.exit(subprocess.call([peer_python("sbx"), "-m", __spec__.name]))
    print_table([row(purerl.TQCConfig, tqc), row(purerl.CrossQConfig, crossq)])
