"""TQC, CrossQ, FastTD3 and FlashSAC: one update of each against its equations, and their parts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax

import purerl
from purerl.learning.off_policy import replay_reward_scale
from purerl.learning.preprocessing import with_largest_return
from purerl.networks.architectures import BatchNorm
from purerl.networks.network import over_samples
from purerl.parts import ContinuousQ, Replay, track_rewards, with_return_normalizers
from tests.agents.test_q_updates import (
    PLAIN,
    TAU,
    WHOLE_REPLAY,
    Drifting,
    Net,
    apply,
    assert_close,
    descended,
    one_update,
)
from tests.probes import Aim, Constant, all_finite, always, lane, slow, start, tiny

KEY = jax.random.key(0)
NEW = purerl.TQCConfig, purerl.CrossQConfig, purerl.FastTD3Config, purerl.FlashSACConfig
ACTION, LOG_PROB, TEMPERATURE = np.float32([0.3, -0.6]), -0.7, 0.5
SOFT = PLAIN | WHOLE_REPLAY | {"initial_temperature": TEMPERATURE, "policy_delay": 1}


@pytest.fixture
def in_order(monkeypatch):
    monkeypatch.setattr(Replay, "draw", lambda self, key, count, iteration: jnp.arange(count))


@pytest.fixture
def fixed_draws(monkeypatch, in_order):
    monkeypatch.setattr(ContinuousQ, "draw", lambda *_: (jnp.array(ACTION), jnp.float32(LOG_PROB)))


def outputs(size, critics, obs, action):
    """As `[critic, row, output]`."""
    action = jnp.broadcast_to(action, (len(obs), 2))
    return jax.vmap(lambda own: apply(Net(size), own, obs, action))(critics)


@pytest.mark.usefixtures("fixed_draws")
def test_tqc_learns_the_lowest_of_the_pooled_quantiles():
    cfg = tiny(Drifting(), purerl.TQCConfig, num_atoms=5, networks={"critic": Net(5)}, **SOFT)
    before, after, metrics, rows, discount = one_update(cfg)
    pooled = np.hstack(outputs(5, before["target"]["critic"], rows.next_obs, ACTION))
    soft = np.sort(pooled)[:, :6] - TEMPERATURE * LOG_PROB
    target, levels = rows.reward[:, None] + discount[:, None] * soft, (np.arange(5) + 0.5) / 5

    def loss(critics):
        def of_row(x, y):
            return rlax.quantile_regression_loss(x, levels, y, 1.0) / 5

        own = outputs(5, critics, rows.obs, rows.action)
        return sum(jax.vmap(of_row)(x, target).mean() for x in own)

    assert_close((metrics["value_loss"], after["critic"]), descended(loss, before["critic"]))
    climbed = outputs(5, after["critic"], rows.obs, ACTION).mean()
    assert_close(metrics["policy_loss"], TEMPERATURE * LOG_PROB - climbed)


@pytest.mark.slow
@pytest.mark.usefixtures("fixed_draws")
def test_redq_takes_its_target_from_some_critics_and_climbs_the_mean():
    fields = {"num_critics": 4, "target_critics": 1, "networks": {"critic": Net(1)}}
    before, after, metrics, rows, discount = one_update(
        tiny(Drifting(), purerl.SACConfig, **fields | SOFT)
    )
    soft = outputs(1, before["target"]["critic"], rows.next_obs, ACTION) - TEMPERATURE * LOG_PROB
    each = (rows.reward + discount * soft[..., 0]).mean(1)
    assert np.isclose(each, metrics["q_target"], atol=1e-5).sum() == 1
    climbed = outputs(1, after["critic"], rows.obs, ACTION).mean()
    assert_close(metrics["policy_loss"], TEMPERATURE * LOG_PROB - climbed)


@pytest.mark.usefixtures("fixed_draws")
def test_crossq_normalises_both_steps_as_one_batch():
    agent, state, rollout = start(tiny(Drifting(), purerl.CrossQConfig, **SOFT))
    updated, metrics = jax.jit(agent.update)(state, rollout, KEY)
    rows = jax.tree.map(lambda x: x.reshape(64, *x.shape[2:]), rollout)
    now = np.hstack([rows.obs, (rows.action - np.array([2, -10])) / np.array([2, 10])])
    both = np.vstack([now, np.hstack([rows.next_obs, np.tile(ACTION, (64, 1))])])

    def critic(own):
        def normalized(x, name):
            return (x - x.mean(0)) / jnp.sqrt(x.var(0) + 1e-3) * own[name]["scale"] + own[name][
                "bias"
            ]

        first, last = own["Linear_0"], own["head"]["Dense_0"]
        x = jax.nn.relu(normalized(both, "BatchNorm_0") @ first["kernel"] + first["bias"])
        return (normalized(x, "BatchNorm_1") @ last["kernel"] + last["bias"]).reshape(2, 64)

    def loss(critics):
        q, next_q = jax.vmap(critic, out_axes=1)(critics)
        target = rows.reward + 0.9 * ~rows.terminated * (next_q.min(0) - TEMPERATURE * LOG_PROB)
        return jnp.square(q - jax.lax.stop_gradient(target)).mean(1).sum() / 2

    before, after = (dict(x.params["critic"]) for x in (state, updated))
    statistics = [x.pop("statistics_")["batch_stats"]["BatchNorm_0"] for x in (before, after)][1]
    assert_close((metrics["value_loss"], after), descended(loss, before))
    assert_close(statistics["mean"][0], np.float32(0.01 * both.mean(0)))
    assert "target" not in updated.params


def test_renormalising_gives_what_the_running_statistics_would_within_limits():
    layer, x = BatchNorm(0.0, renormalize_after=0), np.float32([[-1, 10], [3, 30]])
    variables = layer.init(KEY, x[0], False)

    def of_sample(x):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("purerl.networks.network._axes_for_statistics", lambda: "batch")
            return layer.apply(variables, x, True, mutable="batch_stats")

    # The second feature has a mean of 20 and a deviation of 10, which are cut to 5 and 3.
    assert_close(over_samples(of_sample, x)[0], np.float32([[-1, 2], [3, 8]]))


@pytest.mark.slow
@pytest.mark.usefixtures("in_order")
def test_fasttd3_bootstraps_from_the_live_actor_and_the_lower_distribution():
    fields = {"networks": {"actor": Net(2, True), "critic": Net(7)}, "num_atoms": 7}
    fields |= {"normalize_reward": False, "target_noise": 0.0, "gradient_steps": 1}
    cfg = tiny(Drifting(), purerl.FastTD3Config, **fields | PLAIN | WHOLE_REPLAY)
    before, after, metrics, rows, discount = one_update(cfg)
    atoms, action = np.linspace(-10, 10, 7), apply(Net(2, True), before["actor"], rows.next_obs)
    chances = jax.nn.softmax(outputs(7, before["target"]["critic"], rows.next_obs, action))
    lower = chances[(chances @ atoms).argmin(0), np.arange(64)]
    moved = rows.reward[:, None] + discount[:, None] * atoms
    label = jax.vmap(rlax.categorical_l2_project, (0, 0, None))(moved, lower, atoms)

    def loss(critics):
        logits = outputs(7, critics, rows.obs, rows.action)
        return -(label * jax.nn.log_softmax(logits)).sum((0, 2)).mean()

    assert_close((metrics["value_loss"], after["critic"]), descended(loss, before["critic"]))
    assert_close(after["actor"], before["actor"])  # It is delayed, and the targets are not.
    pair = after["critic"], before["target"]["critic"]
    assert_close(after["target"], {"critic": jax.tree.map(lambda x, y: y + TAU * (x - y), *pair)})


class Waiting(Constant):
    action_space = purerl.Box(-1.0, 1.0, (1,))


@pytest.mark.parametrize(("end", "largest"), [(-1, 10), (3, 2.71)])
def test_scaled_returns_fit_the_range_also_past_a_time_limit(end, largest):
    cfg = tiny(Waiting(3, end), purerl.FastTD3Config, gamma=0.9)
    rollout = purerl.rollout(cfg.env, always([0.0]), KEY, 16, 4)
    empty = purerl.TrainState(None, {}, {}, {})
    state = with_largest_return(with_return_normalizers(empty, 4, value=False, reward=True), 4)
    state = jax.jit(track_rewards)(state, rollout, np.ones((16, 4), bool), 0.9)
    assert state.normalizers["largest_return"] == pytest.approx(largest)
    assert replay_reward_scale(cfg.replace(min_value=-1, max_value=2), state) == pytest.approx(
        largest / 2
    )


@pytest.mark.slow
def test_fasttd3_draws_a_deviation_for_each_episode():
    sizes = {"num_envs": 64, "num_steps": 400, "buffer_size": 10**5, "total_timesteps": 10**5}
    cfg = tiny(Waiting(200), purerl.FastTD3Config, learning_starts=0, **sizes)
    first, second = start(cfg)[2].action.reshape(2, 200, 64).std(1)
    np.testing.assert_allclose(np.sort(first), np.linspace(0, 0.4, 64), atol=0.08)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.35


@pytest.mark.slow
def test_flashsac_holds_its_noise_and_the_lengths_of_its_weights():
    sizes = {"num_envs": 16, "num_steps": 512, "buffer_size": 10**4, "total_timesteps": 10**5}
    cfg = tiny(Waiting(), purerl.FlashSACConfig, learning_starts=0, gradient_steps=4, **sizes)
    agent, state, rollout = start(cfg.replace(learning_rate=0.1))
    steps = np.arange(1, 17)
    changes = (np.diff(rollout.action, axis=0) != 0).mean()
    assert changes == pytest.approx((steps**-2.0).sum() / (1 / steps).sum(), abs=0.03)

    for params in (state.params, jax.jit(agent.update)(state, rollout, KEY)[0].params):
        for own in (params["actor"], lane(params["critic"], 1)):
            for layer in (own["Linear_1"], own["head"]["Dense_0"]):
                np.testing.assert_allclose(np.linalg.norm(layer["kernel"], axis=0), 1, rtol=1e-5)
            norm = own["BatchNorm_1"]
            assert (norm["scale"] ** 2 + norm["bias"] ** 2).mean() == pytest.approx(1, rel=1e-5)
    assert params["critic"]["BatchNorm_1"]["bias"].any()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", NEW)
@pytest.mark.parametrize("fields", [{"prioritized": True}, {"recurrent": "gru", "memory_size": 4}])
def test_they_vmap_over_rates_with_the_common_settings(algorithm, fields):
    def train(rate):
        return purerl.make_train(tiny(Aim(), algorithm, learning_rate=rate, **fields))(KEY)

    state, metrics = jax.jit(jax.vmap(train))(jnp.array([0.0, 1e-2]))
    assert all_finite(state.params)
    assert metrics["policy_update_count"].sum() > 0
    assert len(set(metrics["value_loss"][:, -1].tolist())) == 2


@pytest.mark.parametrize("algorithm", [slow(x) for x in NEW])
def test_they_resume_bit_for_bit_on_a_named_task_and_load(algorithm, tmp_path):
    cfg = tiny("purerl/Pendulum", algorithm)
    whole = purerl.run(cfg, tmp_path / "whole", progress=False)
    purerl.run(cfg, tmp_path / "cut", callback=lambda _, x: x["timesteps"] > 64, progress=False)
    resumed = purerl.run(cfg, tmp_path / "cut", resume=True, progress=False)
    jax.tree.map(np.testing.assert_array_equal, resumed.state.params, whole.state.params)
    assert purerl.load(tmp_path / "cut")[0] == cfg
    outside = purerl.train_seeds(cfg.replace(env="gymnasium/Pendulum-v1"), 1, progress=False)
    assert outside.metrics["policy_update_count"].sum() > 0


@pytest.mark.parametrize(
    ("algorithm", "fields", "message"),
    [
        (purerl.SACConfig, {"target_critics": 3}, "num_critics is 2"),
        (purerl.TQCConfig, {"dropped_quantiles": 25}, "drop fewer"),
        (purerl.SACConfig, {"architecture": "simba", "hidden_sizes": (8, 4)}, "one width"),
        (purerl.CrossQConfig, {"critic_dropout": 0.01}, "are for 'mlp'"),
        (purerl.FlashSACConfig, {"architecture": "simba2"}, "Did you mean 'simba'"),
        (purerl.FastTD3Config, {"min_exploration_noise": 0.5}, "no larger"),
        (purerl.CrossQConfig, {"adam_beta1": 1.0}, "under 1"),
        (purerl.SACConfig, {"critic_dropout": 1.0}, "under 1"),
    ],
)
def test_wrong_settings_are_named(algorithm, fields, message):
    with pytest.raises(ValueError, match=message):
        algorithm(env="purerl/Pendulum", **fields)
