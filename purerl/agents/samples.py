"""What an on-policy loss sees of one transition."""

import jax
from flax import struct

from purerl.core.rollout import Row


class Prediction(struct.PyTreeNode):
    """What the networks make of one stored transition.

    Attributes:
        log_prob: Of the action that was taken.
        entropy: Of the policy.
        value: The critic's output, in its own units.
    """

    log_prob: jax.Array
    entropy: jax.Array
    value: jax.Array


class Sample(struct.PyTreeNode):
    """One stored transition, ready for a loss.

    Attributes:
        row: Its fields in the rollout.
        old: The prediction of the networks that collected it.
        advantage: Normalised over the rollout, if `normalize_advantages` is on.
        target: For the critic, in its own units.
    """

    row: Row
    old: Prediction
    advantage: jax.Array
    target: jax.Array
