"""SAC with an ensemble of dropout critics, as in REDQ and DroQ, whose networks are reset at times.

purerl train ensemble-sac --import examples.ensemble_sac --env gymnax/Pendulum-v1
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

import purerl
from purerl import parts


class DropoutCritic(nn.Module):
    sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, obs, action, train):
        x = jnp.concatenate([obs, action])
        for size in self.sizes:
            x = nn.Dropout(0.01, deterministic=not train)(nn.Dense(size)(x))
            x = nn.relu(nn.LayerNorm()(x))
        return nn.Dense(1)(x)


class EnsembleSAC(parts.OffPolicyConfig):
    total_timesteps: parts.Count = 10_000
    gradient_steps: parts.Count = 2
    num_critics: parts.Count = 5
    temperature: parts.Coefficient = 0.1
    reset_every: parts.Count = 6_000  # In iterations. The replay buffer stays.

    def build(self, spec):
        cfg = self.replace(networks={"critic": DropoutCritic(self.hidden_sizes), **self.networks})
        networks = parts.ContinuousQ(cfg, spec, stochastic=True)
        learner = parts.Learner(networks)

        def init(key):
            state = learner.init(key).replace(extras={"reset_seed": jax.random.bits(key)})
            return parts.with_replay(learner, state, targets=["critic"])

        def explore(online, features, key, state):
            return online.draw(features, key)[0]

        def actor_loss(new, row, key):
            features = new.features(row.obs)
            action, log_prob = new.draw(features, key)
            loss = self.temperature * log_prob - new.q(features, action).mean()
            return loss, {"policy_loss": loss, "entropy": -log_prob}

        def learn(state, batch, key, step):
            pair_key, next_key, actor_key = jax.random.split(key, 3)
            pair = jax.random.choice(pair_key, self.num_critics, (2,), replace=False)

            def soft_target(row, key):
                """The lower of two target critics, with their dropout on."""
                target = networks.bind(state, target=True, training=["critic"], key=key)
                features = target.features(row.next_obs)
                action, log_prob = target.draw(features, key)
                value = target.q(features, action)[pair].min() - self.temperature * log_prob
                return row.reward + row.discount * value

            targets = jax.vmap(soft_target)(batch, jax.random.split(next_key, self.batch_size))
            state, of_critic = learner.descend(
                state, ["critic", "encoder"], parts.ContinuousQ.critic_loss, batch, targets, key=key
            )
            keys = jax.random.split(actor_key, self.batch_size)
            state, of_actor = learner.descend(state, "actor", actor_loss, batch, keys, key=key)
            return parts.follow_targets(state, self.tau), of_critic | of_actor

        def reset(state):
            # Not the update's key, which differs between the devices of a sharded run.
            key = jax.random.fold_in(jax.random.key(state.extras["reset_seed"]), state.iteration)
            fresh = init(key)
            state = state.replace(params=fresh.params, opt_state=fresh.opt_state)
            return state, {"reset_count": jnp.ones(())}

        def update(state, rollout, key):
            is_due = (state.iteration + 1) % self.reset_every == 0
            state, resets = parts.when(is_due, reset, state)
            state, metrics = parts.fit_replay(learner, state, learn, rollout, key)
            return state, metrics | resets

        return parts.off_policy_agent(networks, init=init, explore=explore, update=update)


purerl.register_algorithm("ensemble-sac", EnsembleSAC)
