"""Generative adversarial imitation learning (Ho and Ermon 2016, arXiv:1606.03476), with PPO."""

from typing import Annotated, Any

import jax

from purerl.agents.imitation.discriminator import Discriminator, ImitationConfig
from purerl.agents.imitation.learned_reward import with_learned_reward
from purerl.core import checks
from purerl.parts import ActorCritic, Agent, EnvSpec, Rollout, TrainState


class GAILConfig(ImitationConfig):
    """GAIL. It adds one field to those of imitation. The logit is high for the policy's rows.

    Attributes:
        imitation_reward: "positive" is softplus(-logit), which also pays for staying alive.
            "logit" is -logit, which is 0 where the two sides look alike. None is "positive", and
            an episode that terminates goes on earning its last reward, so that it is not put off.
    """

    imitation_reward: Annotated[str | None, checks.optional(checks.one_of("positive", "logit"))] = (
        None
    )

    def judge(self, policy_logit: jax.Array, expert_logit: jax.Array) -> jax.Array:
        """The discriminator's loss on one row from each side."""
        return (jax.nn.softplus(-policy_logit) + jax.nn.softplus(expert_logit)) / 2

    def reward(self, logit: jax.Array) -> jax.Array:
        """For one simulator step of the policy."""
        return -logit if self.imitation_reward == "logit" else jax.nn.softplus(-logit)

    def build(self, spec: EnvSpec) -> Agent:
        discriminator = Discriminator(self, spec, self.judge, expert_side=-1)

        def fit_and_reward(
            state: TrainState, rollout: Rollout, seen: jax.Array, valid: jax.Array, key: jax.Array
        ) -> Any:
            state, metrics = discriminator.fit(state, rollout, seen, valid, key)
            return state, discriminator.rewards(state, seen, valid, self.reward), metrics

        networks, repeats = ActorCritic(self, spec), self.imitation_reward is None
        return with_learned_reward(
            networks, discriminator, fit_and_reward, repeats_last_reward=repeats
        )
