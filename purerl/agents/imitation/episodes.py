"""What a record's marks say of its episodes: which rows are steps, and where each episode ends."""

import math
from typing import Any

import jax
import numpy as np

from purerl.agents.imitation.records import (
    ACTION,
    ENDS,
    LENGTHS,
    MARKS,
    OBS,
    PADDING_MASKS,
    SPLITS,
    STARTS,
    STEP_MASKS,
)

Marks = dict[str, Any]
Shape = tuple[int, ...]


def marks_of(record: dict[str, Any]) -> Marks:
    return {key: record[key] for key in MARKS if key in record}


def marks_padding(marks: Marks) -> bool:
    return any(key in marks for key in (*STEP_MASKS, *PADDING_MASKS, *LENGTHS))


def marks_that_count(record: dict[str, Any]) -> Marks:
    """Without those that change no row, such as the `terminals` beside plain pairs."""
    fields = [record[key] for key in (ACTION, OBS) if key in record]
    shapes = [np.shape(x) for x in jax.tree.leaves(fields)]
    counts = {shape[:1] for shape in shapes}

    def counts_here(key: str, x: Any) -> bool:
        if len(counts) > 1 or isinstance(x, list):
            return True
        if key in LENGTHS:
            return counts != {(x.sum(),)} or x.max(initial=0) == 1
        if shapes and len(shapes[0]) == 1 and x.shape[1:] not in ((), (1,)):
            return False  # A mask of actions.
        return (key in STEP_MASKS and not x.all()) or (key in PADDING_MASKS and x.any())

    return {key: x for key, x in marks_of(record).items() if counts_here(key, x)}


def final_observations(marks: Marks, num_obs: int, num_actions: int) -> np.ndarray | None:
    """In episodes that lie end to end, the rows that no action answers. None if nothing says."""
    flags = {key: np.ravel(x) != 0 for key, x in marks.items() if np.size(x) == num_actions}
    ends = [np.cumsum(marks[key]) for key in LENGTHS if key in marks]
    ends += [np.ravel(marks[SPLITS])] if SPLITS in marks else []
    ends += [np.flatnonzero(flags[key]) for key in STARTS if key in flags]
    if has_ended := [flags[key] for key in ENDS if key in flags]:
        ends.append(np.flatnonzero(np.any(has_ended, 0)) + 1)
    for given in (*ends, np.zeros(0)):
        cuts = np.union1d(given[given > 0], [num_actions]).astype(int)
        if len(cuts) == num_obs - num_actions and cuts[-1] == num_actions:
            return cuts + np.arange(len(cuts))
    return None


def real_steps(name: str, marks: Marks, is_blank: np.ndarray) -> np.ndarray:
    """Which rows are no padding. `is_blank` has their axes, and is true for all zeros or NaN."""
    kept = np.ones(is_blank.shape, bool)
    for key, x in marks.items():
        if key in LENGTHS:
            kept &= _within_lengths(f"{name}[{key!r}]", x, is_blank)
        elif key in (*STEP_MASKS, *PADDING_MASKS):
            kept &= _by_mask(f"{name}[{key!r}]", x, is_blank, is_for_steps=key in STEP_MASKS)
    return kept


def check_not_padded(name: str, is_blank: np.ndarray) -> None:
    """Refuses episodes that end in several blank rows, where no blank row comes before a step."""
    for axis in range(is_blank.ndim) if is_blank.ndim > 1 else ():
        episodes = np.moveaxis(is_blank, axis, -1).reshape(-1, is_blank.shape[axis])
        only_at_ends = (episodes[:, 1:] >= episodes[:, :-1]).all() and not episodes[:, 0].any()
        if only_at_ends and (longest := episodes.sum(1).max()) > 1:
            raise ValueError(
                f"{name} has episodes that end in up to {longest} rows of zeros, which look like "
                "padding; give each episode's 'lengths', or a 'mask' that is true for real steps."
            )


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _by_mask(name: str, mask: np.ndarray, is_blank: np.ndarray, *, is_for_steps: bool) -> Any:
    given, rows = without_ones(mask.shape), without_ones(is_blank.shape)
    if len(given) > len(rows) and given[:-1] == rows and is_for_steps and rows:
        return True  # With a flag for each action, it is not about padding.
    if given != rows[: len(given)]:
        raise ValueError(f"{name} has shape {mask.shape}; give a flag for each of {rows} actions.")
    for value in mask[(mask != 0) & (mask != 1)][:1]:
        raise ValueError(f"{name} has {value}; give only 0 and 1, or leave it out.")
    flags = np.repeat(mask.ravel() != 0, is_blank.size // mask.size).reshape(is_blank.shape)
    kept = flags == is_for_steps
    if kept.any() and not kept.all() and np.array_equal(kept, is_blank) and is_blank.ndim > 1:
        raise ValueError(
            f"{name} keeps only the rows of zeros; give a 'mask' that is true for real steps, "
            "or an 'is_pad' that is true for padding."
        )
    return kept


def _within_lengths(name: str, given: np.ndarray, is_blank: np.ndarray) -> Any:
    shape, lengths = is_blank.shape or (1,), given.ravel()
    for value in lengths[(lengths < 0) | (lengths % 1 != 0)][:1]:
        raise ValueError(f"{name} has {value}; give each episode's number of actions.")
    if lengths.sum() == is_blank.size:
        return True
    readings = []
    if lengths.size == math.prod(shape[:-1]) and lengths.max() <= shape[-1]:
        readings.append(np.arange(shape[-1]) < lengths[:, None])
    if lengths.size == math.prod(shape[1:]) and lengths.max() <= shape[0]:
        readings.append(np.arange(shape[0])[:, None] < lengths)
    if not readings:
        raise ValueError(
            f"{name} has {lengths.size:,} lengths of up to {lengths.max(initial=0):,}, which add "
            f"up to {lengths.sum():,}, and the actions have the axes {shape}; give each episode's "
            "number of actions, or leave it out."
        )
    # If either axis may be time, the padding tells.
    return max((x.reshape(is_blank.shape) for x in readings), key=lambda x: (is_blank & ~x).sum())
