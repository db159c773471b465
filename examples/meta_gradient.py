"""Tune A2C's learning rate by differentiating through whole training runs."""

import jax
import jax.numpy as jnp
import optax

import purerl


class Homing(purerl.Env):
    """Steer a point to the origin. The reward is smooth in the action, so it has a gradient."""

    observation_space = purerl.Box(-jnp.inf, jnp.inf, (2,))
    action_space = purerl.Box(-jnp.inf, jnp.inf, (2,))
    max_episode_steps = 8

    def reset(self, key):
        position = jax.random.normal(key, (2,))
        return position, position

    def step(self, key, position, action):
        position = position + 0.25 * action
        return position, purerl.TimeStep(position, -jnp.square(position).sum(), False)


CFG = purerl.A2CConfig(
    env=Homing(), total_timesteps=2_560, num_envs=32, num_steps=8, hidden_sizes=(16,), num_logs=1
)


def trained_return(log_rate, key):
    """The greedy return after a run at that learning rate."""
    train_key, play_key = jax.random.split(key)
    cfg = CFG.replace(learning_rate=jnp.exp(log_rate))
    state = purerl.make_train(cfg)(train_key).state
    return purerl.evaluate(cfg, state, play_key, episodes=256).returns.mean()


def tune(key, steps=60, first_rate=1e-3):
    """The rate and the return at each step of gradient ascent, each on a new seed."""
    adam = optax.adam(0.2, b2=0.5)  # The slope grows with the rate, so Adam must forget quickly.

    def ascend(carry, key):
        log_rate, opt_state = carry
        score, slope = jax.value_and_grad(trained_return)(log_rate, key)
        change, opt_state = adam.update(-slope, opt_state)
        return (log_rate + change, opt_state), (jnp.exp(log_rate), score)

    start = jnp.log(jnp.float32(first_rate))
    return jax.lax.scan(ascend, (start, adam.init(start)), jax.random.split(key, steps))[1]


if __name__ == "__main__":
    for rate, score in zip(*jax.jit(tune)(jax.random.key(0)), strict=True):
        print(f"learning rate {rate:.5f}: return {score:.1f}")
