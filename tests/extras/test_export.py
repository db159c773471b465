import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import chex
import distrax
import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import Box, Discrete, MultiDiscrete
from purerl.cli.main import main
from purerl.core import spaces
from purerl.core.config import ACTIVATIONS
from purerl.experiment import export
from purerl.ops.moments import Moments
from purerl.training.agents import fresh_state
from tests.probes import Aim, tiny
from tests.test_package import ROOT, python_blocks

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read as onnxruntime starts.

VECTOR = Box(-np.inf, np.inf, (5,))
IMAGE = Box(0, 255, (9, 8, 3), np.uint8)
TORQUES = Box([0.0, -3.0, -np.inf], [4.0, -1.0, np.inf])
BOUNDED = Box([0.0, -3.0], [4.0, -1.0])
CHOICE = Discrete(5)
MASKED = {"state": VECTOR, "action_mask": Box(0, 1, (5,), bool)}
GROUPED = {"action": VECTOR, "arm": {"angle": VECTOR, "tool": CHOICE}, "secret": VECTOR}


class Remembering(nn.Module):
    """Its first memory is not zero, and `older` reaches the action only a step later."""

    size: int

    @nn.compact
    def __call__(self, memory, x):
        after = {"newer": memory["older"], "older": nn.tanh(nn.Dense(4)(x))}
        output = nn.Dense(self.size)(jnp.concatenate([memory["newer"], x]))
        return after | {"steps": memory["steps"] + 1}, output / memory["steps"]

    @nn.nowrap
    def initialize_carry(self, key, input_shape):
        return {"newer": jnp.ones(4), "older": jax.random.normal(key, (4,)), "steps": jnp.int32(1)}


class Squashing(nn.Module):
    @nn.compact
    def __call__(self, x):
        mean, scale = jnp.split(nn.Dense(4)(nn.LayerNorm()(x)), 2)
        normal = distrax.MultivariateNormalDiag(mean, nn.softplus(scale))
        return distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1))


class Choosing(nn.Module):
    @nn.compact
    def __call__(self, x):
        return distrax.Categorical(nn.Dense(5)(x["state"]))


class Seeing(nn.Module):
    @nn.compact
    def __call__(self, image):
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(image)), (2, 2), (2, 2)).reshape(-1, 4)
        return nn.MultiHeadAttention(2)(x).mean(0)


class Through(nn.Module):
    function: object

    @nn.compact
    def __call__(self, x):
        return self.function(nn.Dense(3)(x))


def every_activation(x):
    return sum(getattr(nn, name)(x) for name in ACTIVATIONS) / len(ACTIVATIONS)


def policy_of(algorithm, observation_space, action_space, **fields):
    """A config whose environment cannot be built, and a state with random values throughout."""
    cfg = algorithm(env="gymnax/Absent-v0", **{"hidden_sizes": (16,)} | fields)
    shapes = fresh_state.eval_shape(purerl.EnvSpec(observation_space, action_space), cfg)
    random = np.random.default_rng(0)

    def fill(x):
        if isinstance(x, Moments):
            mean, variance = random.uniform(0.1, 1, (2, *x.mean.shape)).astype(np.float32)
            if x.mean.shape == IMAGE.shape:
                mean, variance = 255 * mean, 255**2 * variance
            return Moments(mean, variance, np.float32(9))
        scale = np.prod(x.shape[:-1]) ** -0.5 if x.ndim > 1 else 0.2
        return random.normal(0, scale, x.shape).astype(x.dtype)

    learned = shapes.params, shapes.normalizers
    params, normalizers = jax.tree.map(fill, learned, is_leaf=lambda x: isinstance(x, Moments))
    return cfg, purerl.TrainState(shapes.spec, params, normalizers=normalizers)


def draw(space, rows, random):
    if not isinstance(space, Box):
        sizes = space.n if isinstance(space, Discrete) else space.nvec
        return random.integers(0, sizes, (rows, *space.shape), np.int32)
    if space.dtype.kind != "f":
        return random.integers(space.low, space.high + 1, (rows, *space.shape)).astype(space.dtype)
    values = random.normal(0, 1, (rows, *space.shape))
    values[::8] *= 30  # Beyond the normaliser's clip.
    return values.astype(np.float32)


def session_of(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path)


