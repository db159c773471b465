"""PPO whose encoder must also serve a network that predicts how the observation changes.

purerl train auxiliary-ppo --import examples.auxiliary_ppo --env gymnax/CartPole-v1
"""

import flax.linen as nn
import jax.numpy as jnp

import purerl
from purerl import parts


class Dynamics(nn.Module):
    """From an encoding, the change in the observation under each action."""

    num_actions: int
    size: int

    @nn.compact
    def __call__(self, encoding):
        return nn.Dense(self.num_actions * self.size)(encoding).reshape(self.num_actions, -1)


class AuxiliaryPPO(purerl.PPOConfig):
    """For a vector of observations and discrete actions."""

    prediction_coef: parts.Coefficient = 1.0

    roles = "encoder", "actor", "critic", "dynamics"

    def loss(self, new, sample):
        loss, metrics = super().loss(new, sample)
        predicted = new.networks.call("dynamics", new.features.actor)[sample.row["action"]]
        error = jnp.square(predicted - (sample.row["next_obs"] - sample.row["obs"])).mean()
        return loss + self.prediction_coef * error, metrics | {"prediction_error": error}

    def build(self, spec):
        modules = {"encoder": nn.Sequential([nn.Dense(64), nn.tanh]), **self.networks}
        networks = parts.ActorCritic(self.replace(networks=modules), spec)
        dynamics = Dynamics(spec.action_space.n, spec.observation_space.shape[0])
        networks.add("dynamics", dynamics, lambda features: [features.actor])
        return purerl.policy_gradient(parts.Learner(networks), self.loss)


purerl.register_algorithm("auxiliary-ppo", AuxiliaryPPO)
