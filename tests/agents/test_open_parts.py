"""The built-in algorithms are files that a user can read, copy and edit."""

import ast
import inspect
import runpy
import shutil
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import parts
from tests.probes import Aim, Constant, slow, tiny

KEY = jax.random.key(0)
AGENTS = Path(purerl.__file__).parent / "agents"


def imported(name):
    nodes = ast.walk(ast.parse((AGENTS / f"{name}.py").read_text()))
    ours = [x for x in nodes if isinstance(x, ast.ImportFrom) and x.module.startswith("purerl")]
    return {(node.module, alias.name) for node in ours for alias in node.names}


@pytest.mark.parametrize("name", ["ppo", "sac", "dqn"])
def test_an_algorithm_is_short_and_needs_few_files_of_public_parts(name):
    assert len((AGENTS / f"{name}.py").read_text().splitlines()) < 200
    assert imported(name) <= {("purerl.parts", part) for part in parts.__all__}
    # These two do nothing unless a setting that the papers lack turns them on.
    used = [getattr(parts, x) for _, x in imported(name) if x not in ("Pace", "with_symmetry")]
    called = [
        x
        for x in used
        if inspect.isfunction(x)
        or x in (parts.Learner, parts.ActorCritic, parts.ContinuousQ, parts.DiscreteQ)
    ]
    assert len({x.__module__ for x in called}) <= 4


@pytest.mark.parametrize(
    ("name", "env"), [("PPO", Constant()), ("SAC", Aim()), slow("DQN", Constant())]
)
def test_a_copy_outside_the_package_trains_as_the_original(name, env, tmp_path):
    file = shutil.copy(AGENTS / f"{name.lower()}.py", tmp_path)
    algorithms = runpy.run_path(file)[f"{name}Config"], getattr(purerl, f"{name}Config")
    copy, original = (purerl.make_train(tiny(env, algorithm))(KEY) for algorithm in algorithms)
    chex.assert_trees_all_equal(copy, original)
    assert copy.metrics["value_loss"][-1] > 0


class Counting(parts.OffPolicyConfig):
    roles = ("critic",)

    def build(self, spec):
        networks = parts.DiscreteQ(self, spec)
        learner = parts.Learner(networks)

        def learn(state, batch, key, step):
            def rarely(state):
                def loss(new, row):
                    return 0.0, {"rare": step * jnp.array([1.0, 2.0])}

                state, metrics = learner.descend(state, ["encoder", "critic"], loss, batch, key=key)
                return learner.descend(state, "encoder", loss, batch, key=key)[0], metrics | {
                    "five": 5
                }

            state, metrics = parts.when(step % 3 == 0, rarely, state)
            return state, metrics | {"step": step, "step_count": 1}

        return parts.off_policy_agent(
            networks,
            init=lambda key: parts.with_replay(learner, learner.init(key)),
            explore=lambda online, features, key, state: online.greedy(features),
            update=lambda state, *given: parts.fit_replay(learner, state, learn, *given),
        )


@pytest.mark.parametrize("gradient_steps", [1, 2])
def test_a_new_metric_is_averaged_over_the_steps_that_gave_it(gradient_steps):
    cfg = tiny(Constant(), Counting, total_timesteps=64 * 7, gradient_steps=gradient_steps)
    metrics = purerl.make_train(cfg.replace(num_logs=1))(KEY).metrics
    steps = np.arange(1, 6 * gradient_steps + 1)
    rare = steps[2::3].mean()
    expected = {"step": steps.mean(), "step_count": len(steps), "rare/0": rare, "rare/1": 2 * rare}
    expected |= {"five": 5, "update_count": len(steps) // 3}
    assert {name: metrics[name][0] for name in expected} == pytest.approx(expected)
    assert not any("@" in name for name in metrics)


def test_priorities_need_errors():
    with pytest.raises(ValueError, match=r"Counting gives no errors.*'priority'"):
        purerl.make_train(tiny(Constant(), Counting, prioritized=True))


@pytest.mark.parametrize(
    ("roles", "further", "message"),
    [
        ("critic", [], "No gradient step trains the encoder"),
        (["critic", "encoder"], ["actor"], "say how to act"),
    ],
)
def test_a_network_that_would_be_left_out_is_named(roles, further, message):
    class Forgetful(purerl.DQNConfig):
        def build(self, spec):
            networks = parts.DiscreteQ(self, spec)
            for role in further:
                networks.add(role, networks.mlp(2))
            learner = parts.Learner(networks)

            def update(state, rollout, key):
                return learner.descend(state, roles, lambda *_: (0.0, {}), rollout.reward, key=key)

            def explore(online, features, key, state):
                return online.greedy(features)

            return parts.off_policy_agent(
                networks, init=learner.init, explore=explore, update=update
            )

    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(Constant(), Forgetful, recurrent="gru"))
