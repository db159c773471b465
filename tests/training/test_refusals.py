"""What cannot fit, or would be ignored or misread, is refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import BCConfig, DQNConfig, GAILConfig, PPOConfig
from purerl.core import machine
from tests.probes import Constant, always, tiny

KEY = jax.random.key(0)
SHOWN = {"demonstrations": {"obs": np.zeros((2, 1)), "action": np.zeros(2, int)}}


@pytest.fixture
def _a_gigabyte(monkeypatch):
    monkeypatch.setattr(machine, "device_memory", lambda: 10**9)


@pytest.mark.usefixtures("_a_gigabyte")
@pytest.mark.parametrize(
    ("algorithm", "field", "value", "others"),
    [
        (PPOConfig, "num_envs", 10**12, {}),
        (PPOConfig, "num_envs", 10**5, {}),
        (PPOConfig, "num_envs", 10**6, {"env": "gymnasium/CartPole-v1", "num_steps": 1}),
        (PPOConfig, "num_steps", 10**9, {}),
        (PPOConfig, "hidden_sizes", (10**5, 10**5), {}),
        (PPOConfig, "hidden_sizes", (10**12,), {}),
        (PPOConfig, "memory_size", 10**5, {"recurrent": "gru"}),
        (PPOConfig, "num_epochs", 10**6, {}),
        (PPOConfig, "num_epochs", 10**10, {}),
        (PPOConfig, "eval_episodes", 10**9, {}),
        (PPOConfig, "eval_episodes", 10**11, {"env": "gymnasium/CartPole-v1"}),
        (PPOConfig, "num_logs", 10**9, {"total_timesteps": 10**12}),
        (DQNConfig, "batch_size", 10**8, {}),
        (DQNConfig, "batch_size", 10**8, {"env": "gymnasium/CartPole-v1"}),
        (BCConfig, "gradient_steps", 10**8, SHOWN),
        (GAILConfig, "discriminator_batch_size", 10**8, SHOWN),
    ],
)
def test_a_setting_that_cannot_fit_is_named(algorithm, field, value, others, compilations):
    with pytest.raises(ValueError, match=f"{field} is .*; lower .*{field}"):
        purerl.make_train(algorithm(**{"env": Constant(), field: value} | others))
    assert not compilations


@pytest.mark.usefixtures("_a_gigabyte")
def test_counts_that_cannot_fit_are_named():
    cfg = tiny(Constant(), hidden_sizes=(256, 256))
    state = jax.eval_shape(purerl.make_agent(cfg).init, KEY)
    keys = jax.ShapeDtypeStruct((10**4,), KEY.dtype)
    for name, call in [
        ("seeds", lambda: purerl.train_seeds(cfg, range(10**30))),
        ("seeds", lambda: purerl.train_seeds(cfg, 10**4)),
        ("vmapped runs", lambda: jax.eval_shape(jax.vmap(purerl.make_train(cfg)), keys)),
        ("num_steps", lambda: purerl.rollout(Constant(), always(0), KEY, 10**10)),
        ("episodes", lambda: purerl.evaluate(cfg, state, KEY, 10**8)),
    ]:
        with pytest.raises(ValueError, match=f"{name} is .* GB"):
            call()


def test_vmapped_runs_at_different_iterations_are_refused():
    train = purerl.make_train(tiny(Constant(), purerl.A2CConfig, hidden_sizes=()))
    runs = jax.tree.map(lambda x: jnp.stack([x, x]), train.init(KEY))
    apart = runs.replace(state=runs.state.replace(iteration=jnp.int32([0, 1])))
    with pytest.raises(ValueError, match=r"at the iterations \[0 1\]"):
        jax.vmap(train.advance)(apart)
    advance = jax.jit(jax.vmap(train.advance))
    assert advance(runs)[0].state.iteration.tolist() == [1, 1]
    with pytest.raises((ValueError, RuntimeError), match=r"at the iterations \[0 1\]"):
        jax.block_until_ready(advance(apart))


@pytest.mark.parametrize(
    ("answer", "log_points"), [({"saved": 1}, 4), (1, 4), (True, 1), (np.array([True]), 1)]
)
def test_only_true_from_a_callback_stops_the_run(answer, log_points):
    result = purerl.train_seeds(tiny("gymnax/CartPole-v1"), 1, callback=lambda *_: answer)
    assert result.metrics["timesteps"].shape == (1, log_points)


def test_a_loss_that_is_never_called_is_refused():
    class Mixin:
        def loss(self, new, sample):
            return new.value, {}

    class Wrapped(Mixin, DQNConfig):
        def build(self, spec):
            return super().build(spec)

    class Misnamed(PPOConfig):
        def critic_loss(self): ...

    class Static(DQNConfig):
        loss = staticmethod(Mixin.loss)

    class Helped(PPOConfig):
        def value_loss(self): ...

        def loss(self, new, sample):
            return self.value_loss() if self.recurrent else super().loss(new, sample)

    purerl.make_train(tiny(Constant(), Helped))
    for algorithm, name in [(Wrapped, "loss"), (Static, "loss"), (Misnamed, "critic_loss")]:
        with pytest.raises(ValueError, match=f"a method {name}, which its algorithm never calls"):
            purerl.make_train(tiny(Constant(), algorithm))
    purerl.make_train(tiny(Constant(), type("Used", (Mixin, PPOConfig), {})))
