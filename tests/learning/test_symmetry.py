import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.envs.tasks.quadruped import Quadruped
from purerl.wrappers import ActionDelay, History, ObservationNoise
from tests.probes import slow, start, tiny

KEY = jax.random.key(0)
CARTPOLE = {"obs": {"signs": -1}, "action": {"order": [1, 0]}}
PENDULUM = {"obs": {"signs": [1, -1, -1]}, "action": {"signs": -1}}


def robot(entry, key, index, value):
    """The quadruped's maps, with one mistake."""
    maps = jax.tree.map(lambda x: x, Quadruped.mirror)
    wrong = maps["action"] if entry == "action" else maps["obs"][entry]
    for place in index:
        wrong[key][place] = value(place)
    return maps


@pytest.mark.parametrize(
    ("env", "mirror"),
    [
        ("purerl/CartPole", CARTPOLE),
        slow("gymnasium/CartPole-v1", CARTPOLE),
        slow(History(ObservationNoise("purerl/Pendulum", 0.05), 3), PENDULUM),
        slow(
            "purerl/Acrobot", {"obs": {"signs": [1, -1, 1, -1, -1, -1]}, "action": lambda a: 2 - a}
        ),
        slow("purerl/Quadruped", Quadruped.mirror),
    ],
)
def test_right_maps_pass_also_within_a_trace(env, mirror):
    def log_points():
        return jnp.int32(purerl.make_train(tiny(env, mirror=mirror)).num_logs)

    assert (log_points if "gymnasium" in str(env) else jax.jit(log_points))() == 4


@pytest.mark.parametrize(
    ("env", "mirror", "message"),
    [
        ("purerl/CartPole", CARTPOLE | {"action": {}}, r"mirror image of obs\[[13]\]"),
        slow(
            ActionDelay(ObservationNoise("purerl/Pendulum", 1), 2),
            PENDULUM | {"action": {}},
            "no symmetry",
        ),
        ("purerl/Pendulum", PENDULUM | {"obs": {"order": [1, 2, 0]}}, "twice"),
        ("purerl/Pendulum", PENDULUM | {"obs": {"order": [0, 0, 1]}}, "each of 0 to 2 once"),
        ("purerl/Pendulum", PENDULUM | {"obs": {"signs": [1, -1]}}, "each of the 3"),
        ("purerl/Pendulum", PENDULUM | {"obs": lambda x: x[:2]}, r"shape \(2,\)"),
        ("purerl/Quadruped", PENDULUM, "unknown entry 'signs'"),
        slow("purerl/CartPole", {"obs": {}, "action": {}}, "changes nothing"),
        slow("purerl/CartPole", CARTPOLE | {"obs": {"signs": [1, -1, -1, -1]}}, r"obs\[0\]"),
        slow("gymnasium/Pendulum-v1", PENDULUM | {"action": {}}, r"obs\[2\]"),
        slow("purerl/Pendulum", PENDULUM | {"obs": {"signs": -1}}, "no symmetry"),
        slow("purerl/Quadruped", robot("action", "signs", [0, 3], lambda _: 1), "no symmetry"),
        slow("purerl/Quadruped", robot("sensors", "signs", [5], lambda _: 1), "no symmetry"),
        slow("purerl/Quadruped", robot("sensors", "signs", [1], lambda _: 1), "no symmetry"),
        slow("purerl/Quadruped", robot("sensors", "order", [26, 29], int), "no symmetry"),
        slow("purerl/Quadruped", robot("privileged", "signs", [4], lambda _: -1), "around -0.8"),
    ],
)
def test_wrong_maps_are_refused(env, mirror, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(env, mirror=mirror))


def test_the_losses_are_those_of_the_recipe():
    fields = {"num_epochs": 1, "num_minibatches": 1, "normalize_value": False, "gae_lambda": 0.0}
    plain = tiny("purerl/Pendulum", gamma=0.0, normalize_advantages=False, **fields)
    _, state, rollout = start(plain)
    state = state.replace(params=jax.tree.map(lambda x: 3 * x + 0.05, state.params))
    rollout = rollout.replace(
        extras={k: x for k, x in rollout.extras.items() if k != "actor_output"}
    )
    cfg = plain.replace(mirror=PENDULUM, mirror_loss_coef=2.0)
    agent = purerl.make_agent(cfg)
    metrics = jax.jit(agent.update)(state, rollout, KEY)[1]

    obs, draw = np.asarray(rollout.obs), np.asarray(rollout["raw_action"])[..., 0]
    image = obs * np.float32([1, -1, -1])

    def output(role, x):
        hidden, last = (state.params[role][f"Dense_{index}"] for index in (0, 1))
        return (np.tanh(x @ hidden["kernel"] + hidden["bias"]) @ last["kernel"] + last["bias"])[
            ..., 0
        ]

    def log_prob(x, action):
        return -np.square((action - output("actor", x)) / np.exp(0.05)) / 2

    advantage = rollout.reward - output("critic", obs)
    losses = []
    for x, action in ((obs, draw), (image, -draw)):
        ratio = np.exp(log_prob(x, action) - log_prob(obs, draw))
        surrogate = np.minimum(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)
        losses.append(0.5 * np.square(output("critic", x) - rollout.reward) - surrogate)
    error = np.square(output("actor", image) + output("actor", obs)).mean()
    assert metrics["mirror_error"] == pytest.approx(error, rel=1e-4)
    assert metrics["loss"] == pytest.approx(np.mean(losses) + 2 * error, rel=1e-5)


def test_the_mirror_loss_makes_a_discrete_policy_symmetric():
    cfg = tiny("purerl/CartPole", mirror=CARTPOLE, mirror_augment=False, learning_rate=0.01)

    def error(coef):
        train = purerl.make_train(cfg.replace(mirror_loss_coef=coef, total_timesteps=64 * 20))
        return train(KEY).metrics["mirror_error"][-5:].mean()

    without, with_loss = jax.jit(jax.vmap(error))(jnp.array([0.0, 10.0]))
    assert with_loss < without / 4
