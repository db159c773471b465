"""What an on-policy loss sees of one transition."""

from typing import Any

import jax
from flax import struct

from purerl.core.rollout import Row


class Prediction(struct.PyTreeNode):
    """What the networks make of one stored transition.

    Attributes:
        log_prob: Of the action that was taken.
        entropy: Of the policy.
        value: The critic's output, in its own units.
        distribution: The policy's, with `log_prob`, `entropy`, `mode` and `sample`. This and the
            two below are None in `Sample.old`.
        features: What the `actor` and the `critic` get from any encoder, and the action `mask`.
        params: All of the state's, by role. The gradient reaches those that are being trained.
    """

    log_prob: jax.Array
    entropy: jax.Array
    value: jax.Array
    distribution: Any = None
    features: Any = None
    params: Any = None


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
