"""What a subclass can add to a built-in algorithm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from tests.probes import Aim, Constant, slow, start, tiny

KEY = jax.random.key(0)
SHOWN = {"demonstrations": {"obs": np.zeros((2, 1)), "action": np.zeros((2, 2))}}


@pytest.mark.parametrize(
    ("algorithm", "fields"),
    [
        (purerl.PPOConfig, {}),
        (purerl.SACConfig, {}),
        slow(purerl.TD3Config, {}),
        slow(purerl.GAILConfig, SHOWN),
        slow(purerl.BCConfig, SHOWN),
    ],
)
def test_a_further_network_passes_through_updates_checkpoints_and_warm_starts(
    algorithm, fields, tmp_path
):
    class Counting(algorithm):
        def build(self, spec):
            agent = super().build(spec)

            def init(key):
                state = agent.init(key)
                params, opt_state = (
                    x | {"mine": jnp.zeros(1)} for x in (state.params, state.opt_state)
                )
                return state.replace(params=params, opt_state=opt_state)

            def update(state, rollout, key):
                state, metrics = agent.update(state, rollout, key)
                return state.replace(
                    params=state.params | {"mine": state.params["mine"] + 1}
                ), metrics

            return agent.replace(init=init, update=update)

    sizes = {"num_envs": 2, "num_steps": 4, "total_timesteps": 16, "hidden_sizes": ()}
    warm_up = {"learning_starts": 0, "buffer_size": 16} if hasattr(algorithm, "tau") else {}
    cfg = Counting(env=Aim(), **sizes | warm_up | fields)
    purerl.run(cfg, tmp_path, progress=False, checkpoint_every=100)
    state = purerl.load(tmp_path, cfg=cfg)[1]
    assert purerl.make_train(cfg).init(KEY, state).state.params["mine"] == 2


@pytest.mark.parametrize(
    "fields", [{}, {"recurrent": "gru", "memory_size": 3}, slow({"critic_epochs": 1})]
)
def test_a_loss_reaches_the_distribution_the_features_and_the_parameters(fields):
    class Steered(purerl.PPOConfig):
        def loss(self, new, sample):
            assert new.features.actor.shape == (self.memory_size if self.recurrent else 1,)
            bias = new.params["critic"]["Dense_1"]["bias"][0]
            return jnp.square(bias - 1) - new.distribution.log_prob(1), {}

    cfg = tiny(Constant(), Steered, learning_rate=0.1, **fields)
    agent, state, rollout = start(cfg)
    state, _ = jax.jit(agent.update)(state, rollout, KEY)
    assert state.params["critic"]["Dense_1"]["bias"] > 0.15
    assert np.diff(state.params["actor"]["Dense_1"]["bias"]) > 0.3


@pytest.mark.parametrize(
    ("value", "found"), [(np.zeros(101), r"of shape \(101,\)"), ({}, "a dict")]
)
def test_a_metric_that_cannot_be_logged_is_named(value, found):
    class Logging(purerl.A2CConfig):
        def build(self, spec):
            return super().build(spec).replace(update=lambda state, *_: (state, {"mine": value}))

    with pytest.raises(ValueError, match=f"metric 'mine' is {found}"):
        purerl.make_train(tiny(Constant(), Logging))
