"""From the containers and names that people keep demonstrations in, to plain ones.

A record is a dict of "obs" and "action", or "features", or both, with any marks of its episodes.
Which axes are steps is left open, since only the environment's spaces can tell.
"""

import dataclasses
import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.rollout import FEATURES, FEATURES_VALID, RESET_ONLY, Rollout

OBS, ACTION = "obs", "action"

STEP_MASKS = ("mask", "masks", "valid", "attention_mask", FEATURES_VALID)
PADDING_MASKS = ("is_pad", "is_padding", RESET_ONLY)
LENGTHS = ("lengths", "length", "episode_lengths", "episode_length", "traj_lengths", "seq_lens")
STARTS = ("episode_starts", "episode_start", "is_first", "first")
ENDS = (
    *("done", "dones", "terminal", "terminals", "timeout", "timeouts"),
    *("terminated", "terminations", "truncated", "truncations"),
)
SPLITS = "indices"  # Where the `imitation` library cuts its actions into episodes.
MARKS = (*STEP_MASKS, *PADDING_MASKS, *LENGTHS, *STARTS, *ENDS, SPLITS)

# Libraries differ in whether these are true for a step or for padding.
_UNCLEAR_MASKS = ("padding_mask", "pad_mask", "padding")
# The second names count only where the first are absent: "states" may be a simulator's own.
_SPELLINGS = {
    OBS: (("obs", "observation", "observations"), ("state", "states", "ob", "obss")),
    ACTION: (("action", "actions", "acts"), ("act", "ac", "acs")),
    FEATURES: ((FEATURES,), ()),
}
_FIELD_NAMES = {name for tiers in _SPELLINGS.values() for tier in tiers for name in tier}


def as_records(name: str, value: Any) -> Any:
    """A record, an array, a tuple that may be a table or a pair, or a list of any of these."""
    value = _unwrapped(value)
    if isinstance(value, Rollout):
        return _of_rollout(name, jax.device_get(value))
    if (fields := _fields_of(value)) is not None:
        return _of_fields(name, fields)
    if isinstance(value, tuple):
        if not _is_several(value):
            return _of_tuple(name, value)
        value = list(value)
    if isinstance(value, list) and not _is_numbers(value):
        return stacked([as_records(f"{name}[{index}]", x) for index, x in enumerate(value)])
    return _as_numbers(name, value)


def is_known(key: Any) -> bool:
    """Whether a record reads this name, which may be a path such as "episode_0/obs/arm"."""
    return any(_spelt(x) in (*_FIELD_NAMES, *MARKS, *_UNCLEAR_MASKS) for x in str(key).split("/"))


def stacked(parts: list[Any]) -> Any:
    """One array if they are arrays of one shape, and else the list."""
    if not all(map(checks.is_array, parts)) or len({x.shape for x in parts}) != 1:
        return parts
    return jnp.stack(parts) if checks.is_traced(parts) else np.array(parts)


def all_stacked(value: Any) -> Any:
    """With each list and tuple as an array, wherever it makes one."""
    if isinstance(value, dict):
        return type(value)((key, all_stacked(x)) for key, x in value.items())
    return stacked([all_stacked(x) for x in value]) if isinstance(value, list | tuple) else value


def _of_fields(name: str, fields: Mapping[Any, Any]) -> Any:
    groups: dict[str, list[Any]] = {}
    for key in fields:
        groups.setdefault(str(key).partition("/")[0], []).append(key)

    def read(head: str) -> Any:
        """The values under one name, where "obs/arm" is an entry of "obs"."""
        if not any("/" in str(key) for key in groups[head]):
            return fields[groups[head][0]]
        if head in groups[head]:
            entry = max(groups[head], key=len)
            raise ValueError(f"{name} has both {head!r} and {entry!r}; keep one of them.")
        return {key.partition("/")[2]: fields[key] for key in groups[head]}

    heads = {}
    for field, tiers in _SPELLINGS.items():
        first, second = ([head for head in groups if _spelt(head) in tier] for tier in tiers)
        heads[field] = first or second
    if not any(heads.values()) and (episodes := _episode_names(fields)):
        return [as_records(f"{name}[{head!r}]", read(head)) for head in episodes]
    if not (heads[OBS] and heads[ACTION]):
        heads = {FEATURES: heads[FEATURES]}
    if any(len(found) > 1 for found in heads.values()) or not any(heads.values()):
        shown = f"{sorted(groups)[:12]}{' and more' * (len(groups) > 12)}"
        raise ValueError(f"{name} has {shown}; give 'obs' and 'action', or 'features', each once.")

    chosen = {field: found[0] for field, found in heads.items() if found}
    for head in groups:
        if _spelt(head) in _UNCLEAR_MASKS:
            raise ValueError(
                f"{name} has {head!r}, which some libraries make true for steps and some for "
                "padding; name it 'mask' if it is true for steps, and else 'is_pad'."
            )
        if _spelt(head) in MARKS and not isinstance(read(head), Mapping | None):
            chosen[_spelt(head)] = head
    record = {key: _as_numbers(f"{name}[{head!r}]", read(head)) for key, head in chosen.items()}
    # With one axis, this is what offline libraries call `1 - terminated`.
    if isinstance(masks := record.get("masks"), np.ndarray) and masks.shape[1:] in ((), (1,)):
        del record["masks"]
    return record


