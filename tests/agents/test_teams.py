import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl
from tests.probes import Rivals, Sacrifice, all_finite, always, slow, start, tiny

KEY = jax.random.key(0)
FALLING = {"learning_rate": purerl.LinearSchedule()}
LEARNING = {"num_envs": 16, "num_steps": 12, "total_timesteps": 40_000, "hidden_sizes": (32,)}
LEARNING |= {"learning_rate": 5e-3, "gamma": 0.9, "schedules": FALLING, "num_logs": 2}


def trained(cfg):
    result = jax.jit(purerl.make_train(cfg))(KEY)
    assert all_finite(result.state.params)
    return result


@pytest.mark.parametrize(
    ("algorithm", "fields"),
    [
        (purerl.PPOConfig, {}),
        (purerl.PQNConfig, {}),
        slow(purerl.PPOConfig, {"share_parameters": False}),
        slow(purerl.PQNConfig, {"share_parameters": False}),
        slow(purerl.PPOConfig, {"recurrent": "gru", "memory_size": 16}),
        slow(purerl.PQNConfig, {"recurrent": "gru", "memory_size": 16}),
        slow(purerl.PPOConfig, {"recurrent": "lstm", "memory_size": 16, "share_parameters": False}),
    ],
)
def test_a_team_is_credited_for_its_reward_also_after_an_agent_has_died(algorithm, fields):
    is_vdn = algorithm is purerl.PQNConfig
    cfg = tiny(
        Sacrifice(), algorithm, **LEARNING, **fields, **{"epsilon_end": 0.01} if is_vdn else {}
    )
    state = trained(cfg).state
    np.testing.assert_allclose(purerl.evaluate(cfg, state, KEY, 16).returns, 1.5)

    values = purerl.make_agent(cfg).value(state, Sacrifice().reset(KEY)[1])
    assert values.shape == (2,)
    # Each of PPO's critics knows the team's value, and VDN's add up to it.
    np.testing.assert_allclose(values.sum() if is_vdn else values, 0.9 * 0.5 + 0.81, atol=0.05)


@pytest.mark.parametrize("shared", [True, slow(False)])
def test_the_gradient_of_vdn_is_that_of_the_teams_squared_error(shared):
    fields = {"num_epochs": 1, "num_minibatches": 1, "max_grad_norm": None, "gamma": 0.0}
    fields |= {"optimizer": optax.sgd, "learning_rate": 1.0, "normalize_obs": False}
    cfg = tiny(Sacrifice(), purerl.PQNConfig, share_parameters=shared, **fields)
    agent, state, rows = start(cfg)

    def team_error(params):
        q = agent.value(state.replace(params=params), rows.obs, rows.action)
        return jnp.square(q.sum(-1) - rows.reward).mean()

    loss, gradient = jax.jit(jax.value_and_grad(team_error))(state.params)
    after, metrics = jax.jit(agent.update)(state, rows, KEY)
    np.testing.assert_allclose(metrics["value_loss"], loss, rtol=1e-5)
    # Shared parameters take the mean over the agents' rows.
    for old, new, x in zip(
        *map(jax.tree.leaves, (state.params, after.params, gradient)), strict=True
    ):
        np.testing.assert_allclose((old - new) * (2 if shared else 1), x, atol=1e-4)


