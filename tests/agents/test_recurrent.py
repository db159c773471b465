from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl
from purerl import parts
from tests.probes import Constant, Counter, slow, start, tiny

KEY = jax.random.key(0)


class Recall(purerl.Env):
    """Shows a sign, waits three steps, and pays 1 for naming it."""

    observation_space = purerl.Box(-1.0, 1.0, (2,))
    action_space = purerl.Discrete(2)

    def reset(self, key):
        answer = jax.random.randint(key, (), 0, 2)
        return (answer, 0), jnp.array([2.0 * answer - 1, 0])

    def step(self, key, state, action):
        answer, time = state
        reward = (time == 3) & (action == answer)
        return (answer, time + 1), purerl.TimeStep(jnp.array([0.0, time == 2]), reward, time == 3)


class Head(nn.Module):
    size: int

    @nn.compact
    def __call__(self, memory, x):
        memory = nn.tanh(nn.Dense(4)(jnp.concatenate([memory, x])) + 0.5)
        return memory, nn.Dense(self.size)(memory)

    def initialize_carry(self, key, input_shape):
        return jnp.ones(4)


@pytest.mark.parametrize(
    "fields",
    [
        {"recurrent": "lstm", "memory_size": 4},
        {"networks": {"encoder": nn.Dense(3), "actor": Head(2), "critic": Head(1)}},
    ],
)
def test_the_update_remembers_and_forgets_as_the_rollout_did(fields):
    class Probing(purerl.PPOConfig):
        def loss(self, new, sample):
            gaps = (
                jnp.abs(new.log_prob - sample.old.log_prob),
                jnp.abs(new.value - sample.old.value),
            )
            return super().loss(new, sample)[0], {"gap": sum(gaps)}

    cfg = tiny(Counter(limit=5), Probing, learning_rate=0.0, **fields)
    agent, state, rollout = start(cfg)
    # From the middle of an episode, so that the first memory matters too.
    later = jax.tree.map(lambda x: x[2:], rollout)
    assert jax.jit(agent.update)(state, later, KEY)[1]["gap"] < 1e-6

    memory = jax.tree.leaves(rollout["agent_memory"])[0]
    np.testing.assert_array_equal(memory[5:10], memory[:5])
    assert not np.allclose(memory[2], memory[0])
    replayed = purerl.replay(partial(agent.act, state), agent.init_memory(4), rollout)[1]
    chex.assert_trees_all_close(replayed, rollout, atol=1e-6)


def test_a_time_limit_bootstraps_from_the_final_observation_with_its_memory():
    class Probing(purerl.A2CConfig):
        def loss(self, new, sample):
            return new.value, {"target": sample.target}

    class Adding(nn.Module):
        def __call__(self, total, x):
            return total + x, total + x

        def initialize_carry(self, key, input_shape):
            return jnp.zeros(1)

    cfg = tiny(Counter(limit=2, reward=0.0), Probing, networks={"critic": Adding()}, gae_lambda=0.0)
    agent, state, rollout = start(
        cfg.replace(gamma=1.0, normalize_obs=False, normalize_value=False)
    )
    # The next values are 0 + 1, and then 0 + 1 + 2.
    assert jax.jit(agent.update)(state, rollout, KEY)[1]["target"] == 2


def test_a_gru_learns_to_recall_and_is_saved_evaluated_and_stepped(tmp_path):
    fields = {"recurrent": "gru", "memory_size": 16, "learning_rate": 1e-2, "num_logs": 2}
    cfg = tiny(Recall(), total_timesteps=20_000, num_envs=16, num_steps=10, **fields)
    purerl.run(cfg, tmp_path, callback=lambda *_: True, checkpoint_every=10**6)
    purerl.run(cfg, tmp_path, resume=True, checkpoint_every=10**6)
    state = purerl.load(tmp_path, cfg=cfg)[1]
    assert purerl.evaluate(cfg, state, KEY).returns.mean() == 1

    policy = purerl.make_policy(cfg, state)
    memory, _ = policy.step(policy.init_memory(2), [[-1.0, 0.0], [1.0, 0.0]])
    for is_last in (0.0, 0.0, 1.0):
        memory, action = policy.step(memory, [[0.0, is_last]] * 2)
    assert action.tolist() == [0, 1]
    again = policy.step(memory, [[1.0, 0.0]] * 2, first=[True, False])[0]["encoder"]
    fresh = policy.step(policy.init_memory(), [1.0, 0.0])[0]["encoder"]
    assert np.isclose(again, fresh, atol=1e-5).all(1).tolist() == [True, False]
    assert policy.step(policy.init_memory(), [1.0, 0.0], KEY)[1].shape == ()
    with pytest.raises(TypeError, match="init_memory"):
        policy([1.0, 0.0])
    with pytest.raises(ValueError, match="for this batch of obs"):
        policy.step(memory, [1.0, 0.0])