def _episode_names(fields: Mapping[Any, Any]) -> list[str]:
    """Such as "demo_0" and "demo_1". Other names, such as "train" and "test", may not belong."""
    keys = [key for key in fields if "/" in str(key) and is_known(key)]
    keys = keys or [key for key in fields if _is_record(fields[key])]
    heads = dict.fromkeys(str(key).partition("/")[0] for key in keys)
    return list(heads) if len({re.sub(r"\d+", "", head) for head in heads}) == 1 else []


def _of_tuple(name: str, value: tuple[Any, ...]) -> Any:
    if len(value) > 2 and _is_numbers(value):
        return _as_numbers(name, value)
    if len(value) > 2 and not any(isinstance(x, Mapping | None) for x in value):
        whole = _as_numbers(name, value)
        if checks.is_array(all_stacked(whole)):
            return whole
    return _as_numbers(name, value[:2])  # Rewards and the like may follow.


def _of_rollout(name: str, rollout: Rollout) -> dict[str, Any]:
    if rollout.terminated is None:
        return _of_fields(name, rollout.fields())
    is_reset = rollout.extras.get(RESET_ONLY, np.zeros_like(rollout.terminated))
    stepped = ~np.asarray(is_reset, bool)
    kept = {OBS: stepped, ACTION: stepped}
    if FEATURES in rollout.extras:
        kept[FEATURES] = np.asarray(rollout[FEATURES_VALID], bool) & stepped[..., None]

    def take(path: Any, leaf: Any) -> np.ndarray:
        x, rows = np.asarray(leaf), kept[path[0].key]
        is_bad = ~np.isfinite(x) & np.expand_dims(rows, tuple(range(rows.ndim, x.ndim)))
        for index in np.argwhere(is_bad)[:1].tolist():
            place = " of environment ".join(map(str, index[: stepped.ndim]))
            raise ValueError(
                f"{name}{jax.tree_util.keystr(path)} has {x[tuple(index)]} at step {place}; cut "
                "the rollout, as in rollout[:step], or give rollout.fields() | {'mask': good_rows}."
            )
        return x[rows]

    return _as_numbers(name, jax.tree.map_with_path(take, {key: rollout[key] for key in kept}))


def _as_numbers(name: str, value: Any) -> Any:
    """Copies as arrays, in dicts and tuples. A list stays one only if it makes no array."""
    value = _unwrapped(value)
    if isinstance(value, Mapping) and value:
        kind = OrderedDict if isinstance(value, OrderedDict) else dict  # A digest keeps its order.
        return kind((str(key), _as_numbers(f"{name}[{key!r}]", value[key])) for key in value)
    if (isinstance(value, tuple) and value) or (isinstance(value, list) and not _is_numbers(value)):
        parts = [_as_numbers(f"{name}[{index}]", x) for index, x in enumerate(value)]
        return tuple(parts) if isinstance(value, tuple) else stacked(parts)
    if isinstance(value, jax.core.Tracer):
        return value
    x = np.array(value)
    if x.dtype == jnp.bfloat16:
        return x.astype(np.float32)
    if x.dtype.kind not in "biuf":
        found = f"{x.dtype}{list(x.shape)}" if x.ndim else f"{value!r:.80}"
        raise ValueError(f"{name} is {found}; give rows of numbers.")
    return x


def _unwrapped(value: Any) -> Any:
    """Tensors, tables and other collections as NumPy's arrays, dicts and lists."""
    if isinstance(value, int | float) or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
        return value
    if hasattr(value, "detach"):  # A torch tensor, which may have a gradient or be on a GPU.
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    if hasattr(value, "columns"):  # A data frame is a table, unless its columns say otherwise.
        names, table = [_spelt(x) for x in value.columns], np.asarray(value)
        is_table = names == [OBS, ACTION] and table.dtype != object
        if not is_table and _has_pair(names):
            return {column: value[column] for column in value.columns}
    if isinstance(value, Mapping | list | tuple | str | bytes | jax.Array | Rollout):
        return value
    if hasattr(value, "__array__"):
        x = np.asarray(value)
        if x.dtype.names:
            return {field: x[field] for field in x.dtype.names}
        return x.tolist() if x.dtype == object else x
    is_collection = isinstance(value, Iterable) and not isinstance(value, set | frozenset)
    return list(value) if is_collection and _fields_of(value) is None else value


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    """Of a dict, or of an object with such attributes, as another library's episode is."""
    if isinstance(value, Mapping):
        return value
    fields = value._asdict() if hasattr(value, "_asdict") else getattr(value, "__dict__", {})
    if dataclasses.is_dataclass(value):
        fields = {x.name: getattr(value, x.name) for x in dataclasses.fields(value)}
    return fields if _has_pair(fields) else None


def _has_pair(keys: Iterable[Any]) -> bool:
    names = {_spelt(str(key).partition("/")[0]) for key in keys}
    return all(names & {*_SPELLINGS[x][0], *_SPELLINGS[x][1]} for x in (OBS, ACTION))


def _is_record(value: Any) -> bool:
    fields = _fields_of(value) or {}
    return isinstance(value, Rollout) or _has_pair(fields) or FEATURES in fields


def _is_several(value: tuple[Any, ...]) -> bool:
    """Whether a tuple holds episodes or steps, and not an observation and an action."""
    are_tuples = len(value) > 2 and all(isinstance(x, tuple) for x in value)
    return len(value) < 2 or are_tuples or all(map(_is_record, value))


def _is_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(x, int | float | np.number | np.bool_) for x in values)


def _spelt(name: Any) -> str:
    return str(name).strip().lower()
