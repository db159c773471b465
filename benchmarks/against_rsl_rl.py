"""PPO with a task's tuned settings against rsl_rl: one update, its time, and mjlab's Go1.

It runs in mjlab's environment, which has rsl_rl.
"""

import argparse
import collections
import contextlib
import dataclasses
import io
import json
import statistics
import time
from unittest import mock

import jax
import mjlab.tasks  # noqa: F401
import numpy as np
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import RslRlVecEnvWrapper
from mjlab.tasks import registry
from rsl_rl.algorithms import PPO
from tensordict import TensorDict

import purerl
from benchmarks.table import print_table

TASK = "Mjlab-Velocity-Flat-Unitree-Go1"
SIZES, ACTIONS = {"actor": 48, "critic": 72}, 12


class Go1Spaces(purerl.Env):
    observation_space = {k: purerl.Box(-np.inf, np.inf, (n,)) for k, n in SIZES.items()}  # noqa: RUF012
    action_space = purerl.Box(-np.inf, np.inf, (ACTIONS,))

    def reset(self, key):
        return 0, {name: np.zeros(size) for name, size in SIZES.items()}

    def step(self, key, state, action):
        return 0, purerl.TimeStep(self.reset(key)[1], 0.0, False)


def their_ppo(obs, env, normalize=True):
    settings = dataclasses.asdict(registry.load_rl_cfg(TASK)) | {"multi_gpu": None}
    for role in SIZES:
        own = {k: x for k, x in settings[role].items() if x is not None and "rnn" not in k}
        settings[role] = own | {"obs_normalization": normalize}
    with contextlib.redirect_stdout(io.StringIO()):
        return PPO.construct_algorithm(obs, env, settings, "cpu")


def as_ours(model):
    layers = [x for x in model.mlp if isinstance(x, torch.nn.Linear)]
    params = {
        f"Dense_{index}": {"kernel": x.weight.T, "bias": x.bias} for index, x in enumerate(layers)
    }
    params |= {"deviation": model.distribution.std_param} if model.distribution else {}
    return jax.tree.map(lambda x: x.detach().numpy().copy(), params)


