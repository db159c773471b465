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
from purerl.core.config import ACTIVATIONS
from purerl.experiment import export
from purerl.parts import Moments
from purerl.training.scheduled_agent import fresh_state
from tests.modules import KINDS, Linen
from tests.probes import Aim, Rivals, Sacrifice, tiny
from tests.random_spaces import random_env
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
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(image)), (3, 2), (2, 2), "SAME")
        x = jnp.pad(x, ((1, 0), (0, 2), (0, 0)), constant_values=0.5).reshape(-1, 4)
        return (x + nn.MultiHeadAttention(2)(x)).ravel()


def every_activation(x):
    return sum(getattr(nn, name)(x) for name in ACTIVATIONS) / len(ACTIVATIONS)


def policy_of(algorithm, observation_space, action_space, **fields):
    """A config whose environment cannot be built, and a state with random values throughout."""
    cfg = algorithm(env="gymnax/Absent-v0", **{"hidden_sizes": (16,)} | fields)
    shapes = fresh_state.eval_shape(purerl.EnvSpec(observation_space, action_space), cfg)
    random = np.random.default_rng(0)

    def fill(path, x):
        if getattr(path[-1], "key", None) in ("var", "variance"):
            return random.uniform(0.5, 2, x.shape).astype(x.dtype)
        if isinstance(x, Moments):
            mean, variance = random.uniform(0.1, 1, (2, *x.mean.shape)).astype(np.float32)
            if x.mean.shape == IMAGE.shape:
                mean, variance = 255 * mean, 255**2 * variance
            return Moments(mean, variance, np.float32(9))
        scale = np.prod(x.shape[:-1]) ** -0.5 if x.ndim > 1 else 0.2
        return random.normal(0, scale, x.shape).astype(x.dtype)

    learned = shapes.params, shapes.normalizers
    params, normalizers = jax.tree.map_with_path(
        fill, learned, is_leaf=lambda x: isinstance(x, Moments)
    )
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
    "crossq": (purerl.CrossQConfig, VECTOR, BOUNDED, {}, OBS),
    "flashsac": (purerl.FlashSACConfig, VECTOR, BOUNDED, {}, OBS),
    "fasttd3-simba": (purerl.FastTD3Config, VECTOR, BOUNDED, {"architecture": "simba"}, OBS),
    "tqc": (purerl.TQCConfig, VECTOR, BOUNDED, {}, OBS),
    "sac-groups": (
        purerl.SACConfig,
        GROUPED,
        BOUNDED,
        {"obs_groups": {"actor": ["action", "arm"]}},
        ["obs.action", "obs.arm.angle", "obs.arm.tool"],
    ),
    "ppo-batch-norm": (PPO, VECTOR, TORQUES, {"networks": {"actor": Linen(3, 0.1)}}, OBS),
    "sac-nnx": (
        purerl.SACConfig,
        VECTOR,
        BOUNDED,
        {"networks": {"actor": KINDS["nnx"](5, 4, 0.1)}},
        OBS,
    ),
    "dqn-quantile-ensemble": (
        purerl.DQNConfig,
        VECTOR,
        CHOICE,
        {"critic_head": "quantile", "num_critics": 3},
        OBS,
    ),
    "td3-gru": (
        purerl.TD3Config,
        VECTOR,
        BOUNDED,
        {"recurrent": "gru"},
        ["obs", "memory.0", "first"],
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


def test_the_shipped_amp_policy_exports_from_the_command_line(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    main(["export", "pretrained/amp-humanoid-walk-small"])
    assert capfd.readouterr() == ("Saved policy.onnx\n", "")
    cfg, state = purerl.load("pretrained/amp-humanoid-walk-small")
    assert_reproduces(cfg, state, "policy.onnx")

    facts = session_of("policy.onnx").get_modelmeta().custom_metadata_map
    assert (facts["format"], facts["algorithm"], facts["env"]) == ("2", "amp", "purerl/Humanoid")
    for name in ("observation_space", "action_space"):
        assert json.loads(facts[name])["shape"] == list(getattr(state.spec, name).shape)


def test_the_command_takes_a_seed_and_a_file(tmp_path):
    run, path = ROOT / "tests/experiment/format_1", tmp_path / "second.onnx"
    main(["export", str(run), "--seed", "1", "--out", str(path)])
    assert_reproduces(*purerl.load(run, 1), path)


def return_without_jax(code):
    barred = "import sys; sys.modules.update(dict.fromkeys(['jax', 'jaxlib', 'flax', 'purerl']))\n"
    return float(subprocess.check_output([sys.executable, "-c", barred + code], text=True))


def return_of(policy, env_id):
    env, memory, total, done = gymnasium.make(env_id), policy.init_memory(), 0.0, False
    obs, _ = env.reset(seed=0)
    while not done:
        memory, action = policy.step(memory, obs)
        obs, reward, terminated, truncated, _ = env.step(np.asarray(action))
        total, done = total + reward, terminated or truncated
    return total


def test_the_manuals_loop_plays_an_episode_without_jax(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg, state = policy_of(PPO, Box(-5, 5, (4,)), Discrete(2), hidden_sizes=(), normalize_obs=False)
    towards_the_lean = np.float32([[0, 0], [0, 0], [0, 1], [0, 0]])
    state.params["actor"]["Dense_0"] = {"kernel": towards_the_lean, "bias": np.zeros(2, np.float32)}
    purerl.export_onnx(cfg, state, "policy.onnx")
    expected = return_of(purerl.make_policy(cfg, state), "CartPole-v1")
    assert 30 < expected < 500  # Neither falling at once nor at the limit, where all would agree.
    assert return_without_jax(python_blocks("docs/export.md")[1]) == expected


def test_the_manuals_loop_carries_memory_without_jax(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg, state = policy_of(PPO, Box(-8, 8, (3,)), Box(-2, 2, (1,)), recurrent="lstm")
    purerl.export_onnx(cfg, state, "recurrent.onnx")
    expected = return_of(purerl.make_policy(cfg, state), "Pendulum-v1")
    found = return_without_jax(python_blocks("docs/export.md")[2])
    assert found == pytest.approx(expected, rel=1e-5)


def train_around_an_export():
    cfg = tiny(Aim(), total_timesteps=64)

    def train():
        jax.clear_caches()
        result = jax.jit(purerl.make_train(cfg))(jax.random.key(0))
        return result, purerl.make_policy(cfg, result.state)(np.ones((3, 1)))

    def surroundings():
        modules = [x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Module)]
        functions = [getattr(x, name) for x, name in public] + [x.__call__ for x in modules]
        return functions, list(logging.root.handlers), jax.config.jax_enable_x64

    public = [(x, name) for x in (jax, jnp, jax.lax, jax.nn, jax.random, nn) for name in vars(x)]
    trained, before = train(), surroundings()
    purerl.export_onnx(cfg, trained[0].state, sys.argv[1])
    assert surroundings() == before
    chex.assert_trees_all_equal(train(), trained)


def test_a_first_export_is_silent_and_changes_nothing_in_its_process(tmp_path):
    code = f"import tests.conftest, {__name__} as x; x.train_around_an_export()"
    command = [sys.executable, "-c", code, tmp_path / "policy.onnx"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_model_is_float32_whatever_the_settings(tmp_path):
    cfg, state = policy_of(PPO, VECTOR, TORQUES)
    jax.config.update("jax_enable_x64", True)
    try:
        path = purerl.export_onnx(cfg.replace(compute_dtype="bfloat16"), state, tmp_path / "a.onnx")
        assert jax.config.jax_enable_x64
    finally:
        jax.config.update("jax_enable_x64", False)
    assert_reproduces(cfg, state, path)


def test_a_model_that_differs_is_refused_and_the_old_file_stays(tmp_path, monkeypatch):
    cfg, state = policy_of(PPO, VECTOR, TORQUES)
    other = state.replace(params=jax.tree.map(lambda x: 1.01 * x, state.params))
    model = export.convert(export.NamedPolicy(cfg, other))
    monkeypatch.setattr(export, "convert", lambda named: model)
    (path := tmp_path / "policy.onnx").write_text("old")
    with pytest.raises(ValueError, match="its action differs from make_policy's by up to"):
        purerl.export_onnx(cfg, state, path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_an_operation_that_onnx_lacks_is_named(tmp_path):
    def on_the_host(x):
        return jax.pure_callback(np.sin, x, x, vmap_method="expand_dims")

    cfg, state = policy_of(PPO, VECTOR, TORQUES, activation=on_the_host)
    with pytest.raises(ValueError, match=r"could not be made into an ONNX model.*pure_callback"):
        purerl.export_onnx(cfg, state, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_mistakes_are_named_before_anything_is_compiled(tmp_path, monkeypatch, compilations):
    monkeypatch.chdir(tmp_path)
    Path("folder.onnx").mkdir()
    Path("file").touch()
    cfg, state = policy_of(PPO, VECTOR, TORQUES)
    diverged = state.replace(params=jax.tree.map(lambda x: x * np.nan, state.params))
    compilations.clear()
    for arguments, message in [
        ((state, cfg, "a.onnx"), "pass a config"),
        ((cfg, state.params, "a.onnx"), "state is a dict; pass a TrainState"),
        ((cfg, jax.tree.map(lambda x: np.stack([x, x]), state), "a.onnx"), "runs of shape (2,)"),
        ((cfg.replace(hidden_sizes=(4,)), state, "a.onnx"), "for this config it must be"),
        ((cfg, diverged, "a.onnx"), "state.params['actor']['Dense_0']['bias'] is not finite"),
        ((cfg, state, None), "path is None"),
        ((cfg, state, "folder.onnx"), "path is the folder folder.onnx"),
        ((cfg, state, "run.json"), "end it in .onnx"),
        ((cfg, state, "file/new/a.onnx"), "file is no folder that can be written"),
    ]:
        with pytest.raises((ValueError, TypeError, OSError), match=re.escape(message)):
            purerl.export_onnx(*arguments)
    with pytest.raises(TypeError, match="state is traced"):
        jax.jit(lambda state: purerl.export_onnx(cfg, state, "a.onnx"))(state)
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(ValueError, match=re.escape('pip install "purerl[onnx]"')):
        purerl.export_onnx(cfg, state, "a.onnx")
    assert not compilations
    assert sorted(os.listdir()) == ["file", "folder.onnx"]


@pytest.mark.parametrize("seed", range(4))
def test_a_model_takes_and_gives_the_values_of_nested_spaces(seed, tmp_path):
    env = random_env(seed)
    cfg = PPO(env=env, num_envs=1, hidden_sizes=(8,))
    state = jax.jit(purerl.make_agent(cfg).init)(jax.random.key(0))
    # Large weights, so that actions reach their bounds.
    state = state.replace(params=jax.tree.map(lambda x: 300 * x, state.params))
    session = session_of(purerl.export_onnx(cfg, state, tmp_path / "policy.onnx"))

    def named(name, tree):
        paths = jax.tree.leaves_with_path(tree)
        return {
            f"{name}.{jax.tree_util.keystr(k, simple=True, separator='.')}": x for k, x in paths
        }

    obs = env.reset()[0]
    expected = purerl.make_policy(cfg, state)(obs)
    feed = {name: np.asarray(x)[None] for name, x in named("obs", obs).items()}
    found = [x[0, ...] for x in session.run(list(named("action", expected)), feed)]
    env.step(jax.tree.unflatten(jax.tree.structure(expected), found))
    for ours, theirs in zip(found, jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("env", "fields"),
    [
        (Sacrifice(), {"recurrent": "gru", "obs_groups": {"actor": "obs"}}),
        (Sacrifice(), {"algorithm": purerl.PQNConfig, "share_parameters": False}),
        (Rivals(), {"share_parameters": False, "recurrent": "lstm"}),
    ],
)
def test_a_teams_model_plays_as_its_policy_does(env, fields, tmp_path):
    cfg = tiny(env, **fields)
    state = purerl.make_train(cfg)(key := jax.random.key(0)).state
    file = purerl.export_onnx(cfg, state, tmp_path / "team.onnx")
    ours, theirs = (
        purerl.evaluate(*x, key, 8) for x in ((cfg, state), purerl.load_onnx(file, env))
    )
    chex.assert_trees_all_close(ours, theirs, rtol=1e-4)
    assert json.dumps(env.team.names).encode() in file.read_bytes()
