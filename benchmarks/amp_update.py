"""AMP's update against skrl's in PyTorch: the discriminator's loss and gradient, and the time."""

import argparse
import importlib.util
import subprocess
import sys

import jax
import numpy as np
import torch

import purerl
from benchmarks.peers import peer_python
from benchmarks.table import print_table, with_quartiles
from benchmarks.timing import alternate
from purerl.agents.imitation.discriminator import ROLE
from purerl.training.scheduled_agent import scheduled_agent

OBS, ACTIONS, FEATURES = 105, 28, 210
KEY = jax.random.key(0)

# The fields of amp-humanoid-run.
REFERENCE = purerl.AMPConfig(
    env="",
    num_envs=4096,
    num_steps=16,
    num_epochs=6,
    num_minibatches=2,
    learning_rate=5e-5,
    max_grad_norm=None,
    value_coef=2.5,
    hidden_sizes=(1024, 512),
    activation="relu",
    initialization="uniform",
    fixed_deviation=0.05502322,
    squash_mean=True,
    discriminator_hidden_sizes=(1024, 512),
    discriminator_steps=12,
    discriminator_batch_size=4096,
    buffer_size=1_000_000,
)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def our_spec(clips):
    extras = {"features": (np.float32, FEATURES), "features_valid": (bool,)}
    return purerl.EnvSpec(
        purerl.Box(-np.inf, np.inf, (OBS,)),
        purerl.Box(-1, 1, (ACTIONS,)),
        {
            name: jax.ShapeDtypeStruct((1, *shape), dtype)
            for name, (dtype, *shape) in extras.items()
        },
        demonstrations=lambda key, n: jax.random.choice(key, clips, (n,)),
    )


def our_update(cfg, obs, features, clips):
    agent = scheduled_agent(cfg, our_spec(clips))
    state, never = jax.jit(agent.init)(KEY), np.zeros(features.shape[:2], bool)
    acted = jax.jit(jax.vmap(lambda obs: agent.act(state, None, {"obs": obs}, KEY)[1]))(obs[:-1])
    rows = {"obs": obs[:-1], "next_obs": obs[1:], "terminated": never, "truncated": never}
    rows |= {"features": features[:, :, None], "features_valid": ~never[..., None]}
    rollout = jax.device_put(purerl.Rollout.from_fields(acted | rows | {"reward": 1.0 + never}))
    update, states = jax.jit(agent.update, donate_argnums=0), [state]
    return lambda: states.append(jax.block_until_ready(update(states.pop(), rollout, KEY))[0])


def skrl_agent(cfg, obs, features, clips):
    """With a rollout in its memory."""
    import gymnasium
    from skrl.agents.torch.amp import AMP
    from skrl.memories.torch import RandomMemory
    from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
    from skrl.resources.preprocessors.torch import RunningStandardScaler

    def box(size):
        return gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def model(mixin, inputs, outputs):
        class Network(mixin, Model):
            def compute(self, inputs, role):
                x = self.layers(inputs["observations"])
                spread = torch.full((outputs,), float(np.log(cfg.fixed_deviation)))
                return (x.tanh(), {"log_std": spread}) if mixin is GaussianMixin else (x, {})

        network = Network.__new__(Network)
        Model.__init__(network, observation_space=box(inputs), action_space=box(ACTIONS))
        mixin.__init__(network)
        (first, second), linear, relu = cfg.hidden_sizes, torch.nn.Linear, torch.nn.ReLU
        network.layers = torch.nn.Sequential(
            linear(inputs, first), relu(), linear(first, second), relu(), linear(second, outputs)
        )
        return network

    settings = {"rollouts": cfg.num_steps, "learning_epochs": cfg.num_epochs}
    settings |= {"mini_batches": cfg.num_minibatches, "grad_norm_clip": 0, "value_clip": 0}
    settings |= {"discriminator_batch_size": cfg.discriminator_batch_size}
    settings |= {"experiment": {"write_interval": 0, "checkpoint_interval": 0}}
    scaled = {"observation": OBS, "value": 1}
    if cfg.normalize_features:
        scaled["amp_observation"] = FEATURES
    for name, size in scaled.items():
        settings[f"{name}_preprocessor"] = RunningStandardScaler
        settings[f"{name}_preprocessor_kwargs"] = {"size": size}
    obs, features, clips = map(torch.from_numpy, (obs, features, clips))
    agent = AMP(
        models={
            "policy": model(GaussianMixin, OBS, ACTIONS),
            "value": model(DeterministicMixin, OBS, 1),
            "discriminator": model(DeterministicMixin, FEATURES, 1),
        },
        memory=RandomMemory(memory_size=cfg.num_steps, num_envs=cfg.num_envs),
        observation_space=box(OBS),
        action_space=box(ACTIONS),
        cfg=settings,
        amp_observation_space=box(FEATURES),
        motion_dataset=RandomMemory(memory_size=min(200_000, cfg.buffer_size)),
        reply_buffer=RandomMemory(memory_size=cfg.buffer_size),
        collect_reference_motions=lambda n: clips[torch.arange(n) % len(clips)],
    )
    agent.init()
    agent.enable_training_mode(True)
    never = torch.zeros(cfg.num_envs, 1, dtype=bool)
    with torch.no_grad():
        for step in range(cfg.num_steps):
            clock = {"timestep": step, "timesteps": cfg.num_steps}
            row = {"observations": obs[step], "next_observations": obs[step + 1]}
            row |= {"actions": agent.act(obs[step], None, **clock)[0], "rewards": 1.0 + never}
            row |= {"terminated": never, "truncated": never, "states": None, "next_states": None}
            agent.record_transition(**row, infos={"amp_obs": features[step]}, **clock)
    return agent


