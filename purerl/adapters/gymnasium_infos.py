"""Reading the infos of a Gymnasium vector, in any auto-reset mode."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from purerl.adapters.infos import Columns, as_columns, columns_of, numbers_of

_FINAL = "final_obs", "final_info"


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
