import dataclasses
import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from purerl import PPOConfig
from purerl.experiment.configs.algorithms import ALGORITHMS
from tests.probes import Constant

ENV = "gymnax/CartPole-v1"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gamma": 1.5}, "gamma is 1.5; use a number from 0 to 1"),
        ({"gamma": float("nan")}, "gamma is nan"),
        ({"gamma": True}, "gamma is True"),
        ({"learning_rate": -1}, "learning_rate is -1; use a number of at least 0"),
        ({"learning_rate": "1e-3"}, "learning_rate is '1e-3'; use a number"),
        ({"learning_rate": {"actor": -1}}, r"learning_rate\['actor'\] is -1"),
        ({"learning_rate": optax.constant_schedule(1.0)}, "learning_rate is .*schedules="),
        ({"max_grad_norm": 0}, "max_grad_norm is 0; .* None to turn it off"),
        ({"num_envs": 0}, "num_envs is 0; use a whole number of at least 1"),
        ({"num_envs": 2.5}, "num_envs is 2.5"),
        ({"total_timesteps": 1e15}, "total_timesteps is .* lower it"),
        ({"num_minibatches": 7}, r"num_minibatches is 7, .* use one of \[1, 2, 4, 8\]"),
        ({"num_envs": 1, "num_steps": 1, "num_minibatches": 1}, "normalize_advantages=False"),
        ({"hidden_sizes": 64}, r"hidden_sizes is 64; use a sequence, such as \(64, 64\)"),
        ({"hidden_sizes": (64, 0)}, r"hidden_sizes\[1\] is 0"),
        ({"activation": "rellu"}, "activation is 'rellu'. Did you mean 'relu'"),
        ({"normalize_obs": "no"}, "normalize_obs is 'no'; use True or False"),
        ({"optimizer": optax.adam(1e-3)}, "optimizer is a finished optimiser; use a function"),
        ({"networks": {"actor": nn.Dense}}, r"networks\['actor'\] is .* use an instance"),
        ({"schedules": {"learnig_rate": purerl.LinearSchedule()}}, "mean 'learning_rate'"),
        ({"schedules": {"num_envs": purerl.LinearSchedule()}}, "not a rate or coefficient"),
        ({"schedules": {"gamma": "linear"}}, "use purerl.LinearSchedule"),
        ({"env_options": [1]}, "env_options is .* use a dict"),
    ],
)
def test_a_wrong_value_is_named_with_its_remedy(fields, message, compilations):
    with pytest.raises(ValueError, match=message):
        PPOConfig(env=ENV, **fields)
    with pytest.raises(ValueError, match=message):
        PPOConfig(env=ENV).replace(**fields)
    assert not compilations


def test_a_wrong_field_gets_the_nearest_name():
    with pytest.raises(TypeError, match=r"no field 'num_env'\. Did you mean 'num_envs'"):
        PPOConfig(env=ENV, num_env=4)
    with pytest.raises(TypeError, match="Did you mean 'gamma'"):
        PPOConfig(env=ENV).replace(GAMMA=0.9)
    with pytest.raises(TypeError, match="takes fields by name"):
        PPOConfig(ENV)


def test_values_take_one_form():
    loose = PPOConfig(env=ENV, total_timesteps=1e6, hidden_sizes=[8, 8], gamma=np.int64(1))
    exact = PPOConfig(env=ENV, total_timesteps=1_000_000, hidden_sizes=(8, 8), gamma=1.0)
    assert loose == exact
    assert hash(loose) == hash(exact)
    assert type(loose.total_timesteps) is int
    assert loose != exact.replace(gamma=0.5)


def test_it_is_frozen_and_does_not_share_the_callers_dict():
    options = {"gravity": 5.0}
    cfg = PPOConfig(env=ENV, env_options=options)
    options["gravity"] = 1.0
    assert cfg.env_options == {"gravity": 5.0}
    with pytest.raises(dataclasses.FrozenInstanceError, match=r"\.replace\(gamma="):
        cfg.gamma = 0.5


def test_only_what_sets_no_shape_is_a_leaf():
    cfg = PPOConfig(env=ENV, env_options={"gravity": 5.0, "max_steps_in_episode": 9})
    structure = jax.tree.structure(cfg)
    other_leaves = cfg.replace(gamma=0.5, env_options={**cfg.env_options, "gravity": 1.0})
    assert jax.tree.structure(other_leaves) == structure
    scheduled = cfg.replace(schedules={"gamma": purerl.LinearSchedule()}, activation=jnp.sin)
    assert {type(leaf) for leaf in jax.tree.leaves(scheduled)} == {float}
    assert jax.tree.structure(cfg.replace(num_envs=8)) != structure
    assert jax.tree.structure(cfg.replace(env_options={"gravity": 5.0})) != structure


