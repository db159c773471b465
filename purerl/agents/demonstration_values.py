"""Whether an expert's values are ones that the environment could have given or taken."""

import warnings

import numpy as np

from purerl.core import spaces
from purerl.core.space_values import check_within
from purerl.core.spaces import Box, Space
from purerl.ops.actions import from_env_units

# Of a Box's radius. A policy's unclipped draws stay within it, and other units do not.
_FARTHEST = 10


def check_values(name: str, part: Space, x: np.ndarray, *, is_action: bool) -> None:
    """`x` has any leading axes. A message counts rows along the last of them."""
    try:
        _check_rows(name, part, x.reshape(-1, *part.shape), is_action)
    except ValueError:
        for index in np.ndindex(x.shape[: max(x.ndim - len(part.shape) - 1, 0)]):
            where = name + "".join(f"[{i}]" for i in index)
            _check_rows(where, part, x[index].reshape(-1, *part.shape), is_action)
        raise


def _check_rows(name: str, part: Space, x: np.ndarray, is_action: bool) -> None:
    def fault(is_wrong: np.ndarray) -> str:
        index = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
        return f"{name} has {x[index]:g} in row {index[0]}"

    if x.dtype.kind == "f" and not (is_finite := abs(x) <= np.finfo(np.float32).max).all():
        raise ValueError(f"{fault(~is_finite)}; leave that row out, or give a 'mask' of good rows.")
    if not isinstance(part, Box):
        check_within(name, part, x)
    elif not spaces.is_float(part):
        is_outside = (x < part.low) | (x > part.high) | (x.dtype.kind == "f" and x % 1 != 0)
        if is_outside.any():
            raise ValueError(
                f"{fault(is_outside)}, and the space is {part}; give whole numbers within it."
            )
    elif part.bounded.any():
        is_far = part.bounded & (abs(from_env_units(part, x)) > _FARTHEST)
        if is_far.any():
            message = f"{fault(is_far)}, and the space is {part}; give the environment's units."
            if is_action:
                raise ValueError(message)
            warnings.warn(message, stacklevel=1)  # Some environments leave their own bounds.
