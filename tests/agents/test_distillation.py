import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl.wrappers import History, ObservationNoise
from tests.probes import Matching, slow, start, tiny

KEY = jax.random.key(0)


class Hint(purerl.Env):
    """The senses show a number at the first of two steps. "secret" shows it at both."""

    observation_space = dict.fromkeys(["senses", "secret"], purerl.Box(-1.0, 1.0, (1,)))
    action_space = purerl.Box(0.0, 4.0, (1,))

    def reset(self, key):
        number = jax.random.uniform(key, (1,), minval=-1)
        return (number, 0), {"senses": number, "secret": number}

    def step(self, key, state, action):
        number, time = state
        obs, miss = {"senses": 0 * number, "secret": number}, abs(action - 2 - number)[0]
        return (number, time + 1), purerl.TimeStep(obs, -miss, time == 1)


class Half(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x / 2


class Remembering(nn.RNNCellBase):
    def initialize_carry(self, key, shape):
        return jnp.zeros(1)

    @nn.compact
    def __call__(self, memory, x):
        return memory + x, (memory + x) / 2


purerl.register_env("tests/Hint", Hint)


def expert(actor=None, group="secret"):
    """A perfect teacher."""
    networks, groups = {"actor": actor or Half()}, {"actor": group}
    cfg = tiny("tests/Hint", networks=networks, obs_groups=groups, normalize_obs=False)
    return cfg, purerl.make_agent(cfg).init(KEY)


def student(env, teacher, **fields):
    sizes = {"total_timesteps": 64 * 100, "hidden_sizes": (16,), "learning_rate": 0.02}
    fields = sizes | {"obs_groups": {"actor": "senses"}} | fields
    schedules = {"learning_rate": purerl.LinearSchedule()}
    return tiny(env, purerl.DistillConfig, teacher=teacher, schedules=schedules, **fields)


def miss(cfg):
    state = purerl.make_train(cfg)(KEY).state
    return -purerl.evaluate(cfg, state, KEY, 256).returns.mean()


@pytest.mark.parametrize(
    ("env", "fields", "wanted"),
    [
        slow("tests/Hint", {}, 0.5),  # The second step can only be guessed.
        (History("tests/Hint", 2), {}, 0),
        slow("tests/Hint", {"recurrent": "gru", "memory_size": 8, "distill_loss": "huber"}, 0),
    ],
)
def test_a_student_learns_what_its_senses_and_its_memory_allow(env, fields, wanted):
    assert miss(student(env, expert(), **fields)) == pytest.approx(wanted, abs=0.07)


def test_a_teacher_remembers_across_rollouts_and_sees_no_noise():
    env = ObservationNoise("tests/Hint", {"senses": 5.0})
    teacher, groups = expert(Remembering(), "senses"), {"actor": "secret"}
    cfg = student(env, teacher, obs_groups=groups, num_steps=3, num_envs=16)
    assert miss(cfg) < 0.07


def test_a_teacher_sees_what_a_users_wrapper_makes_of_observations():
    class Blind(purerl.Wrapper):
        def reset(self, key):
            state, obs = self.env.reset(key)
            return state, jax.tree.map(jnp.zeros_like, obs)

        def step(self, key, state, action):
            state, step = self.env.step(key, state, action)
            return state, step.replace(obs=jax.tree.map(jnp.zeros_like, step.obs))

    cfg = student(Blind(ObservationNoise("tests/Hint", 0.1)), expert(), learning_rate=0)
    agent, state, rollout = start(cfg)
    assert jax.jit(agent.update)(state, rollout, KEY)[1]["loss"] == 0


def test_the_loss_is_the_error_of_the_mean_on_the_policys_scale():
    for kind, factor in (("squared", 1), ("huber", 0.5)):
        cfg = student("tests/Hint", expert(), learning_rate=0, distill_loss=kind)
        agent, state, rollout = start(cfg.replace(networks={"actor": Half()}, normalize_obs=False))
        wanted = np.square((rollout.obs["senses"] - rollout.obs["secret"]) / 2).mean()
        loss = jax.jit(agent.update)(state, rollout, KEY)[1]["loss"]
        assert loss == pytest.approx(factor * wanted, rel=1e-5)


def test_a_student_of_a_folder_loads_without_it_and_notices_another(tmp_path):
    purerl.register_env("tests/Matching", Matching)
    ppo = tiny("tests/Matching", total_timesteps=64 * 30, learning_rate=0.02)
    state = purerl.make_train(ppo)(KEY).state
    purerl.save(ppo, state, teacher := tmp_path / "teacher")
    cfg = student("tests/Matching", teacher, obs_groups={}, total_timesteps=64 * 20)
    purerl.run(cfg, tmp_path / "student", progress=False)

    better = jax.tree.map(lambda x: x + 1, state)
    purerl.save(ppo, better, teacher)
    with pytest.raises(ValueError, match="files that teacher names have changed"):
        purerl.run(cfg, tmp_path / "student", resume=True, progress=False)
    shutil.rmtree(teacher)
    assert purerl.evaluate(*purerl.load(tmp_path / "student"), KEY).returns.mean() == 1


@pytest.mark.slow
def test_a_student_learns_outside_jax():
    ppo = tiny("gymnasium/Pendulum-v1")
    teacher = ppo, jax.tree.map(lambda x: 3 * x, purerl.make_agent(ppo).init(KEY))
    cfg = student(History("gymnasium/Pendulum-v1", 2), teacher, obs_groups={}, learning_rate=3e-3)
    loss = purerl.make_train(cfg)(KEY).metrics["loss"]
    assert loss[-10:].mean() < loss[0] / 10


def test_ppo_goes_on_from_a_student_whose_policy_waits_for_the_critic():
    cfg = student("tests/Hint", expert(), total_timesteps=64, hidden_sizes=(8,))
    learned = purerl.make_train(cfg)(KEY).state
    fields = {"obs_groups": cfg.obs_groups, "desired_kl": 0.01, "deviation_form": "plain"}
    train = purerl.make_train(tiny("tests/Hint", critic_warmup=128, **fields))
    runs = [train.init(KEY, learned)]
    for _ in range(3):
        runs.append(train.advance(runs[-1])[0])
    first, _, waited, moved = (run.state for run in runs)

    assert first.params["actor"]["deviation"] == pytest.approx(0.2)
    for part in (lambda x: x.params["actor"], lambda x: x.normalizers["obs"], lambda x: x.extras):
        jax.tree.map(np.testing.assert_array_equal, part(first), part(waited))
    for role, later in (("critic", waited), ("actor", moved)):
        kernels = (x.params[role]["Dense_0"]["kernel"] for x in (first, later))
        assert not np.allclose(*kernels)


def test_a_warm_start_takes_the_networks_that_are_named():
    cfg = tiny("tests/Hint")
    trained = jax.tree.map(lambda x: x + 1, purerl.make_agent(cfg).init(KEY))
    for role, other in (("actor", "critic"), ("critic", "actor")):
        sizes = {"critic_hidden_sizes": (8,), "hidden_sizes": (5,)}
        own = cfg.replace(warm_networks=role, **sizes if role == "critic" else {})
        own = own.replace(initial_deviation=0.3)
        warm, cold = (purerl.make_train(own).init(KEY, x).state for x in (trained, None))
        jax.tree.map(np.testing.assert_array_equal, warm.params[other], cold.params[other])
        jax.tree.map(
            np.testing.assert_array_equal, *(x.params[role]["Dense_0"] for x in (warm, trained))
        )
        assert warm.params["actor"]["log_deviation"] == pytest.approx(np.log(0.3))
        assert warm.normalizers["value"].count == (role == "critic")
    with pytest.raises(ValueError, match="Did you mean 'actor'"):
        purerl.make_train(cfg.replace(warm_networks="actr")).init(KEY, trained)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: student("tests/Hint", None), "teacher is missing"),
        (lambda: student("tests/Hint", 3), "give a run folder"),
        (lambda: student("tests/Hint", "nowhere"), "nowhere does not exist"),
        (lambda: student(Matching(), expert(), obs_groups={}), "trained for the actions"),
        (lambda: student("tests/Hint", expert(), rnd_coef=1), "reads no rewards"),
    ],
)
def test_a_wrong_teacher_is_refused(make, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        purerl.make_train(make())
