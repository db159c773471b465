"""The factory's share of PPO's time, and A2C against a plain PyTorch loop with no environment."""

import jax
import numpy as np
import torch
from torch import nn

import purerl
from benchmarks.table import print_table, with_quartiles
from benchmarks.timing import alternate
from purerl.fast.keys import light_key
from purerl.training.collection import collect

ROUNDS = 11
KEY = jax.random.key(0)


def shortened(preset, iterations):
    cfg = purerl.preset(preset)
    return cfg.replace(total_timesteps=iterations * cfg.num_envs * cfg.num_steps, num_logs=1)


def environment_alone(cfg):
    """The run's rollouts, resets included, under random actions."""
    envs = purerl.EnvBatch(purerl.make_env(cfg.env), cfg.num_envs)

    def act(memory, row, key):
        return memory, {"action": jax.random.randint(key, (cfg.num_envs,), 0, 10)}

    def iterate(loop, key):
        (_, state), rollout = collect(act, envs, None, loop[0], key, cfg.num_steps)
        return (state, rollout), None

    def run(key):
        keys = jax.random.split(light_key(key), cfg.num_iterations)
        first = iterate((envs.reset(keys[0]), None), keys[0])[0]
        return jax.lax.scan(iterate, first, keys[1:])[0]

    return run


def torch_a2c(cfg, updates):
    """It acts step by step, and updates on the nine rows in one batch."""
    actor = nn.Sequential(
        nn.Linear(300, 96), nn.ELU(), nn.Linear(96, 96), nn.ELU(), nn.Linear(96, 10)
    )
    head = nn.utils.parametrizations.spectral_norm(nn.Linear(96, 1))
    critic = nn.Sequential(nn.Linear(300, 96), nn.ELU(), head)
    adam = torch.optim.Adam([*actor.parameters(), *critic.parameters()], cfg.learning_rate)
    obs, reward = torch.rand(cfg.num_steps + 1, 300), torch.rand(cfg.num_steps)

    def run():
        for _ in range(updates):
            with torch.no_grad():
                draws = [
                    torch.distributions.Categorical(logits=actor(x)).sample() for x in obs[:-1]
                ]
            policy = torch.distributions.Categorical(logits=actor(obs[:-1]))
            value = critic(obs)[:, 0]
            error = reward + cfg.gamma * value[1:].detach() - value[:-1]
            gain = cfg.policy_coef * policy.log_prob(torch.stack(draws)) * error.detach()
            adam.zero_grad()
            (error.square() - gain - cfg.entropy_coef * policy.entropy()).mean().backward()
            adam.step()

    return run


def compiled(function):
    function = jax.jit(function)
    return lambda: jax.block_until_ready(function(KEY))


def row(measure, ratios, *rates):
    shown = " / ".join(f"{np.median(rate) / 1000:.3g}" for rate in rates)
    return {"measure": measure, "ratio": with_quartiles(ratios), "k steps/s": shown}


def main():
    ppo, a2c, updates = shortened("ppo-factory", 25), shortened("a2c-factory", 8_000), 500
    ppo = ppo.replace(recurrent=None, hidden_sizes=(64, 64))  # Memory would flatter the factory.
    alone, whole = alternate(
        ROUNDS, compiled(environment_alone(ppo)), compiled(purerl.make_train(ppo))
    )
    ours, theirs = alternate(ROUNDS, compiled(purerl.make_train(a2c)), torch_a2c(a2c, updates))
    ours, theirs = a2c.total_timesteps / ours, updates * a2c.num_steps / theirs
    rates = ppo.total_timesteps / alone, ppo.total_timesteps / whole
    share = row("time: the factory alone / ppo-factory", alone / whole, *rates)
    print_table([share, row("speed: a2c-factory / PyTorch", ours / theirs, ours, theirs)])


if __name__ == "__main__":
    main()
