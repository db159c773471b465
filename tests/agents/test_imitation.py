import zipfile

import chex
import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.agents.imitation import demonstrations
from purerl.agents.imitation.discriminator import Discriminator
from purerl.agents.imitation.features import FeatureSource
from purerl.agents.imitation.learned_reward import _unsafe_probability
from purerl.ops.actions import forbid
from purerl.parts import Categorical
from tests.probes import Constant, always, slow, start, tiny

KEY = jax.random.key(0)


class Corridor(purerl.Env):
    """Action 1 moves on, and five of those arrive. Its own reward would teach standing still."""

    observation_space, action_space = purerl.Discrete(6), purerl.Discrete(2)
    max_episode_steps = 40

    def __init__(self, arrival_is_terminal=False):
        self.arrival_is_terminal = arrival_is_terminal

    def reset(self, key):
        return 0, 0

    def step(self, key, place, action):
        place, is_terminal = place + action, self.arrival_is_terminal
        return place, purerl.TimeStep(place, -10.0 * action, (place == 5) & is_terminal, place == 5)


class Drift(purerl.Env):
    """Its features are noise and the action, in units of its choosing."""

    observation_space, action_space = purerl.Box(-1, 1, (1,)), purerl.Box(-1, 1, (1,))

    def __init__(self, scale=1.0):
        self.scale = jnp.float32([scale, 1])

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, key, state, action):
        features = jnp.append(jax.random.normal(key), action)[None] * self.scale
        extras = {"features": features, "features_valid": jnp.ones(1, bool)}
        return state, purerl.TimeStep(jnp.zeros(1), 0.0, False, extras=extras)

    def demonstrations(self, key, n):
        return (0.5 + 0.1 * jax.random.normal(key, (n, 2))) * self.scale


class Fixed(Drift):
    """It has no features, and one action."""

    action_space = purerl.Box(0.5, 0.5, (1,))

    def step(self, key, state, action):
        return state, purerl.TimeStep(jnp.zeros(1), 0.0, False)


WALK = {"obs": np.arange(5), "action": np.ones(5, int)}


def gail(env, **fields):
    small = {"discriminator_hidden_sizes": (8,), "discriminator_batch_size": 32}
    return tiny(env, purerl.GAILConfig, **small | fields)


def test_rewards_and_loss():
    positive, logit = (gail("", imitation_reward=form) for form in ("positive", "logit"))
    logits = np.float32([0, 2, -2])
    np.testing.assert_allclose(positive.reward(logits), (0.6931, 0.1269, 2.1269), atol=1e-4)
    np.testing.assert_array_equal(logit.reward(logits), -logits)
    assert positive.judge(policy_logit=2.0, expert_logit=-1.0) == pytest.approx(0.2201, abs=1e-4)


def test_the_masked_policy():
    logits, mask = np.float32([1, 0, 2, 0, 0, 3, 0]), np.arange(7) < 3
    policy = Categorical(forbid(logits, mask))
    probabilities = np.exp(jax.vmap(policy.log_prob)(np.arange(7)))
    np.testing.assert_allclose(probabilities, (0.2447, 0.09, 0.6652, 0, 0, 0, 0), atol=1e-4)
    assert policy.entropy(0) == pytest.approx(0.8324, abs=1e-4)
    rollout = purerl.Rollout({"action_mask": mask}, np.int32(0), extras={"actor_output": logits})
    assert _unsafe_probability(rollout)["unsafe_probability"] == pytest.approx(0.6752, abs=1e-4)


def test_an_expert_that_arrives_is_matched_and_not_outlived():
    def length(arrival_is_terminal, **fields):
        env = Corridor(arrival_is_terminal)
        fields |= {"total_timesteps": 64 * 250, "learning_rate": 1e-2, "gamma": 0.95}
        result = jax.jit(purerl.make_train(gail(env, demonstrations=WALK, **fields)))(KEY)
        return result.metrics["episode_length"][-10:].mean()

    assert length(arrival_is_terminal=False) < 5.3
    assert length(arrival_is_terminal=True) < 5.3
    assert length(arrival_is_terminal=True, imitation_reward="positive") > 6