class Forgetful(Head):
    def __call__(self, memory, x):
        return x


@pytest.mark.parametrize(
    ("algorithm", "fields", "message"),
    [
        (purerl.PPOConfig, {"recurrent": "rnn"}, "Choose from: gru, lstm"),
        (purerl.PPOConfig, {"recurrent": "gru", "num_minibatches": 8}, "divisor of num_envs"),
        (purerl.PPOConfig, {"networks": {"encoder": Forgetful(1)}}, "return `memory, output`"),
        (purerl.PPOConfig, {"recurrent": "gru", "networks": {"encoder": Head(1)}}, "keep one"),
        (purerl.A2CConfig, {"desired_kl": 0.01, "num_epochs": 1, "num_minibatches": 1}, "always 0"),
        (purerl.DQNConfig, {"networks": {"critic": Head(2)}}, "memory in its encoder alone"),
    ],
)
def test_what_does_not_fit_is_named(algorithm, fields, message, compilations):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(tiny(Constant(), algorithm, **fields))(KEY)
    assert not compilations


class ContinuousRecall(Recall):
    action_space = purerl.Box(-1.0, 1.0, (1,))

    def step(self, key, state, action):
        state, step = super().step(key, state, 0)
        return state, step.replace(reward=step.terminated * (2.0 * state[0] - 1) * action[0])


REPLAY = {"num_steps": 2, "gradient_steps": 2, "buffer_size": 1024, "history_length": 4, "tau": 0.1}


@pytest.mark.parametrize(
    ("algorithm", "env", "fields"),
    [
        (purerl.DQNConfig, Recall(), REPLAY | {"total_timesteps": 8_000}),
        slow(purerl.PQNConfig, Recall(), {"total_timesteps": 30_000, "num_steps": 8}),
        slow(purerl.TD3Config, ContinuousRecall(), REPLAY | {"total_timesteps": 8_000}),
        slow(
            purerl.SACConfig,
            ContinuousRecall(),
            REPLAY | {"total_timesteps": 8_000, "target_entropy": -3.0},
        ),
    ],
)
def test_agents_with_action_values_learn_to_recall(algorithm, env, fields):
    sizes = {"recurrent": "gru", "memory_size": 16, "hidden_sizes": (16,), "num_envs": 16}
    cfg = tiny(env, algorithm, learning_rate=5e-3, **sizes | fields)
    assert purerl.evaluate(cfg, purerl.make_train(cfg)(KEY).state, KEY).returns.mean() > 0.9


@pytest.mark.parametrize("iterations", [slow(1), 3])
def test_a_replayed_transition_has_the_memory_with_which_it_was_collected(iterations):
    class Adding(nn.Module):
        def __call__(self, total, x):
            return total + x, total + x

        def initialize_carry(self, key, input_shape):
            return jnp.ones(1)

    class Probing(purerl.DQNConfig):
        def build(self, spec):
            networks = parts.DiscreteQ(self, spec)

            def gap(history, state):
                time = history.obs[-1, 0]
                total = networks.bind(state).features(history).actor[0]
                return jnp.abs(total - 1 - time * (time + 1) / 2)

            def learn(state, batch, key, step):
                gaps = jax.vmap(gap, (0, None))
                return state, {"gap": (gaps(batch.obs, state) + gaps(batch.next_obs, state)).max()}

            def update(state, rollout, key):
                return parts.fit_replay(parts.Learner(networks), state, learn, rollout, key)

            return super().build(spec).replace(update=update)

    fields = {"networks": {"encoder": Adding()}, "normalize_obs": False, "history_length": 4}
    sizes = {"total_timesteps": 64 * iterations, "learning_starts": 0, "batch_size": 512}
    cfg = tiny(Counter(limit=7), Probing, **fields | sizes)
    assert not purerl.make_train(cfg)(KEY).metrics["gap"].any()


def test_a_loss_goes_on_from_the_memory_of_its_own_step_and_can_transform_its_prediction():
    class Adding(nn.Module):
        def __call__(self, total, x):
            return total + x, total + x

        def initialize_carry(self, key, input_shape):
            return jnp.zeros(1)

    class Probing(purerl.A2CConfig):
        def loss(self, new, sample):
            time = sample.row["next_obs"][0]
            total = new.networks.features(sample.row["next_obs"]).actor[0]
            change = jax.tree.map(jnp.subtract, jax.lax.stop_gradient(new), sample.old)
            return change.value, {"gap": jnp.abs(total - time * (time + 1) / 2)}

    cfg = tiny(Counter(), Probing, networks={"encoder": Adding()}, normalize_obs=False)
    agent, state, rollout = start(cfg)
    assert jax.jit(agent.update)(state, rollout, KEY)[1]["gap"] == 0
