"""What Gymnasium's environments give: values that a vector can gather, and a vector's infos."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from purerl.core.env import set_attributes
from purerl.envs.hosts.infos import Columns, as_columns, columns_of, numbers_of, on_cpu

_FINAL = "final_obs", "final_info"


class PlainValues(gymnasium.Wrapper):
    """A vector would refuse a reward in an array, and wrap round an integer that is too large."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.metadata = dict(env.metadata)  # A vector writes its mode into it.
        self._name, self._space = type(env.unwrapped).__name__, env.observation_space

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError(f"{self._name}.reset returns {result!r}; return `obs, info`.")
        return self._observation("reset", "obs", self._space, result[0]), _as_dict(result[1])

    def set_options(self, options: Any) -> None:
        set_attributes(self.unwrapped, options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if len(result) != 5:
            raise ValueError(
                f"{self._name}.step returns {len(result)} values; "
                "return `obs, reward, terminated, truncated, info`."
            )
        obs, reward, terminated, truncated, info = result
        return (
            self._observation("step", "obs", self._space, obs),
            reward if type(reward) is float else self._number("reward", reward),
            terminated
            if type(terminated) is bool
            else bool(self._number("terminated", terminated)),
            truncated if type(truncated) is bool else bool(self._number("truncated", truncated)),
            _as_dict(info),
        )

    def _number(self, name: str, value: Any) -> float:
        array = np.asarray(on_cpu(value))
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise ValueError(f"{self._name}.step gives {name} as {value!r}; give one number.")
        return float(array.item())

    def _observation(self, method: str, name: str, space: Any, obs: Any) -> Any:
        """A copy, since the environment may reuse its array as it resets."""
        if type(obs) is np.ndarray and obs.shape == space.shape and obs.dtype == space.dtype:
            return obs.copy()
        where = f"{self._name}.{method} gives {name}"
        if isinstance(space, gymnasium.spaces.Dict):
            if not isinstance(obs, Mapping) or space.keys() - obs.keys():
                raise ValueError(f"{where} as {obs!r}; give a dict of {list(space.keys())}.")
            return {k: self._observation(method, f"{name}[{k!r}]", space[k], obs[k]) for k in space}
        if isinstance(space, gymnasium.spaces.Tuple):
            if not hasattr(obs, "__len__") or len(obs) != len(space):
                raise ValueError(f"{where} as {obs!r}; give a tuple of {len(space)}.")
            parts = enumerate(zip(space, obs, strict=True))
            return tuple(self._observation(method, f"{name}[{i}]", *part) for i, part in parts)
        return _as_declared(where, space, np.asarray(on_cpu(obs)))


def _as_declared(where: str, space: Any, array: np.ndarray) -> np.ndarray:
    if array.size == 1 and all(size == 1 for size in space.shape):
        array = array.reshape(space.shape)
    if array.shape != space.shape or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{where} as an array of shape {array.shape} and dtype {array.dtype}; "
            f"give numbers of shape {space.shape}, as its observation_space declares."
        )
    if array.dtype == space.dtype or space.dtype.kind == "f":
        return array.astype(space.dtype)
    with np.errstate(invalid="ignore"):
        cast = array.astype(space.dtype)
    if (is_lost := cast != array).any():
        raise ValueError(
            f"{where} with {array[is_lost][0]}, which {space.dtype} cannot hold; "
            "declare an observation_space with that value in it."
        )
    return cast


def _as_dict(info: Any) -> Any:
    return info if type(info) is dict or isinstance(info, Mapping) else {}


class VectorInfos:
    """In a `with`, it takes each environment's info as the vector gathers them.

    Gymnasium's own gathering fails where they are uneven, and gives every row the first one's type.
    """

    def __init__(self, env: VectorEnv) -> None:
        self._base, self._is_wrapped = env.unwrapped, env is not env.unwrapped
        self._usual: Any = VectorEnv()
        self._usual.num_envs = self._num_envs = env.num_envs

    def __enter__(self) -> None:
        self._rows: dict[int, dict[str, float]] = {}
        self._names: set[Any] = set()
        vars(self._base)["_add_info"] = self._add

    def __exit__(self, *_: object) -> None:
        del vars(self._base)["_add_info"]

    def numbers(self, batch: Any, ended: np.ndarray) -> Columns:
        """Of the last step. `batch` adds those of a wrapper, or of a vector that gathers none."""
        if not self._rows and isinstance(batch, dict) and not batch:
            return {}
        gathered = as_columns(self._rows.items(), self._num_envs)
        if not isinstance(batch, Mapping):
            return gathered or columns_of(batch, self._num_envs)
        added = {k: x for k, x in batch.items() if not self._is_known(k)}
        columns = columns_of(added, self._num_envs)
        if "final_info" in batch and not self._rows:  # The rest is of the next episodes.
            last = columns_of(batch["final_info"], self._num_envs)
            columns = {
                name: np.where(ended, last.get(name, np.nan), columns.get(name, np.nan))
                for name in columns | last
            }
        return columns | gathered

    def _add(self, batch: dict[str, Any], info: Any, row: int) -> dict[str, Any]:
        if (type(info) is not dict and not isinstance(info, Mapping)) or not info:
            return batch
        # In the same-step mode, a row's last info comes before that of its reset.
        if row not in self._rows:
            own = info.get("final_info") if "final_obs" in info else info
            self._rows[row] = numbers_of(own) if own else {}
        self._names.update(info)
        for name in info if self._is_wrapped else info.keys() & {"final_obs"}:
            if isinstance(name, str):  # A wrapper may read any of these.
                with contextlib.suppress(Exception):
                    self._usual._add_info(batch, {name: info[name]}, row)
        return batch

    def _is_known(self, name: Any) -> bool:
        return any(x in self._names or x in _FINAL for x in (name, str(name).removeprefix("_")))