def test_it_passes_through_eval_shape_in_axes_and_pickle():
    cfg = PPOConfig(env=ENV, env_options={"gravity": 5.0}, learning_rate={"actor": 1, "critic": 2})
    assert jax.eval_shape(lambda c: c, cfg).gamma.shape == ()
    batched = cfg.replace(gamma=jnp.array([0.5, 0.25]))
    axes = jax.tree.map(lambda x: 0 if np.ndim(x) else None, batched)
    products = jax.vmap(lambda c: c.gamma * c.env_options["gravity"], (axes,))(batched)
    np.testing.assert_allclose(products, [2.5, 1.25])
    assert pickle.loads(pickle.dumps(cfg)) == cfg


def test_sweeping_a_shape_is_refused():
    with pytest.raises(ValueError, match=r"num_envs sets the shape .* Loop over its values"):
        jax.vmap(lambda n: PPOConfig(env=ENV, num_envs=n).gamma)(np.array([4, 8]))


def test_an_unhashable_environment_is_compared_by_identity():
    @dataclasses.dataclass
    class Unhashable(Constant):
        size: int = 1

    env = Unhashable()
    assert hash(PPOConfig(env=env)) == hash(PPOConfig(env=env))
    assert PPOConfig(env=env) != PPOConfig(env=Unhashable())


@pytest.mark.parametrize(
    "decorate", [lambda x: x, dataclasses.dataclass(frozen=True, kw_only=True)]
)
def test_a_subclass_is_a_checked_pytree_by_itself(decorate):
    @decorate
    class Mine(PPOConfig):
        gamma: float = 0.5
        bonus: float = 0.125
        depth: int = 3

    cfg = jax.tree.map(lambda x: 2 * x, Mine(env=ENV))
    assert (cfg.gamma, cfg.bonus, cfg.depth) == (1.0, 0.25, 3)
    with pytest.raises(ValueError, match="gamma is 2"):
        Mine(env=ENV, gamma=2)


def test_a_new_default_without_a_type_is_refused():
    with pytest.raises(TypeError, match="gamma has no type"):
        type("Mine", (PPOConfig,), {"gamma": 0.5})


def test_schedules():
    progress = np.array([0, 0.125, 0.25, 0.5, 1])
    linear = purerl.LinearSchedule(end=0.2, until=0.5)
    np.testing.assert_allclose(linear(progress), [1, 0.8, 0.6, 0.2, 0.2], rtol=1e-6)
    cosine = optax.cosine_decay_schedule(1.0, 8)(8 * progress)
    np.testing.assert_allclose(purerl.CosineSchedule()(progress), cosine, atol=1e-6)
    with pytest.raises(ValueError, match="until is 100; use a share of the run"):
        purerl.LinearSchedule(until=100)


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_dotted_names_mean_in_replace_what_they_do_in_a_file(algorithm):
    is_discrete = algorithm in (purerl.DQNConfig, purerl.PQNConfig)
    env = "gymnax/CartPole-v1" if is_discrete else "gymnax/Pendulum-v1"
    changes = {
        "env_options.max_steps_in_episode": 9,
        f"learning_rate.{'critic' if is_discrete else 'actor'}": 0.5,
        "schedules.gamma.end": 0.9,
        "num_logs": 3,
    }
    written = purerl.load_config({"algorithm": algorithm.__name__, "env": env} | changes)
    assert algorithm(env=env).replace(**changes) == written
    assert written.replace(**{"schedules.gamma.until": 0.5}).schedules["gamma"].end == 0.9


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("env_option.g", "Did you mean 'env_options'"),
        ("gamma.x", "gamma has no entry 'x'"),
        ("schedules.gamma.ned", "Did you mean 'end'"),
    ],
)
def test_a_wrong_dotted_name_is_named(name, message):
    with pytest.raises((TypeError, ValueError), match=message):
        purerl.PPOConfig(env="gymnax/CartPole-v1").replace(**{name: 0.5})


def test_an_array_field_is_a_leaf_that_keeps_its_type():
    class Chosen(purerl.A2CConfig):
        indices: jax.Array = np.array([0, 0])

        def build(self, spec):
            agent = super().build(spec)
            return agent.replace(
                update=lambda state, *_: (state, {"x": jnp.arange(5)[self.indices]})
            )

    cfg = Chosen(env="gymnax/CartPole-v1", num_envs=1, total_timesteps=16, hidden_sizes=())

    def logged(indices):
        return purerl.make_train(cfg.replace(indices=indices))(jax.random.key(0)).metrics["x/1"]

    assert jax.vmap(logged)(jnp.array([[1, 2], [3, 4]])).ravel().tolist() == [2, 4]
    with pytest.raises(ValueError, match="indices is 'a'; use an array"):
        cfg.replace(indices="a")


def test_a_container_of_arrays_stays_as_it_is_given():
    class Weighted(purerl.PPOConfig):
        weights: tuple[jax.Array, ...] = ()

    assert Weighted(env="gymnax/CartPole-v1").weights == ()
