"""Users' linen and nnx modules: dropout, batch statistics and ensembles, in each agent."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import purerl
from purerl import parts
from purerl.core.fingerprint import fingerprint
from tests.modules import KINDS, Linen, Nnx, running_mean
from tests.probes import Aim, Constant, Counter, Matching, lane, slow, start, tiny

KEY = jax.random.key(0)
SHOWN = {"demonstrations": {"obs": np.full((4, 1), 3.0), "action": np.zeros(4, int)}}
WHOLE = {"num_epochs": 1, "num_minibatches": 1}


class Three(Counter):
    def observe(self, time):
        return jnp.full(1, 3.0)


class ContinuousThree(Three):
    action_space = purerl.Box(-1, 1, (1,))


@pytest.mark.parametrize(
    ("kind", "algorithm", "role", "sizes", "fields"),
    [
        ("linen", purerl.PPOConfig, "actor", (1, 2), WHOLE),
        ("nnx", purerl.SACConfig, "critic", (2, 1), {"learning_starts": 0, "num_critics": 3}),
        ("linen", purerl.PPOConfig, "encoder", (1, 2), WHOLE | {"recurrent": "gru"}),
        slow("made", purerl.A2CConfig, "critic", (1, 1), WHOLE | {"num_critics": 2}),
        slow("nnx", purerl.PQNConfig, "critic", (1, 2), WHOLE),
        slow("linen", purerl.DQNConfig, "encoder", (1, 2), {"learning_starts": 0}),
        slow(
            "linen", purerl.DQNConfig, "encoder", (1, 2), {"learning_starts": 0, "recurrent": "gru"}
        ),
        slow("linen", purerl.DDPGConfig, "actor", (1, 1), {"learning_starts": 0}),
        slow("made", purerl.TD3Config, "critic", (2, 1), {"learning_starts": 0, "policy_delay": 1}),
        slow(
            "linen",
            purerl.GAILConfig,
            "discriminator",
            (3, 1),
            SHOWN | {"discriminator_steps": 1, "normalize_features": False},
        ),
        slow("nnx", purerl.BCConfig, "actor", (1, 2), SHOWN | {"gradient_steps": 1}),
    ],
)
def test_one_step_moves_the_running_mean_and_weight_decay_does_not(
    kind, algorithm, role, sizes, fields
):
    env = ContinuousThree() if hasattr(algorithm, "tau") and "actor" in algorithm.roles else Three()
    small = {"num_envs": 4, "num_steps": 4, "hidden_sizes": (), "normalize_obs": False}
    decay = lambda rate: optax.adamw(rate, weight_decay=100.0)  # noqa: E731
    networks = {role: KINDS[kind](*sizes, 0.1)}
    cfg = algorithm(env=env, networks=networks, optimizer=decay, **small | fields)
    agent, state, rollout = start(cfg)
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)
    assert not any(x for name, x in metrics.items() if "skipped" in name)
    statistics = updated.params[role]["statistics_"]
    [mean] = [x for path, x in jax.tree.leaves_with_path(statistics) if path[-1].key == "mean"]
    np.testing.assert_allclose(mean[..., 0], 1.5, rtol=1e-5)
    if role in updated.params.get("target", ()) and not cfg.recurrent:
        target = running_mean(updated.params["target"][role])
        np.testing.assert_allclose(target[..., 0], 1.5 * cfg.tau, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_training_mode_is_that_of_flax_on_the_whole_batch(kind):
    network, x = parts.Network("actor", KINDS[kind](3, 2)), jax.random.normal(KEY, (5, 3))
    params = jax.jit(network.init)(KEY, x[0])[1]

    def train(row):
        return network.train(params, KEY, ("batch",), row)

    output, updated = jax.jit(jax.vmap(train, out_axes=(0, None), axis_name="batch"))(x)
    np.testing.assert_allclose(running_mean(updated), x.mean(0) / 2, atol=1e-6)
    standard = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * np.sqrt(1 + 1e-5)
    fresh = jax.jit(jax.vmap(lambda row: network(params, row)))(standard)
    np.testing.assert_allclose(output, fresh, atol=1e-5)


@pytest.mark.parametrize("kind", ["linen", "nnx"])
def test_each_sample_step_and_critic_has_its_own_dropout_and_acting_has_none(kind):
    cfg = tiny(Aim(), purerl.SACConfig, networks={"critic": KINDS[kind](3, 1, 0.5)})
    networks = parts.ContinuousQ(cfg, purerl.EnvSpec(Aim.observation_space, Aim.action_space))
    learner = parts.Learner(networks)

    def loss(new, action):
        q = new.q(new.features(jnp.ones(1)), action)
        return q.sum(), {"priority": q[0], "gap": jnp.abs(q[0] - q[1])}

    @jax.jit
    def values(key):
        state = learner.init(KEY)
        twins = jax.tree.map(lambda x: x[:1].repeat(2, 0), state.params["critic"])
        state = state.replace(params=state.params | {"critic": twins})
        actions = jnp.tile(jnp.array([[1.0, 0.0], [0.0, 1.0]]), (4, 1))
        return [learner.descend(state, x, loss, actions, key=key)[1] for x in ("critic", "actor")]

    (first, still), (second, _) = values(KEY), values(jax.random.key(1))
    assert len({*first["priority"].tolist(), *second["priority"].tolist()}) > 12
    assert first["gap"] > 0
    assert (len(set(still["priority"].tolist())), still["gap"]) == (2, 0)


@pytest.mark.parametrize("fields", [{}, slow({"recurrent": "gru", "memory_size": 4})])
def test_dropout_alone_does_not_move_ppos_ratio(fields):
    networks = {"actor": Linen(2, 0.5), "encoder": Linen(4, 0.5)}
    cfg = tiny(Counter(), networks=networks, learning_rate=0.0, num_minibatches=1, **fields)
    agent, state, rollout = start(cfg)
    assert jax.jit(agent.update)(state, rollout, KEY)[1]["approx_kl"] < 1e-7


def test_a_skipped_step_keeps_the_statistics():
    cfg = tiny(Three(), purerl.DQNConfig, networks={"critic": Linen(2)}, learning_starts=0)
    agent, state, rollout = start(cfg.replace(normalize_obs=False))
    updated, metrics = jax.jit(agent.update)(
        state, rollout.replace(reward=rollout.reward * 1e30), KEY
    )
    assert metrics["skipped_update_count"] == 1
    chex.assert_trees_all_equal(updated.params, state.params)


@pytest.mark.parametrize("kind", ["nnx", slow("made"), slow("linen")])
def test_they_learn_resume_exactly_and_load(kind, tmp_path):
    def config():
        networks = {"actor": KINDS[kind](3, 3, 0.1), "critic": KINDS[kind](3, 1, 0.1)}
        return tiny(
            Matching(), networks=networks, total_timesteps=64 * 30, learning_rate=0.03, num_logs=2
        )

    options = {"progress": False, "checkpoint_every": 10**6}
    whole = purerl.train_seeds(config(), 1).state
    purerl.run(config(), tmp_path, callback=lambda *_: True, **options)
    purerl.run(config(), tmp_path, resume=True, **options)
    cfg, state = purerl.load(tmp_path, cfg=config())
    chex.assert_trees_all_equal(state.params, lane(whole.params, 0))
    assert purerl.make_policy(cfg, state)(np.arange(3)).tolist() == [0, 1, 2]


def test_a_function_draws_for_each_seed_and_a_made_module_starts_from_its_weights():
    def kernels(critic):
        agent = purerl.make_agent(tiny(Aim(), purerl.TD3Config, networks={"critic": critic}))
        params = jax.jit(jax.vmap(agent.init))(jax.random.split(KEY)).params
        return params["critic"]["layers"]["0"]["kernel"].reshape(4, -1)

    assert len(np.unique(kernels(KINDS["nnx"](3, 1)), axis=0)) == 4
    made = KINDS["made"](3, 1)
    own, twin, other_seed, _ = kernels(made)
    np.testing.assert_array_equal([own, other_seed], [made.layers[0].kernel[...].ravel()] * 2)
    assert sorted(twin) == sorted(own)
    assert not np.array_equal(twin, own)


def test_nnx_modules_are_told_apart_by_their_weights_and_settings():
    made = [
        Nnx(3, 1, rate, rngs=nnx.Rngs(seed)) for seed, rate in [(0, 0), (0, 0), (1, 0), (0, 0.1)]
    ]
    first, *rest = map(fingerprint, made)
    assert [x == first for x in rest] == [True, False, False]


class Buffered(nnx.Module):
    def __init__(self, rngs, wrap=lambda x: x):
        self.mask = wrap(jnp.array([0.0, -jnp.inf]))
        self.layer = nnx.WeightNorm(nnx.Linear(1, 2, rngs=rngs), rngs=rngs)

    def __call__(self, x):
        return self.layer(x) + jnp.exp(self.mask)


def test_an_infinite_constant_stays_so_in_a_target_network():
    critic = lambda rngs: Buffered(rngs, nnx.data)  # noqa: E731
    cfg = tiny(Three(), purerl.DQNConfig, networks={"critic": critic}, learning_starts=0)
    state, metrics = purerl.make_train(cfg)(KEY)
    assert state.params["target"]["critic"]["statistics_"]["mask"].tolist() == [0, -np.inf]
    assert not metrics["skipped_update_count"].any()


@pytest.mark.parametrize(
    ("algorithm", "fields", "tolerance"),
    [
        (purerl.PPOConfig, {"num_epochs": 1, "num_minibatches": 4}, 1e-5),
        slow(
            purerl.DQNConfig,
            {"learning_starts": 0, "batch_size": 512, "num_steps": 64, "buffer_size": 256},
            0.15,
        ),
    ],
)
def test_statistics_before_a_memory_span_time(algorithm, fields, tolerance):
    class Counting(nn.Module):
        @nn.compact
        def __call__(self, x, deterministic=True):
            mean = self.variable("own", "mean", jnp.zeros, (1,))
            if not deterministic:
                mean.value = parts.batch_mean(x)
            return nn.BatchNorm(deterministic, momentum=0.0, name="norm")(x)

    memory = {"networks": {"encoder": Counting()}, "recurrent": "gru", "memory_size": 2}
    agent, state, rollout = start(
        tiny(Counter(limit=8), algorithm, normalize_obs=False, **memory | fields)
    )
    statistics = jax.jit(agent.update)(state, rollout, KEY)[0].params["encoder"]["statistics_"]
    np.testing.assert_allclose(jax.tree.leaves(statistics), [[3.5], [5.25], [3.5]], rtol=tolerance)


def test_inputs_that_go_together_share_their_statistics():
    cfg = tiny(Three(), purerl.DQNConfig, networks={"critic": Linen(2)})
    networks = parts.DiscreteQ(cfg, purerl.EnvSpec(Three.observation_space, Three.action_space))
    learner = parts.Learner(networks)

    def loss(new, pair):
        return new.together(lambda bound, x: bound.call("critic", x), pair).sum(), {}

    pairs = jnp.array([[[0.0], [10.0]], [[2.0], [4.0]]])
    state = jax.jit(lambda: learner.descend(learner.init(KEY), "critic", loss, pairs, key=KEY)[0])()
    assert running_mean(state.params["critic"]) == 4 / 2


def test_dropout_that_is_never_on_is_named():
    actor = nn.Sequential([nn.Dense(2), nn.Dropout(0.1, deterministic=True)])
    with pytest.warns(UserWarning, match="has dropout that is never on"):
        purerl.make_train(tiny(Constant(), networks={"actor": actor}))


class OwnMean(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        mean = self.variable("batch_stats", "mean", jnp.zeros, ())
        if train:
            mean.value = x.mean(0)
        return nn.Dense(2)(x - mean.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"networks": {"actor": OwnMean()}}, r"from a single sample.*batch_mean\(x\)"),
        ({"networks": {"actor": lambda rngs: 3}}, "makes 3; return a flax.nnx.Module"),
        ({"networks": {"actor": Buffered}}, r"bare array mask; set it as nnx.data"),
        ({"networks": {"actor": Linen(2), "critic": nn.GRUCell(1)}}, "one time step after another"),
        ({"networks": {"actor": lambda x: x}}, "or a function of rngs"),
        ({"networks": {"encoder": KINDS["nnx"](1, 1)}, "recurrent": "gru"}, "nnx.GRUCell"),
    ],
)
def test_a_misfit_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(Constant(), **fields))
