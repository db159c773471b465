"""Masks, groups, images and vectors of choices."""

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from purerl import A2CConfig, Box, DQNConfig, PPOConfig, PQNConfig, SACConfig
from purerl.ops.actions import forbid
from purerl.parts import Categorical
from tests.probes import Aim, Constant, all_finite, tiny

KEY = jax.random.key(0)


class Showing(Constant):
    """Always the same dict."""

    def __init__(self, actions=Constant.action_space, **obs):
        super().__init__()
        self.obs, self.action_space = obs, actions
        self.observation_space = {k: Box(0, 255, x.shape, x.dtype) for k, x in obs.items()}

    def observe(self, time):
        return self.obs


class Forbidding(Showing):
    """Pays the action's number, and allows only the first two of three."""

    def __init__(self):
        super().__init__(purerl.Discrete(3), x=np.ones(1), action_mask=np.array([1, 1, 0], bool))

    def step(self, key, time, action):
        time, step = super().step(key, time, action)
        return time, step.replace(reward=action)


class Eager(nn.Module):
    """Much prefers the forbidden action."""

    as_distribution: bool = False

    @nn.compact
    def __call__(self, obs):
        scores = nn.Dense(3, kernel_init=nn.initializers.zeros)(obs["x"]) + jnp.array([0, 0, 100])
        return distrax.Categorical(scores) if self.as_distribution else scores


@pytest.mark.parametrize(
    ("algorithm", "networks"),
    [
        (PPOConfig, {"actor": Eager()}),
        (A2CConfig, {"actor": Eager(as_distribution=True)}),
        (DQNConfig, {"critic": Eager()}),
        (PQNConfig, {"critic": Eager()}),
    ],
)
def test_a_forbidden_action_is_never_taken_or_bootstrapped_from(algorithm, networks):
    # Adam's first step is the same for both actions, and rounding would pick the greedy one.
    cfg = tiny(Forbidding(), algorithm, networks=networks, num_logs=1, optimizer=optax.sgd)
    agent = purerl.make_agent(cfg)

    @jax.jit
    def counts(state, iteration):
        obs = jax.tree.map(lambda x: jnp.broadcast_to(x, (10**6, *x.shape)), cfg.env.obs)
        row = {"obs": obs, "first": jnp.ones(10**6, bool)}
        fields = agent.act(state.replace(iteration=iteration), None, row, KEY)[1]
        return jnp.bincount(fields["action"], length=3)

    state, metrics = purerl.make_train(cfg)(KEY)
    exploring, trained = (counts(state, jnp.int32(iteration)) for iteration in (0, 4))
    assert (exploring[2], trained[2]) == (0, 0)
    np.testing.assert_allclose(exploring[:2], 500_000, rtol=0.05)
    assert purerl.make_policy(cfg, state)(cfg.env.obs) == 1
    assert all_finite((state, metrics))
    assert metrics.get("q_target", 0) < 5
    assert metrics.get("entropy", np.log(2)) == pytest.approx(np.log(2), abs=0.01)


def test_a_mask_that_forbids_everything_is_ignored():
    assert Categorical(forbid(jnp.zeros(2), jnp.zeros(2, bool))).entropy(0) == pytest.approx(
        np.log(2)
    )


class Dials(Showing):
    """Pays the sum of two dials, of which the second may not be turned to its last place."""

    def __init__(self):
        mask = np.array([1, 1, 1, 1, 1, 0], bool)
        super().__init__(purerl.MultiDiscrete((2, 4)), x=np.ones(1), action_mask=mask)

    def step(self, key, time, action):
        return time, purerl.TimeStep(self.obs, action.sum(), True)


def test_a_vector_of_choices_is_learned_under_its_mask():
    cfg = tiny(Dials(), A2CConfig, total_timesteps=64 * 100, learning_rate=1e-2)
    state, metrics = purerl.make_train(cfg)(KEY)
    assert metrics["entropy"][0] == pytest.approx(np.log(2 * 3), abs=0.01)
    assert purerl.make_policy(cfg, state)(cfg.env.obs).tolist() == [1, 2]


