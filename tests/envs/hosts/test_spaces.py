"""Every space of a fixed shape trains, and its policy speaks the environment's own values."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import purerl
from purerl.core import standard_spaces
from purerl.core.spaces import as_numpy, conformed
from purerl.experiment.configs.as_data import spec_as_plain, spec_from
from tests.probes import Constant, always, slow, tiny
from tests.random_spaces import Strict, random_env, random_space

KEY = jax.random.key(0)
UNIT = spaces.Box(0, 1, (1,))

# A Box of shape () warns of the scalar that Gymnasium's own vector makes of it.
pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input")


def brief(env, algorithm=purerl.A2CConfig, **fields):
    sizes = {"num_envs": 1, "num_steps": 4, "total_timesteps": 8, "hidden_sizes": (4,)}
    return algorithm(env=env, **sizes | fields)


def untrained(cfg):
    return jax.jit(purerl.make_agent(cfg).init)(KEY)


@pytest.mark.parametrize("seed", range(24))
def test_the_mapping_is_reversible_and_is_stored_whole(seed):
    theirs = random_space(np.random.default_rng(seed), depth=1 + seed % 2)
    env = purerl.make_env(Strict(theirs, theirs))
    spec = purerl.EnvSpec(env.observation_space, env.action_space)
    standard = standard_spaces.standard_spec(spec)
    assert spec_from(spec_as_plain(spec)) == spec

    @jax.jit
    def there_and_back(value, obs):
        action = standard_spaces.to_standard_action(spec.action_space, value)
        seen = standard_spaces.to_standard_obs(spec.observation_space, obs)
        ends = [
            jax.tree.map(lambda part, side=side: end_of(part, side), standard.action_space)
            for side in (0, 1)
        ]
        back = [standard_spaces.from_standard_action(spec.action_space, x) for x in (action, *ends)]
        return back, standard_spaces.count_outside(standard.observation_space, seen)

    value = jax.tree.map(np.asarray, theirs.sample())
    back, outside = there_and_back(value, conformed("obs", spec.observation_space, value))
    same, *ends = (as_numpy(spec.action_space, x) for x in back)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-6), same, value)
    assert [x.dtype for x in jax.tree.leaves(same)] == [x.dtype for x in jax.tree.leaves(value)]
    assert all(end in theirs for end in ends)
    assert not outside


def end_of(part, side):
    if isinstance(part, purerl.Box):
        return (part.low, part.high)[side]
    return side * (np.asarray(getattr(part, "nvec", None) or part.n) - 1)


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 12))])
def test_nested_spaces_train_and_the_loaded_policy_plays_the_environment(seed, tmp_path):
    cfg = brief(env := random_env(seed), purerl.PPOConfig, num_minibatches=1)
    result = purerl.run(cfg, tmp_path, progress=False)
    assert np.isfinite(result.metrics["loss"]).all()
    policy = purerl.make_policy(*purerl.load(tmp_path, cfg=cfg))
    env.step(action := policy(env.reset()[0]))
    assert not any(isinstance(part, jax.Array) for part in jax.tree.leaves(action))
    env.step(policy(env.reset()[0], KEY))


def test_choices_and_amounts_are_learned_together_in_jax():
    class Gears(Constant):
        action_space = purerl.Discrete(3, start=-1), {"push": purerl.Box(0, 9, (), np.int32)}

        def step(self, key, time, action):
            reward = (action[0] == -1) - jnp.abs(action[1]["push"] - 7) / 3
            return time, purerl.TimeStep(self.observe(time), reward, True)

    cfg = tiny(Gears(), total_timesteps=64 * 150, learning_rate=1e-2)
    state = purerl.make_train(cfg)(KEY).state
    assert purerl.make_policy(cfg, state)([0.0]) == (-1, {"push": 7})


def test_action_values_are_asked_for_in_the_environments_own_numbers():
    cfg = brief(
        Strict(spaces.Discrete(2, start=4), spaces.Discrete(2, start=7)),
        purerl.PQNConfig,
        num_minibatches=1,
    )
    agent, state = purerl.make_agent(cfg), untrained(cfg)
    values = jax.jit(agent.value)(state, np.full(3, 5), np.array([7, 8, 0]))
    assert purerl.make_policy(cfg, state)(5) == 7 + values[:2].argmax()
    assert np.isnan(values[2])


def test_integers_beyond_32_bits_are_not_wrapped_round():
    space = spaces.Box(2**33, 2**34, (1,), np.int64)
    rows = purerl.rollout(Strict(space, spaces.Discrete(2)), always(0), KEY, 3)
    assert rows.obs.min() >= 2.0**33


@pytest.mark.parametrize(
    ("shape", "layout", "channels", "features"),
    [
        ((3, 8, 8), None, 3, 6 * 6),
        ((8, 8, 3), None, 3, 6 * 6),
        ((7, 7, 20), None, 20, 5 * 5),
        ((3, 12, 8), None, 3, 10 * 6),
        ((4, 5, 26), None, 26, 2 * 3),
        ((4, 8, 8, 3), None, 12, 6 * 6),
        ((4, 3, 8, 8), None, 12, 6 * 6),
        ((5, 5, 5), "chw", 5, 3 * 3),
        ((3, 8, 8), "hwc", 8, 1 * 6),
    ],
)
def test_an_image_is_convolved_over_its_height_and_width(shape, layout, channels, features):
    env = Strict(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    cfg = brief(env, conv_layers=[[1, 3, 1]], image_layout=layout)
    params = jax.eval_shape(purerl.make_agent(cfg).init, KEY).params
    assert params["encoder"]["Conv_0"]["kernel"].shape == (3, 3, channels, 1)
    assert len(params["actor"]["Dense_0"]["kernel"]) == features


def test_an_image_gives_one_action_whichever_way_it_is_laid_out():
    def action(image):
        env = Strict(spaces.Box(0, 1, image.shape), UNIT)
        cfg = brief(env, conv_layers=[[2, 3, 1]])
        return purerl.make_policy(cfg, untrained(cfg))(image)

    stack = np.random.default_rng(0).random((2, 3, 5, 5), np.float32)
    side_by_side = stack.reshape(6, 5, 5).transpose(1, 2, 0)
    assert action(stack) == action(side_by_side) != action(stack.swapaxes(2, 3))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gymnasium.wrappers.FrameStackObservation(env, 3),
        slow(lambda env: gymnasium.wrappers.TimeAwareObservation(env, flatten=False)),
        slow(gymnasium.wrappers.FlattenObservation),
    ],
)
def test_gymnasiums_own_wrappers_train(wrap):
    cfg = brief(env := wrap(gymnasium.make("Blackjack-v1", max_episode_steps=9)))
    policy = purerl.make_policy(cfg, purerl.make_train(cfg)(KEY).state)
    assert policy(env.reset(seed=0)[0]) in env.action_space


def test_a_value_outside_its_space_is_named():
    cfg = brief(env := Strict(spaces.Discrete(2, start=1), spaces.Discrete(2, start=5)))
    with pytest.raises(ValueError, match=r"obs has 0 in row 1, .* from 1 to 2"):
        purerl.make_policy(cfg, untrained(cfg))([1, 0])
    with pytest.raises(ValueError, match=r"action has 1 in row 0, .* from 5 to 6"):
        purerl.rollout(env, always(1), KEY, 1)
    env.reset = lambda **_: (3, {})
    with pytest.raises(ValueError, match=r"obs has 3 .* from 1 to 2"):
        purerl.make_train(cfg)(KEY)

    class Overflowing(Constant):
        observation_space = purerl.Discrete(3)

        def observe(self, time):
            return time

    with pytest.warns(RuntimeWarning, match="category that its observation_space lacks"):
        purerl.make_train(brief(Overflowing()))(KEY)


@pytest.mark.parametrize(
    ("obs", "action", "name"),
    [
        (spaces.Discrete(3), UNIT, "observation_space"),
        (spaces.Discrete(2, start=1), UNIT, "observation_space"),
        (spaces.Box(0, 1, ()), UNIT, "observation_space"),
        (spaces.Discrete(2), spaces.Box(0, 2, (1,)), "action_space"),
    ],
)
def test_evaluating_in_other_spaces_is_refused(obs, action, name):
    cfg = brief(Strict(spaces.Discrete(2), UNIT))
    state = jax.eval_shape(purerl.make_agent(cfg).init, KEY)
    with pytest.raises(ValueError, match=f"env has the {name}"):
        purerl.evaluate(cfg, state, KEY, env=Strict(obs, action))


def test_a_space_without_a_fixed_shape_is_named():
    with pytest.raises(ValueError, match=r"Text.*no fixed shape"):
        purerl.make_env(Strict(spaces.Text(3), UNIT))


def masked(action_space, mask_space, mask):
    env = Strict(spaces.Dict(x=UNIT, action_mask=mask_space), action_space)
    return brief(env), {"x": [0.5], "action_mask": mask}


def test_a_mask_may_have_an_entry_for_each_choice_and_must_if_their_order_is_unclear():
    actions = spaces.Dict([("move", spaces.MultiDiscrete([2, 3])), ("fire", spaces.Discrete(2))])
    two, three = spaces.MultiBinary(2), spaces.MultiBinary(3)
    by_choice = spaces.Dict(move=spaces.Tuple([two, three]), fire=two)
    cfg, obs = masked(actions, by_choice, {"move": ([0, 1], [0, 0, 1]), "fire": [1, 0]})
    policy = purerl.make_policy(cfg, untrained(cfg))
    for seed in range(8):
        action = policy(obs, jax.random.key(seed))
        assert (action["move"].tolist(), action["fire"]) == ([1, 2], 0)
    with pytest.raises(ValueError, match="one vector, whose order is unclear"):
        purerl.make_train(masked(actions, spaces.MultiBinary(7), None)[0])


def test_values_are_not_transposed_or_wrapped_round():
    cfg = brief(env := Strict(spaces.Tuple([spaces.Discrete(2)] * 2), spaces.Box(0, 5, (1,), "u1")))
    with pytest.raises(ValueError, match="obs is a list of tuples"):
        purerl.make_policy(cfg, state := untrained(cfg))([(1, 0), (1, 0)])
    with pytest.raises(ValueError, match=r"obs\['1'\] has 9"):
        purerl.make_agent(cfg).value(state, (0, 9))
    assert purerl.rollout(env, always([260]), KEY, 1).action.item() == 5