def assert_reproduces(cfg, state, path, rows=33):
    """Each side carries its own memory, through episodes that begin at random."""
    session, policy = session_of(path), purerl.make_policy(cfg, state)
    inputs, random = {x.name: x for x in session.get_inputs()}, np.random.default_rng(1)
    carried = {
        name: np.zeros((rows, *x.shape[1:]), np.int32 if "int" in x.type else np.float32)
        for name, x in inputs.items()
        if name.startswith("memory")
    }
    memory, first = policy.init_memory(rows), np.ones(rows, bool)
    for _ in range(6):
        obs = jax.tree.map(lambda x: draw(x, rows, random), state.spec.observation_space)
        feed = carried | {"first": first}
        for keys, x in jax.tree.leaves_with_path(obs):
            feed[".".join(["obs", *(entry.key for entry in keys)])] = x
        action, *after = session.run(None, {name: feed[name] for name in inputs})
        alone = session.run(None, {name: feed[name][1:2] for name in inputs})[0]
        memory, expected = policy.step(memory, obs, first=first)

        assert action.dtype == expected.dtype
        print("GAP", np.abs(action - expected).max())
        np.testing.assert_allclose(action, expected, rtol=0, atol=1e-5)
        np.testing.assert_allclose(alone, expected[1:2], rtol=0, atol=1e-5)
        assert (action.std(0) > 0.01).all()
        carried, first = dict(zip(carried, after, strict=True)), random.random(rows) < 0.2
    return list(inputs)


PPO, OBS, MASKED_OBS = purerl.PPOConfig, ["obs"], ["obs.action_mask", "obs.state"]
CASES = {
    "ppo-activations": (PPO, VECTOR, TORQUES, {"activation": every_activation}, OBS),
    "ppo-multi-discrete": (PPO, MASKED, MultiDiscrete((3, 2)), {}, MASKED_OBS),
    "ppo-gru": (PPO, VECTOR, TORQUES, {"recurrent": "gru"}, ["obs", "memory.0", "first"]),
    "a2c-cnn-lstm": (
        purerl.A2CConfig,
        {"camera": IMAGE, "speed": VECTOR},
        TORQUES,
        {"recurrent": "lstm", "conv_layers": [[4, 3, 2], [4, 2, 1]]},
        ["obs.camera", "obs.speed", "memory.0", "memory.1", "first"],
    ),
    "pqn-mask": (purerl.PQNConfig, MASKED, CHOICE, {}, MASKED_OBS),
    "dqn-discrete": (purerl.DQNConfig, Discrete(12), CHOICE, {}, OBS),
    "dqn-dueling": (purerl.DQNConfig, MASKED, CHOICE, {"dueling": True}, MASKED_OBS),
    "ddpg": (purerl.DDPGConfig, MultiDiscrete((4, 3)), BOUNDED, {}, OBS),
    "td3": (purerl.TD3Config, VECTOR, BOUNDED, {"normalize_obs": True}, OBS),
    "sac-groups": (
        purerl.SACConfig,
        GROUPED,
        BOUNDED,
        {"obs_groups": {"actor": ["action", "arm"]}},
        ["obs.action", "obs.arm.angle", "obs.arm.tool"],
    ),
    "gail": (purerl.GAILConfig, VECTOR, BOUNDED, {}, OBS),
    "bc-deep-sets": (
        purerl.BCConfig,
        Box(-1, 1, (6, 3)),
        TORQUES,
        {"networks": {"actor": purerl.DeepSets((8, 8), (8,), 3)}},
        OBS,
    ),
    "own-squashed": (purerl.SACConfig, VECTOR, BOUNDED, {"networks": {"actor": Squashing()}}, OBS),
    "own-categorical": (PPO, MASKED, CHOICE, {"networks": {"actor": Choosing()}}, MASKED_OBS),
    "own-encoder": (PPO, IMAGE, TORQUES, {"networks": {"encoder": Seeing()}}, OBS),
    "own-memory": (
        PPO,
        VECTOR,
        TORQUES,
        {"networks": {"actor": Remembering(3), "critic": Remembering(1)}},
        ["obs", "memory.0", "memory.1", "memory.2", "first"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_reproduces_make_policy(case, tmp_path):
    *kinds, fields, inputs = CASES[case]
    cfg, state = policy_of(*kinds, **fields)
    path = purerl.export_onnx(cfg, state, tmp_path / "new" / "policy.onnx")
    assert assert_reproduces(cfg, state, path) == inputs
    assert list(path.parent.iterdir()) == [path]
    assert not any(folder.encode() in path.read_bytes() for folder in (str(ROOT), sys.prefix))