def input_sizes(cfg):
    params = jax.eval_shape(purerl.make_agent(cfg).init, KEY).params
    return [params[role]["Dense_0"]["kernel"].shape[-2] for role in ("actor", "critic")]


@pytest.mark.parametrize(
    ("fields", "sizes"),
    [
        ({}, [13, 13]),
        ({"obs_groups": {"actor": "a"}}, [4, 13]),
        ({"obs_groups": {"actor": ["a"], "critic": "b"}}, [4, 9]),
        ({"obs_groups": {"actor": "a"}, "networks": {"encoder": nn.Dense(2)}}, [2, 11]),
    ],
)
def test_groups_reach_the_right_network(fields, sizes):
    env = Showing(Aim.action_space, a=np.ones(4), b=np.ones(9))
    assert input_sizes(tiny(env, **fields)) == sizes
    if "networks" in fields:
        with pytest.raises(ValueError, match="only the critic trains the encoder"):
            input_sizes(tiny(env, SACConfig, **fields))
    else:
        assert input_sizes(tiny(env, SACConfig, **fields)) == [sizes[0], sizes[1] + 2]


def test_a_module_always_sees_a_dict_in_one_order():
    orders = set()

    class Noting(nn.Dense):
        def __call__(self, obs):
            orders.add(tuple(obs))
            return super().__call__(obs["a"])

    purerl.make_train(tiny(Showing(b=np.ones(1), a=np.ones(1)), networks={"actor": Noting(2)}))
    assert orders == {("a", "b")}


class Spot(purerl.Env):
    """Pays for naming the half of an image that has the bright pixel, and tells the critic."""

    observation_space = {"image": Box(0, 255, (4, 4), np.uint8), "secret": Box(0, 1, ())}  # noqa: RUF012
    action_space = purerl.Discrete(2)

    def reset(self, key):
        pixel = jax.random.randint(key, (), 0, 16)
        image = jnp.uint8(255) * (jnp.arange(16) == pixel).reshape(4, 4)
        return pixel, {"image": image, "secret": jnp.float32(pixel >= 8)}

    def step(self, key, pixel, action):
        return pixel, purerl.TimeStep(self.reset(key)[1], action == (pixel >= 8), True)


def test_convolutions_learn_from_bytes_and_the_policy_needs_no_privileged_entry():
    fields = {"conv_layers": [(4, 3, 1)], "obs_groups": {"actor": "image"}, "learning_rate": 1e-2}
    cfg = tiny(Spot(), total_timesteps=64 * 100, **fields)
    state = purerl.make_train(cfg)(KEY).state
    images = 255 * np.eye(16, dtype=np.uint8).reshape(16, 4, 4)
    assert purerl.make_policy(cfg, state)({"image": images}).tolist() == [0] * 8 + [1] * 8
    rows = jax.eval_shape(lambda: purerl.rollout(cfg.env, lambda *_: 0, KEY, 2))
    assert rows.obs["image"].dtype == rows.next_obs["image"].dtype == np.uint8


@pytest.mark.parametrize(
    ("env", "fields", "message"),
    [
        (Constant(), {"obs_groups": {"actor": "x"}}, "have the environment give a dict"),
        (Spot(), {"obs_groups": {"actor": "imag"}}, "Did you mean 'image'"),
        (Spot(), {"obs_groups": {"policy": "image"}}, "unknown role 'policy'"),
        (Spot(), {"obs_groups": {"critic": "image"}, "algorithm": DQNConfig}, "under 'actor'"),
        (Spot(), {"conv_layers": [(4, 5, 1)]}, r"conv_layers\[0\] has a kernel of side 5"),
        (Spot(), {"conv_layers": [(4, 3)]}, "channels, kernel and stride"),
        (Constant(), {"conv_layers": [(4, 3, 1)]}, "height, width, channels"),
        (Showing(x=np.ones(1), action_mask=np.ones(3, bool)), {}, r"Box\(0, 1, \(2,\), bool\)"),
        (Showing(Aim.action_space, action_mask=np.ones(2, bool)), {}, "for discrete actions"),
    ],
)
def test_what_does_not_fit_is_named(env, fields, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(env, **fields))
    assert not compilations
