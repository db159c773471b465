"""PPO whose encoder must also predict how the observation changes.

purerl train auxiliary-ppo --import examples.auxiliary_ppo --env gymnax/CartPole-v1
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import purerl

WIDTH = 64
ENCODER = nn.Sequential([nn.Dense(WIDTH), nn.tanh])


class Dynamics(nn.Module):
    """From an encoding, the change in the observation under each action."""

    num_actions: int
    size: int

    @nn.compact
    def __call__(self, encoding):
        return nn.Dense(self.num_actions * self.size)(encoding).reshape(self.num_actions, -1)


def prediction_error(params, encoding, row):
    size = len(row["obs"])
    dynamics = Dynamics(len(params["Dense_0"]["bias"]) // size, size)
    predicted = dynamics.apply({"params": params}, encoding)[row["action"]]
    return jnp.square(predicted - (row["next_obs"] - row["obs"])).mean()


class AuxiliaryPPO(purerl.PPOConfig):
    """For a vector of observations and discrete actions."""

    prediction_coef: float = 1.0
    dynamics_rate: float = 1e-2
    normalize_obs: bool = False  # So that `update` can call the encoder on raw observations.

    def loss(self, new, sample):
        """PPO's steps train the encoder on the prediction error too."""
        loss, metrics = super().loss(new, sample)
        error = prediction_error(new.params["dynamics"], new.features.actor, sample.row)
        return loss + self.prediction_coef * error, metrics | {"prediction_error": error}

    def build(self, spec):
        ppo = purerl.PPOConfig.build(self.replace(networks={"encoder": ENCODER}), spec)
        dynamics = Dynamics(spec.action_space.n, spec.observation_space.shape[0])
        adam = optax.adam(self.dynamics_rate)

        def init(key):
            ppo_key, own_key = jax.random.split(key)
            state, own = ppo.init(ppo_key), dynamics.init(own_key, jnp.zeros(WIDTH))["params"]
            return state.replace(
                params=state.params | {"dynamics": own},
                opt_state=state.opt_state | {"dynamics": adam.init(own)},
            )

        def update(state, rollout, key):
            """After PPO's steps, the further network takes one of its own."""
            state, metrics = ppo.update(state, rollout, key)
            encodings = ENCODER.apply({"params": state.params["encoder"]}, rollout.obs)
            errors = jax.vmap(jax.vmap(prediction_error, (None, 0, 0)), (None, 0, 0))
            own = state.params["dynamics"]
            grads = jax.grad(lambda p: errors(p, encodings, rollout.fields()).mean())(own)
            grads = purerl.mean_over_shards(grads)
            changes, moments = adam.update(grads, state.opt_state["dynamics"])
            return state.replace(
                params=state.params | {"dynamics": optax.apply_updates(own, changes)},
                opt_state=state.opt_state | {"dynamics": moments},
            ), metrics

        return ppo.replace(init=init, update=update)


purerl.register_algorithm("auxiliary-ppo", AuxiliaryPPO)