def test_episodes_after_a_reset_teach_the_policy_and_are_measured_apart():
    # With no weight on the learned reward, the discriminator cannot pass the change on.
    weights = {"imitation_reward_coef": 0.0, "task_reward_coef": 1.0}
    cfg = gail(Constant(limit=5), demonstrations=([[0.0]], [1]), **weights)
    agent, state, rollout = start(cfg)
    update = jax.jit(lambda rollout: agent.update(state, rollout, KEY)[0].params["actor"])
    last_changed = rollout.replace(action=rollout.action.at[-1].set(1 - rollout.action[-1]))
    biases = [update(x)["Dense_1"]["bias"] for x in (rollout, last_changed)]
    assert not np.allclose(*biases)
    assert set(jax.jit(purerl.make_train(cfg))(KEY).metrics["episode_length"].tolist()) == {5}


@pytest.mark.parametrize("algorithm", [slow(purerl.GAILConfig), purerl.AMPConfig])
def test_a_features_units_change_neither_reward_nor_penalty(algorithm):
    @jax.jit
    def train(scale):
        cfg = tiny(Drift(scale), algorithm, gradient_penalty_coef=1.0, discriminator_batch_size=32)
        return purerl.make_train(cfg)(KEY).metrics

    small, large = train(1.0), train(1000.0)
    assert small["discriminator_gradient_penalty"].min() > 0
    for name in ("imitation_reward", "discriminator_gradient_penalty"):
        np.testing.assert_allclose(small[name], large[name], rtol=1e-3)


def test_noise_on_actions_does_not_give_the_policy_away():
    class Stuck(Fixed):
        """Its features have an action, which is always the same."""

        def step(self, key, state, action):
            features = {"obs": jnp.zeros((1, 1)), "action": action[None]}
            extras = {"features": features, "features_valid": jnp.ones(1, bool)}
            return state, purerl.TimeStep(jnp.zeros(1), 0.0, False, extras=extras)

    def expert(key, n):
        return np.zeros((n, 1)), np.full((n, 1), 0.501)

    fields = {"learning_rate": 1e-2, "discriminator_steps": 50, "discriminator_batch_size": 64}
    cfg = gail(Stuck(), demonstrations=expert, **fields)
    train = jax.jit(lambda noise: purerl.make_train(cfg.replace(action_noise=noise))(KEY))
    assert train(0.1).metrics["discriminator_loss"].min() > 0.65
    assert train(0.0).metrics["discriminator_loss"].min() < 0.1


def test_the_default_noise_is_a_quarter_of_each_range():
    box = purerl.Box([-2, 0, 3, -np.inf], [2, 100, 3, np.inf])
    spec = purerl.EnvSpec(purerl.Box(0, 1, (1,)), box)
    rollout = purerl.Rollout(np.zeros((2000, 1, 1)), np.zeros((2000, 1, 4)))

    def deviations(cfg):
        discriminator = Discriminator(cfg, spec, cfg.judge, expert_side=-1)
        return jax.jit(discriminator.inputs_from)(rollout, KEY)[0][:, 1:].std(0)

    np.testing.assert_allclose(deviations(gail("")), [1, 25, 0, 0.5], rtol=0.06)
    np.testing.assert_allclose(deviations(gail("", action_noise=0.3)), 0.3, rtol=0.06)
    assert purerl.AMPConfig(env="").action_noise == 0


def test_rows_that_cannot_be_judged_are_counted_and_teach_nothing():
    agent, state, rollout = start(gail(Drift()))
    update = jax.jit(
        lambda x: agent.update(state, rollout.replace(extras=rollout.extras | {"features": x}), KEY)
    )
    _, metrics = update(rollout["features"].at[3, 1].set(jnp.nan))
    assert (metrics["nonfinite_count"], metrics["discriminator_skipped_update_count"]) == (1, 0)
    after, metrics = update(rollout["features"] * jnp.nan)
    assert metrics["discriminator_skipped_update_count"] == 8
    assert np.isnan([metrics["discriminator_loss"], metrics["imitation_reward"]]).all()
    chex.assert_trees_all_equal(after.params["discriminator"], state.params["discriminator"])
    chex.assert_trees_all_equal(after.normalizers["features"], state.normalizers["features"])


@pytest.mark.parametrize("has_features", [True, False])
def test_the_learned_reward_is_discounted_within_an_option(has_features):
    class Holds(purerl.OptionsWrapper):
        def plan(self, state, option):
            return jnp.zeros((4, 1))

    class Undecided(nn.Module):
        def __call__(self, x):
            return jnp.zeros(1)

    fields = {"gamma": 0.5, "total_timesteps": 64 * 100, "learning_rate": 1e-2}
    if not has_features:
        fields["demonstrations"] = np.zeros((1, 1)), np.zeros(1)
    inner = Drift() if has_features else Fixed()
    cfg = gail(Holds(inner, [1, 4]), networks={"discriminator": Undecided()}, **fields)
    state, metrics = jax.jit(purerl.make_train(cfg))(KEY)
    np.testing.assert_allclose(metrics["imitation_reward"], np.log(2), rtol=1e-5)
    value = purerl.make_agent(cfg).value(state, jnp.zeros(1))
    assert value == pytest.approx(2 * np.log(2), abs=0.02)