class Pair:
    """Both libraries with the same weights, and a source of rollouts that they share."""

    def __init__(self, num_envs, normalize):
        torch.manual_seed(0)
        self._num_envs = num_envs
        env = mock.Mock(num_envs=num_envs, num_actions=ACTIONS)
        self.theirs = their_ppo(self._observe(), env, normalize)
        self.cfg = purerl.tuned_config(f"mjlab/{TASK}").replace(
            env=Go1Spaces(), env_options={}, num_envs=num_envs, normalize_obs=normalize
        )
        agent = purerl.make_agent(self.cfg)
        self.state = agent.init(jax.random.key(0)).replace(params=self.their_params())
        self._update = jax.jit(agent.update)

    def their_params(self):
        return {role: as_ours(getattr(self.theirs, role)) for role in SIZES}

    def collect(self):
        """By rsl_rl. It bootstraps a time limit from the observation before it, so we get that."""
        rows, obs = [], self._observe()
        with torch.inference_mode():
            for _ in range(self.cfg.num_steps):
                action, following = self.theirs.act(obs), self._observe()
                mean = self.theirs.actor.output_mean
                reward = (action * obs["actor"][:, :ACTIONS]).mean(1)
                draw = torch.rand(self._num_envs)
                fell, cut = draw < 0.03, draw > 0.97
                self.theirs.process_env_step(following, reward, fell | cut, {"time_outs": cut})
                last = {k: torch.where(cut[:, None], obs[k], following[k]) for k in SIZES}
                extras = {"raw_action": action, "actor_output": mean}
                rows.append(purerl.Rollout(dict(obs), action, reward, last, fell, cut, extras))
                obs = following
        self._last = obs
        self._rollout = jax.device_put(jax.tree.map(lambda *x: torch.stack(x).numpy(), *rows))

    def update_theirs(self):
        with torch.inference_mode():
            self.theirs.compute_returns(self._last)
        return self.theirs.update()

    def update_ours(self):
        self.state, metrics = self._update(self.state, self._rollout, jax.random.key(0))
        return jax.block_until_ready(metrics)

    def products_alone(self):
        """As many multiplications as the gradient steps need, in products of the largest shape."""
        cfg, layers = self.cfg, [x for role in self.state.params.values() for x in role.items()]
        sizes = [
            (2 if name == "Dense_0" else 3) * x["kernel"].size
            for name, x in layers
            if "Dense" in name
        ]
        rows = cfg.num_envs * cfg.num_steps // cfg.num_minibatches
        x, kernel = jax.numpy.ones((rows, 512)), jax.numpy.ones((512, 256))
        for _ in range(cfg.num_epochs * cfg.num_minibatches * sum(sizes) // kernel.size):
            (x @ kernel).block_until_ready()

    def _observe(self):
        return TensorDict(
            {k: torch.randn(self._num_envs, n) for k, n in SIZES.items()}, [self._num_envs]
        )


def differences(num_envs=64):
    """After 20 steps on the same minibatches. The normalisers, which differ, are off."""
    pair = Pair(num_envs, normalize=False)
    order = np.random.default_rng(0).permutation(num_envs * pair.cfg.num_steps)
    before = pair.their_params()
    pair.collect()
    with mock.patch("torch.randperm", return_value=torch.tensor(order)):
        theirs = pair.update_theirs()
    orders = jax.numpy.tile(order, (pair.cfg.num_epochs, 1))
    with mock.patch("purerl.learning.learner.permutations", return_value=orders):
        ours = pair.update_ours()

    def distance(a, b):
        squares = jax.tree.map(lambda x, y: np.square(x - y).sum(), a, b)
        return float(sum(jax.tree.leaves(squares))) ** 0.5

    after = pair.their_params()
    found = {
        f"{role}'s step": distance(pair.state.params[role], after[role])
        / distance(after[role], before[role])
        for role in SIZES
    }
    pairs = {"policy_loss": theirs["surrogate"], "value_loss": theirs["value"]}
    pairs |= {"entropy": theirs["entropy"], "learning_rate": pair.theirs.learning_rate}
    return found | {name: abs(float(ours[name]) / x - 1) for name, x in pairs.items()}


def seconds(num_envs, rounds):
    """From a finished rollout to new weights, in turns."""
    pair, times = Pair(num_envs, normalize=True), collections.defaultdict(list)
    for _ in range(1 + rounds):
        pair.collect()
        for update in (pair.update_ours, pair.update_theirs, pair.products_alone):
            start = time.perf_counter()
            update()
            times[update].append(time.perf_counter() - start)
    ours, theirs, floor = (statistics.median(x[1:]) for x in times.values())
    row = {"purerl, s": ours, "rsl_rl, s": theirs, "ratio": ours / theirs}
    row["ratio of the products alone"] = floor / theirs
    return {"environments": str(num_envs)} | {name: f"{x:.3g}" for name, x in row.items()}


def report(library, start, steps, returns, lengths):
    row = {"library": library, "seconds": round(time.perf_counter() - start), "steps": steps}
    print(json.dumps(row | {"return": float(returns), "length": float(lengths)}), flush=True)


def our_curve(args):
    cfg = purerl.tuned_config(f"mjlab/{TASK}").replace(num_envs=args.num_envs)
    cfg = cfg.replace(total_timesteps=10_000 * cfg.num_steps * cfg.num_envs, num_logs=1_000)
    start = time.perf_counter()

    def log(_, metrics):
        episodes = (metrics[f"episode_{x}"][0] for x in ("return", "length"))
        report("purerl", start, int(metrics["timesteps"][0]), *episodes)
        return time.perf_counter() - start > 60 * args.minutes

    purerl.train_seeds(cfg, [args.seed], callback=log, progress=False)


def their_curve(args):
    """rsl_rl's own loop, with the episodes averaged as ours are."""
    start, cfg = time.perf_counter(), registry.load_env_cfg(TASK)
    cfg.scene.num_envs, cfg.seed = args.num_envs, args.seed
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(cfg, device="cpu"))
    env.episode_length_buf = torch.randint_like(env.episode_length_buf, env.max_episode_length)
    obs, steps = env.get_observations(), registry.load_rl_cfg(TASK).num_steps_per_env
    ppo, running, ended, iteration = their_ppo(obs, env), torch.zeros(args.num_envs, 2), [], 0
    while time.perf_counter() - start < 60 * args.minutes or iteration % 10:
        with torch.inference_mode():
            for _ in range(steps):
                obs, reward, done, extras = env.step(ppo.act(obs))
                ppo.process_env_step(obs, reward, done, extras)
                running += torch.stack([reward, torch.ones_like(reward)], 1)
                ended.append(running[done > 0])
                running[done > 0] = 0
            ppo.compute_returns(obs)
        ppo.update()
        if not (iteration := iteration + 1) % 10:
            report("rsl_rl", start, iteration * steps * args.num_envs, *torch.cat(ended).mean(0))
            ended = []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["update", "time", "purerl", "rsl_rl"], help="or a curve")
    parser.add_argument("--num-envs", type=int, default=64)
    parser.add_argument("--minutes", type=float, default=60, help="of a curve")
    parser.add_argument("--seed", type=int, default=300)
    args = parser.parse_args()
    if args.what == "update":
        print_table([{name: f"{x:.1e}" for name, x in differences(args.num_envs).items()}])
    elif args.what == "time":
        print_table([seconds(args.num_envs, rounds=5)])
    else:
        (our_curve if args.what == "purerl" else their_curve)(args)


if __name__ == "__main__":
    main()
