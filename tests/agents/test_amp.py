import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.parts import ActorCritic, Moments, generalized_advantages
from tests.agents.test_imitation import Drift
from tests.probes import Matching, slow, start, tiny

KEY = jax.random.key(0)


class Turntable(purerl.Env):
    """The action turns it. The reference turns by 0.3 a step, and the task pays for going back."""

    observation_space, action_space = purerl.Box(-1, 1, (2,)), purerl.Box(-1, 1, (1,))
    max_episode_steps = 20

    def reset(self, key):
        angle = jax.random.uniform(key, maxval=2 * np.pi)
        return angle, self.frame(angle)

    def step(self, key, angle, action):
        after = angle + action[0]
        extras = {"features": self.pair(after, angle)[None], "features_valid": jnp.ones(1, bool)}
        return after, purerl.TimeStep(self.frame(after), -action[0], False, extras=extras)

    def demonstrations(self, key, n):
        angles = jax.random.uniform(key, (n,), maxval=2 * np.pi)
        return jax.vmap(self.pair)(angles + 0.3, angles)

    def pair(self, newer, older):
        return jnp.hstack([self.frame(newer), self.frame(older), newer - older])

    def frame(self, angle):
        return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def amp(env, **fields):
    small = {"discriminator_hidden_sizes": (8,), "discriminator_batch_size": 32, "buffer_size": 128}
    return tiny(env, purerl.AMPConfig, **small | fields)


@pytest.mark.parametrize(
    ("form", "rewards"),
    [
        ("cross_entropy", (0.01343, 0.62652, 1.38629, 2.62652, 6.09717, 18.42068)),
        ("least_squares", (0, 0, 1.5, 2, 0, 0)),
    ],
)
def test_the_style_reward_follows_the_loss(form, rewards):
    cfg = amp("", adversarial_loss=form)
    found = cfg.imitation_reward_coef * cfg.reward(np.float32([-5, -1, 0, 1, 3, 12]))
    np.testing.assert_allclose(found, rewards, atol=1e-4)


@pytest.mark.parametrize(
    ("fields", "prediction", "total"),
    [
        ({}, (0.94536 + 0.37996) / 2, 17.13216),
        (
            {
                "adversarial_loss": "least_squares",
                "logit_penalty_coef": 0.025,
                "weight_penalty_coef": 2.5e-4,
            },
            0.88859,
            17.32797,
        ),
    ],
)
def test_the_discriminators_loss(fields, prediction, total):
    cfg = amp(Drift(), discriminator_hidden_sizes=(2,), activation="relu", **fields)
    spec = jax.eval_shape(purerl.make_agent(cfg).init, KEY).spec
    layers = [([[1, 0.5], [-1, 2]], [0, -0.5]), ([[1], [-0.5]], [0.1])]
    params = {
        f"Dense_{index}": {"kernel": np.float32(kernel), "bias": np.float32(bias)}
        for index, (kernel, bias) in enumerate(layers)
    }
    rollout, replay, clips = np.float32([[[2, 0], [0, 1]], [[-1, 0], [2, 1]], [[1, -1], [1, 0.5]]])
    ours = [(rollout, np.ones(2)), (replay, np.ones(2))]
    loss, terms = jax.jit(cfg._discriminator(spec).loss)({"discriminator": params}, ours, clips)
    expected = {"loss": prediction, "gradient_penalty": 3.28125}
    expected |= {"policy_accuracy": 0.5, "expert_accuracy": 1}
    assert (loss, terms) == (pytest.approx(total, abs=1e-4), pytest.approx(expected, abs=1e-4))


def test_a_time_out_bootstraps_and_a_fall_does_not():
    reward, value, following = np.float32([[1, 2, 0.5, 1], [10, 9, 8, 7], [9, 8.5, 99, 6]])
    ends = np.arange(4) == 2, np.arange(4) == 1
    found = generalized_advantages(reward, value, following, *ends, 0.99, 0.95)
    np.testing.assert_allclose(found, (1.24081, 1.415, -7.5, -0.06), atol=1e-4)
    np.testing.assert_allclose(found + value, (11.24081, 10.415, 0.5, 6.94), atol=1e-4)
    # The reference's deviation divides by n - 1, and ours by n.
    standard = Moments.of(found, np.ones(4, bool)).normalize(found) * np.sqrt(3 / 4)
    np.testing.assert_allclose(standard, (0.58262, 0.62376, -1.48177, 0.27539), atol=1e-4)


def test_the_deviation_is_fixed_and_the_mean_squashed():
    cfg = amp("", fixed_deviation=0.05502322, squash_mean=True)
    spec = purerl.EnvSpec(purerl.Box(-1, 1, (1,)), purerl.Box(-1, 1, (28,)))
    networks = ActorCritic(cfg, spec, deviation=cfg.fixed_deviation, squash_mean=cfg.squash_mean)
    params = jax.tree.map(lambda x: jnp.ones(x.shape), jax.eval_shape(networks.init, KEY))
    assert "log_deviation" not in params["actor"]
    bound = networks.bind(purerl.TrainState(spec, params))
    policy = bound.policy(bound.features(jnp.ones(1)))
    assert policy.log_prob(policy.mode()) == pytest.approx(55.46972, abs=1e-4)
    assert policy.mode().max() <= 1

    with pytest.raises(ValueError, match="for continuous actions"):
        purerl.make_train(cfg.replace(env=Matching(), demonstrations=([0], [0])))
    with pytest.raises(ValueError, match="lower buffer_size"):
        purerl.make_train(amp(Drift(), buffer_size=10**12))


def test_rewards_come_before_fitting_and_the_replay_keeps_the_latest_rollouts():
    cfg = amp(Drift(), learning_rate=0.1, normalize_features=False)
    agent, state, rollout = start(cfg)
    update, rows = jax.jit(agent.update), rollout["features"].reshape(-1, 2)
    unfitted = (
        cfg._discriminator(state.spec).rewards(state, rows, np.ones(64, bool), cfg.reward).mean()
    )
    assert update(state, rollout, KEY)[1]["imitation_reward"] == pytest.approx(
        float(unfitted), rel=1e-4
    )

    for shift in range(3):
        extras = rollout.extras | {"features": rollout["features"] + shift}
        state, _ = update(state, rollout.replace(extras=extras), KEY)
    np.testing.assert_allclose(state.extras["replay"]["inputs"], np.vstack([rows + 2, rows + 1]))


@pytest.mark.parametrize("form", ["cross_entropy", slow("least_squares")])
def test_it_matches_a_reference_motion_and_the_task_pulls_it_away(form):
    fields = {"total_timesteps": 64 * 300, "learning_rate": 1e-2, "gamma": 0.5}
    fields |= {"discriminator_hidden_sizes": (32,), "gradient_penalty_coef": 0.1}
    fields |= {"schedules": {"learning_rate": purerl.LinearSchedule()}}
    cfg = amp(Turntable(), adversarial_loss=form, fixed_deviation=0.135, **fields)

    @jax.jit
    def turn(task_reward_coef):
        mixed = cfg.replace(task_reward_coef=task_reward_coef)
        return -purerl.make_train(mixed)(KEY).metrics["episode_return"][-1] / 20

    assert turn(0.0) == pytest.approx(0.3, abs=0.05)
    assert turn(20.0) < 0