def test_each_role_has_its_own_rate_and_number_of_steps():
    cfg = gail(
        Drift(),
        learning_rate={"actor": 1e-2, "critic": 0.0, "discriminator": 1e-3},
        actor_rate_decay=0.5,
        num_minibatches=1,
        critic_epochs=7,
        discriminator_steps=3,
        discriminator_batch_size=None,
    )
    agent, first, rollout = start(cfg)
    state, metrics = jax.jit(agent.update)(first.replace(iteration=2), rollout, KEY)
    counts = {role: adam[0].count for role, adam in state.opt_state.items()}
    assert counts == {"actor": 2, "critic": 7, "discriminator": 3}
    assert metrics["learning_rate"] == pytest.approx(0.0025)
    chex.assert_trees_all_equal(state.params["critic"], first.params["critic"])


def test_the_reference_has_the_published_sizes_and_a_set_discriminator():
    cfg = purerl.preset("shail-reference")
    params = jax.eval_shape(purerl.make_agent(cfg).init, KEY).params
    sizes = {role: sum(x.size for x in jax.tree.leaves(params[role])) for role in params}
    assert sizes == {"actor": 3557, "critic": 3251, "discriminator": 531}

    module, rows = purerl.DeepSets((4, 3), (5,), 2), np.random.default_rng(0).normal(size=(5, 7))
    outputs = jax.jit(jax.vmap(lambda x: module.init_with_output(KEY, x)[0]))
    same, shuffled, other = outputs(np.stack([rows, rows[::-1], rows[:, ::-1]]))
    np.testing.assert_allclose(same, shuffled, atol=1e-6)
    assert abs(same - other).max() > 1e-3


@pytest.mark.slow
def test_a_sweep_over_rates_compiles_once_and_its_runs_load(tmp_path, compilations, capsys):
    small = {"num_envs": 2, "num_steps": 4, "total_timesteps": 8, "num_epochs": 2}
    small |= {"critic_epochs": 2, "discriminator_steps": 2, "env_options.predictor": None}
    cfg = purerl.load_config({"preset": "shail-reference"} | small)
    purerl.sweep(cfg, {"learning_rate.actor": [0.1]}, progress=False)
    compilations.clear()
    grid = {"learning_rate.actor": [1e-4, 1e-3], "learning_rate.discriminator": [1e-4, 1e-3]}
    points = purerl.sweep(cfg, grid, directory=tmp_path, metric="imitation_reward", progress=False)
    assert len(compilations) <= 1  # With two lanes, a CPU keeps each to one core.
    assert "The best config" in capsys.readouterr().out
    loaded, _ = purerl.load(next(tmp_path.glob("learning*")))
    assert loaded in [cfg for cfg, _ in points]


