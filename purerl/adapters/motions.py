"""An AMP task's motion features, as the extras that imitation reads."""

from typing import Any

import jax
import numpy as np

from purerl.core.rollout import FEATURES, FEATURES_VALID

AMP_OBS = "amp_obs"


def motion_spec(shape: tuple[int, ...]) -> dict[str, jax.ShapeDtypeStruct]:
    return {
        FEATURES: jax.ShapeDtypeStruct((1, *shape), np.float32),
        FEATURES_VALID: jax.ShapeDtypeStruct((1,), bool),
    }


def motion_extras(features: Any, valid: Any) -> dict[str, Any]:
    """A reset leaves a reference motion in its row, which is not valid as the policy's."""
    return {FEATURES: features[:, None], FEATURES_VALID: valid[:, None]}
