"""IPPO on simple_spread, against a plain implementation with JaxMARL's settings."""

import argparse

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import optax

import purerl
from benchmarks.table import print_table, with_quartiles
from benchmarks.timing import alternate

TASK = "MPE_simple_spread_v3"
ENVS, STEPS, EPOCHS, MINIBATCHES = 16, 128, 4, 4
RATE, GAMMA, LAMBDA, CLIP, ENTROPY = 2.5e-4, 0.99, 0.95, 0.2, 0.01


def ours(iterations):
    cfg = purerl.PPOConfig(
        env=f"jaxmarl/{TASK}",
        total_timesteps=iterations * ENVS * STEPS,
        num_envs=ENVS,
        num_steps=STEPS,
        num_epochs=EPOCHS,
        num_minibatches=MINIBATCHES,
        learning_rate=RATE,
        schedules={"learning_rate": purerl.LinearSchedule()},
        clip_value=CLIP,
        value_coef=0.25,
        entropy_coef=ENTROPY,
        normalize_obs=False,
        normalize_value=False,
        agent_ids=False,
        num_logs=iterations,
    )
    train = purerl.make_train(cfg)
    return lambda key: train(key).metrics["episode_return"]


class Networks(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, obs):
        def mlp(size, gain):
            x = obs
            for _ in range(2):
                x = nn.tanh(nn.Dense(64, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(size, kernel_init=nn.initializers.orthogonal(gain))(x)

        return distrax.Categorical(mlp(self.actions, 0.01)), mlp(1, 1.0)[..., 0]


def plain(iterations):
    env = jaxmarl.make(TASK)
    networks = Networks(env.action_space(env.agents[0]).n)
    rate = optax.linear_schedule(RATE, 0, iterations * EPOCHS * MINIBATCHES)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def joined(by_agent):
        return jnp.concatenate([by_agent[agent] for agent in env.agents])

    def collect(params, state, obs, key):
        def step(carry, key):
            (state, obs), (act_key, step_key) = carry, jax.random.split(key)
            policy, value = networks.apply(params, obs)
            action = policy.sample(seed=act_key)
            actions = dict(zip(env.agents, action.reshape(-1, ENVS), strict=True))
            keys = jax.random.split(step_key, ENVS)
            following, state, reward, done, _ = jax.vmap(env.step)(keys, state, actions)
            row = obs, action, policy.log_prob(action), value, joined(reward), joined(done)
            return (state, joined(following)), row

        return jax.lax.scan(step, (state, obs), jax.random.split(key, STEPS))

    def advantages(reward, value, done, last_value):
        def back(carry, row):
            (advantage, following), (reward, value, done) = carry, row
            advantage = reward + GAMMA * ~done * (following + LAMBDA * advantage) - value
            return (advantage, value), advantage

        start = jnp.zeros_like(last_value), last_value
        return jax.lax.scan(back, start, (reward, value, done), reverse=True)[1]

    def loss(params, obs, action, old_log_prob, old_value, advantage):
        policy, value = networks.apply(params, obs)
        target, near = old_value + advantage, old_value + (value - old_value).clip(-CLIP, CLIP)
        value_loss = jnp.maximum((value - target) ** 2, (near - target) ** 2)
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = jnp.exp(policy.log_prob(action) - old_log_prob)
        gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
        return (0.25 * value_loss - gain - ENTROPY * policy.entropy()).mean()

    def descend(learned, batch):
        updates, opt_state = optimizer.update(jax.grad(loss)(learned[0], *batch), learned[1])
        return (optax.apply_updates(learned[0], updates), opt_state), None

    def iterate(carry, key):
        (learned, state, obs), (collect_key, order_key) = carry, jax.random.split(key)
        (state, obs), (*rows, value, reward, done) = collect(learned[0], state, obs, collect_key)
        advantage = advantages(reward, value, done, networks.apply(learned[0], obs)[1])
        table = [jax.lax.collapse(x, 0, 2) for x in (*rows, value, advantage)]

        def epoch(learned, key):
            order = jax.random.permutation(key, value.size).reshape(MINIBATCHES, -1)
            return jax.lax.scan(descend, learned, [x[order] for x in table])

        learned = jax.lax.scan(epoch, learned, jax.random.split(order_key, EPOCHS))[0]
        return (learned, state, obs), reward.mean() * env.num_agents * (env.max_steps + 1)

    def train(key):
        init_key, reset_key, key = jax.random.split(key, 3)
        obs, state = jax.vmap(env.reset)(jax.random.split(reset_key, ENVS))
        params = networks.init(init_key, joined(obs))
        start = (params, optimizer.init(params)), state, joined(obs)
        return jax.lax.scan(iterate, start, jax.random.split(key, iterations))[1]

    return train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5)
    args, key = parser.parse_args(), jax.random.key(300)
    trains = {"purerl": jax.jit(ours(args.iterations)), "plain": jax.jit(plain(args.iterations))}
    seconds = alternate(args.rounds, *(lambda x=x: x(key) for x in trains.values()))
    print_table(
        [
            {
                "IPPO": name,
                "k steps/s": f"{args.iterations * ENVS * STEPS / np.median(own) / 1000:.1f}",
                "times the plain one": with_quartiles(seconds[1] / own),
                "last return": f"{train(key)[-10:].mean():.1f}",
            }
            for (name, train), own in zip(trains.items(), seconds, strict=True)
        ]
    )


if __name__ == "__main__":
    main()
