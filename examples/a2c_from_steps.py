"""The reference A2C on the factory, written from `chain`, `unroll` and `replay` alone."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import purerl

envs, adam = purerl.EnvBatch(purerl.make_env("purerl/Factory"), 1), optax.adam(1e-3)
dense = partial(nn.Dense, kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"))
actor = nn.Sequential([dense(96), nn.elu, dense(96), nn.elu, dense(10)])
critic = nn.Sequential([dense(96), nn.elu, nn.WeightNorm(dense(1), use_scale=False)])


def policy(params):
    def step(memory, row, key):
        logits = actor.apply(params["actor"], row["obs"].reshape(-1, 300))
        action = jax.random.categorical(key, logits)
        return memory, {"action": action, "log_probs": nn.log_softmax(logits)}

    return step


def loss(params, rollout):
    rows = purerl.replay(policy(params), None, rollout)[1]  # Fresh outputs, the stored actions.
    both = jnp.stack([rows.obs, rows.next_obs]).reshape(2, -1, 1, 300)
    value, next_value = critic.apply(params["critic"], both)[..., 0]
    error = jax.lax.stop_gradient(rows.reward + 0.99 * ~rows.terminated * next_value) - value
    log_prob = (rows["log_probs"] * nn.one_hot(rows.action, 10)).sum(-1)
    entropy = -(jnp.exp(rows["log_probs"]) * rows["log_probs"]).sum(-1)
    return (error**2 - 0.1 * log_prob * jax.lax.stop_gradient(error) - 0.001 * entropy).mean()


def update(run, key):
    params, opt_state, carry = run
    carry, rollout = purerl.unroll(purerl.chain(policy(params), envs), carry, key, 9)
    changes, opt_state = adam.update(jax.grad(loss)(params, rollout), opt_state)
    return (optax.apply_updates(params, changes), opt_state, carry), rollout.reward.mean()


def train(key, updates):
    """The parameters, and the mean reward of each update's nine steps."""
    keys, blank = jax.random.split(key, 4), jnp.zeros(300)
    params = {"actor": actor.init(keys[0], blank), "critic": critic.init(keys[1], blank)}
    run = params, adam.init(params), (None, envs.reset(keys[2]))
    run, rewards = jax.lax.scan(update, run, jax.random.split(keys[3], updates))
    return run[0], rewards


if __name__ == "__main__":
    _, rewards = jax.jit(train, static_argnums=1)(jax.random.key(0), 50_000)
    print("Return in 400 steps, by 10,000 updates:", 400 * rewards.reshape(5, -1).mean(1))