def test_a_dead_agents_rows_teach_the_critic_and_not_the_actor():
    agent, state, rows = start(tiny(Sacrifice(), entropy_coef=0.1))
    dead = rows.replace(obs=rows.obs | {"alive": jnp.zeros_like(rows.obs["alive"])})
    after = jax.jit(agent.update)(state, dead, KEY)[0].params

    def is_same(role):
        return jax.tree.all(jax.tree.map(np.array_equal, state.params[role], after[role]))

    assert (is_same("actor"), is_same("critic")) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "fields"),
    [
        (purerl.PPOConfig, {}),
        (purerl.PPOConfig, {"share_parameters": False, "share_rewards": True}),
        (purerl.SACConfig, {"gradient_steps": 8, "buffer_size": 4096, "batch_size": 64}),
        (purerl.TD3Config, {"gradient_steps": 8, "buffer_size": 4096, "share_parameters": False}),
    ],
)
def test_agents_with_their_own_rewards_learn_their_own_actions(algorithm, fields):
    cfg = tiny(Rivals(), algorithm, **LEARNING | {"gamma": 0.5} | fields)
    state, metrics = trained(cfg)
    action = purerl.make_policy(cfg, state)(np.zeros((2, 1)))
    np.testing.assert_allclose(action, [[0.5], [-0.5]], atol=0.2)
    assert (metrics["timesteps"][-1], metrics["episode_length"][-1]) == (209 * 192, 4)

    played = purerl.evaluate(cfg, state, KEY, 2)
    own = played.extras["return/high"], played.extras["return/low"]
    np.testing.assert_allclose(own, 4, atol=0.2)
    np.testing.assert_allclose(played.returns, sum(own), rtol=1e-6)
    if algorithm is purerl.PPOConfig:  # The time limit is no end to a value.
        worth = 4 if cfg.share_rewards else 2
        np.testing.assert_allclose(
            purerl.make_agent(cfg).value(state, np.ones((2, 1))), worth, rtol=0.1
        )


def test_a_rollout_has_each_agents_reward_and_its_own_history():
    rows = purerl.rollout(purerl.wrappers.History(Rivals(), 3), always([[0.5], [0.5]]), KEY, 5)
    np.testing.assert_array_equal(rows["agent_rewards"][:, 0], [[1, 0]] * 5)
    np.testing.assert_array_equal(rows.reward, np.ones((5, 1)))
    np.testing.assert_array_equal(rows.next_obs[3, 0, :, :, 0], [[2, 3, 4]] * 2)
    assert purerl.make_env(Sacrifice(), History=3).observation_space["alive"].shape == (2,)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_a_teams_run_resumes_loads_and_warm_starts(shared, tmp_path):
    purerl.register_env("test/Sacrifice", Sacrifice)
    cfg = tiny("test/Sacrifice", recurrent="gru", share_parameters=shared, num_logs=4)
    whole = purerl.run(cfg, tmp_path / "whole", 2)
    purerl.run(cfg, tmp_path / "cut", 2, callback=lambda *_: True)
    resumed = purerl.run(cfg, tmp_path / "cut", 2, resume=True)
    jax.tree.map(np.testing.assert_array_equal, whole.state.params, resumed.state.params)

    loaded, state = purerl.load(tmp_path / "whole")
    assert state.spec.team == Sacrifice.team
    policy, obs = purerl.make_policy(loaded, state), Sacrifice().reset(KEY)[1]
    memory, action = policy.step(policy.init_memory(), obs, first=True)
    assert (action.shape, jax.tree.leaves(memory)[0].shape) == ((2,), (2, 64))
    warm = purerl.make_train(cfg).init(KEY, state).state
    jax.tree.map(np.testing.assert_array_equal, warm.params, state.params)


def changed(kind, **attributes):
    return type(kind.__name__, (kind,), attributes)()


@pytest.mark.parametrize(
    ("env", "fields", "message"),
    [
        (changed(Rivals, team=purerl.Team(3)), {}, "team has 3 agents; make it with team.stack"),
        (changed(Sacrifice, action_space=purerl.MultiDiscrete([2, 3])), {}, "team.stack"),
        (changed(Sacrifice, team=purerl.Team(2)), {}, "one for each of 2 agents, or declare"),
        (changed(Rivals, team=purerl.Team(2, shared_reward=True)), {}, "give one number"),
        (Rivals(), {"mirror": {"obs": {"signs": 1}, "action": {"signs": -1}}}, "single agent"),
        (Rivals(), {"algorithm": purerl.GAILConfig}, "GAILConfig is for a single agent"),
        (Rivals(), {"recurrent": "gru", "num_minibatches": 8}, "num_envs, which is 4"),
    ],
)
def test_a_mistake_in_a_team_is_named(env, fields, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(env, **fields))


def test_an_environments_own_attribute_called_team_is_left_to_it():
    env = changed(Sacrifice, team="red")
    assert purerl.EnvBatch(env, 1).env.spec.team is None