def agreement(rows=512):
    """One step on all of a rollout, a replay and a set of clips, so that no draw matters."""
    sizes = {"num_envs": rows // 2, "num_steps": 2, "buffer_size": rows}
    sizes |= {"num_epochs": 1, "num_minibatches": 1, "discriminator_batch_size": rows}
    cfg = REFERENCE.replace(**sizes, normalize_features=False)
    features, past, clips = (noise(rows, FEATURES, seed=seed) for seed in range(3))
    agent = skrl_agent(cfg, noise(3, rows // 2, OBS), features.reshape(2, -1, FEATURES), clips)
    agent.reply_buffer.add_samples(observations=torch.from_numpy(past))

    def as_ours(part):
        layers = enumerate(agent.discriminator.layers[::2])
        tree = {f"Dense_{i}": {"kernel": part(x.weight).T, "bias": part(x.bias)} for i, x in layers}
        return {ROLE: jax.tree.map(lambda x: x.detach().numpy().copy(), tree)}

    params, ours = as_ours(lambda x: x), [(features, np.ones(rows)), (past, np.ones(rows))]
    of_ours = jax.value_and_grad(cfg._discriminator(our_spec(clips)).loss, has_aux=True)
    (loss, _), gradient = jax.jit(of_ours)(params, ours, clips)
    agent.update(timestep=0, timesteps=1)
    # skrl scales its loss by 5, which means nothing to Adam.
    their_loss = agent.tracking_data["Loss / Discriminator loss"][-1] / 5
    pairs = zip(*map(jax.tree.leaves, (gradient, as_ours(lambda x: x.grad / 5))), strict=True)
    worst = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)
    assert worst < 1e-4, worst
    assert abs(loss - their_loss) < 1e-5, (loss, their_loss)
    yield {"measure": "discriminator's loss", "purerl / skrl": f"{loss:.6f} / {their_loss:.6f}"}
    yield {
        "measure": "largest relative error of a layer's gradient",
        "purerl / skrl": f"{worst:.0e}",
    }


def race(rounds):
    cfg = REFERENCE
    shape = cfg.num_steps, cfg.num_envs
    data = noise(shape[0] + 1, shape[1], OBS), noise(*shape, FEATURES), noise(512, FEATURES)
    ours, theirs = our_update(cfg, *data), skrl_agent(cfg, *data)

    runs = ours, lambda: theirs.update(timestep=0, timesteps=1)
    times = alternate(rounds, *runs)
    shown = " / ".join(f"{np.median(x):.1f}" for x in times)
    yield {"measure": "seconds an update", "purerl / skrl": shown}
    yield {"measure": "times as fast", "purerl / skrl": with_quartiles(times[1] / times[0])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="0 only compares the losses")
    rounds = parser.parse_args().rounds
    if importlib.util.find_spec("skrl") is None:
        sys.exit(subprocess.call([peer_python("skrl"), "-m", __spec__.name, *sys.argv[1:]]))
    print_table([*agreement(), *(race(rounds) if rounds else ())])


if __name__ == "__main__":
    main()