@pytest.mark.parametrize("form", ["rollout", "pair", "table", "one-hot", "file", "function"])
def test_every_form_of_demonstrations_gives_the_same_rows(form, tmp_path):
    np.savez(tmp_path / "walk.npz", observations=WALK["obs"], Actions=WALK["action"][:, None], x=1)
    forms = {
        "rollout": lambda: purerl.rollout(Corridor(), always(1), KEY, 5),
        "pair": lambda: (list(range(5)), [1.0] * 5),
        "table": lambda: np.stack([*WALK.values()], 1),
        "one-hot": lambda: np.float32([[place, 0, 1] for place in range(5)]),
        "file": lambda: str(tmp_path / "walk.npz"),
        "function": lambda: lambda key, n: {"obs": jnp.arange(n) % 5, "action": jnp.ones(n, int)},
    }
    cfg = gail(Corridor(), demonstrations=forms[form]())
    spec = purerl.EnvSpec(Corridor.observation_space, Corridor.action_space)
    rows = FeatureSource(spec, cfg.demonstrations).of_expert(KEY, 50)
    assert {*zip(rows["obs"].tolist(), rows["action"].tolist(), strict=True)} == {
        (x, 1) for x in range(5)
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "env has none of its own"),
        ({"obs": np.arange(5)}, "give 'obs' and 'action'"),
        (WALK | {"action": np.ones(3)}, "one action for each obs"),
        (WALK | {"action": np.full(5, 2)}, r"\['action'\] has 2 in row 0"),
        (WALK | {"obs": [0, 1, np.nan, 3, 4]}, "has nan in row 2"),
        (WALK | {"obs": [0, 1, 1e300, 3, 4]}, r"has 1e\+300 in row 2"),
        (WALK | {"observations": WALK["obs"]}, "each once"),
        (WALK | {"obs": [[0, 1], [0, 1, 2]]}, "join the episodes"),
        (np.zeros((5, 7)), r"rows of shape \(7,\)"),
        ("objects.npz", "objects.npz cannot be read"),
        ("text.npz", "text.npz cannot be read"),
        ("large.npz", "cut it to at most"),
        ("object.npz", "Did you mean objects.npz"),
    ],
)
def test_wrong_demonstrations_are_named(given, message, tmp_path, monkeypatch, compilations):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demonstrations, "MAX_BYTES", 10_000)
    np.savez("objects.npz", obs=np.array([print], object), action=np.ones(1))
    (tmp_path / "text.npz").write_text("obs,action")
    with zipfile.ZipFile("large.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("obs.npy", bytes(20_000))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        purerl.make_train(gail(Corridor(), demonstrations=given))
    assert not compilations


def test_expert_actions_are_clipped_and_other_units_refused():
    def actions(value):
        shown = gail("", demonstrations=([[0.0]], [[value]])).demonstrations
        spec = purerl.EnvSpec(Drift.observation_space, Drift.action_space)
        return FeatureSource(spec, shown).of_expert(KEY, 1)["action"]

    assert actions(1.5) == 1
    with pytest.raises(ValueError, match=r"has 90 in row 0.*environment's units"):
        actions(90.0)


def test_a_run_resumes_only_on_the_same_file(tmp_path):
    np.savez(file := tmp_path / "walk.npz", **WALK)
    cfg, folder = gail(Corridor(), demonstrations=file), tmp_path / "run"
    purerl.run(cfg, folder, callback=lambda *_: True, progress=False)
    result = purerl.run(cfg, folder, resume=True, progress=False)
    assert result.state.iteration == cfg.num_iterations
    np.savez(file, **WALK | {"action": np.zeros(5)})
    with pytest.raises(ValueError, match="files that demonstrations names have changed"):
        purerl.run(cfg, folder, resume=True)


def test_a_squashed_actor_clones_actions_within_the_bounds_and_on_them():
    class Squashed(nn.Module):
        @nn.compact
        def __call__(self, obs):
            mean = self.param("mean", nn.initializers.zeros, (3,))
            normal = distrax.MultivariateNormalDiag(mean, jnp.full(3, 0.3))
            return distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1))

    class Levers(Fixed):
        action_space = purerl.Box(0, 10, (3,))

    small = {"total_timesteps": 16, "num_envs": 1, "num_steps": 1, "batch_size": 2}
    cfg = purerl.BCConfig(
        env=Levers(),
        demonstrations=([[0.0]], [[0.0, 9.0, 10.0]]),
        networks={"actor": Squashed()},
        learning_rate=0.03,
        **small,
    )
    state, metrics = purerl.make_train(cfg)(KEY)
    assert np.isfinite(metrics["policy_loss"]).all()
    np.testing.assert_allclose(purerl.make_policy(cfg, state)([0.0]), [0, 9, 10], atol=0.05)


def test_cloning_learns_a_rule_and_its_run_loads_without_the_demonstrations(tmp_path):
    obs = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    cfg = purerl.BCConfig(
        env="gymnax/Pendulum-v1",
        demonstrations={"obs": obs, "action": 1.5 * obs[:, 2:]},
        total_timesteps=64,
        num_envs=1,
        num_steps=2,
        hidden_sizes=(16,),
        learning_rate=1e-2,
        schedules={"learning_rate": purerl.LinearSchedule()},
    )
    purerl.run(cfg, tmp_path, checkpoint_every=64, progress=False)
    policy = purerl.make_policy(*purerl.load(tmp_path))
    np.testing.assert_allclose(policy(obs[:20]), 1.5 * obs[:20, 2:], atol=0.1)
    with pytest.raises(ValueError, match="give them again"):
        purerl.make_train(purerl.load(tmp_path)[0])
    with pytest.raises(ValueError, match="demonstrations was"):
        purerl.run(cfg.replace(demonstrations=(obs, obs[:, :1])), tmp_path, resume=True)
