"""A trained policy as a teacher: opening it, and showing it a student's states."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import purerl
from purerl.core.agent import TrainState, check_single
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.files import as_path
from purerl.core.fingerprint import file_stamps, fingerprint
from purerl.core.rollout import PLAIN_OBS, Rollout
from purerl.core.spaces import MASK, shapes
from purerl.core.standard_spaces import from_standard_obs, standard_spec, to_standard_action
from purerl.networks.observations import View


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """A config and its state, with a description that fits a line."""

    cfg: Config
    state: TrainState

    def __repr__(self) -> str:
        return f"a trained {type(self.cfg).__name__}"


def check_teacher(name: str, value: Any) -> Any:
    if value is None or isinstance(value, Trained):
        return value
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fspath(value)
    if isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], Config):
        state = check_single(value[1])
        return Trained(value[0], state.replace(opt_state={}, extras={}))
    raise ValueError(f"{name} is {value!r}; give a run folder, or the pair that purerl.load gives.")


def teacher_files(teacher: Any) -> list[Path]:
    """Those that change when a run that it names saves another policy."""
    if not isinstance(teacher, str):
        return []
    folder = as_path("teacher", teacher)
    return sorted(x for depth in range(5) for x in folder.glob("*/" * depth + "item.json"))


def digest_of_teacher(teacher: Any) -> str:
    """Of the policy in a folder, wherever that has moved."""
    if not isinstance(teacher, str):
        return ""
    state = _opened(teacher).state
    return fingerprint(jax.tree.leaves((state.params, state.normalizers)))


class Teacher:
    """It sees observations as they were before any wrapper's noise or history, if those fit it.

    Args:
        source: A config's `teacher`.
        spec: The student's, in standard form.
    """

    def __init__(self, source: Any, spec: EnvSpec) -> None:
        if source is None:
            raise ValueError("teacher is missing; give the folder of a trained run.")
        trained, self._spec = _opened(source), spec.origin or spec
        own = standard_spec(trained.state.spec)
        if own.action_space != spec.action_space:
            raise ValueError(
                f"teacher was trained for the actions {trained.state.spec.action_space}, and env "
                f"has {self._spec.action_space}; use an environment like the teacher's."
            )
        self._policy = purerl.make_policy(trained.cfg, trained.state)
        view = View(trained.cfg, own)
        self._entries = view.entries("actor") + (MASK,) * view.has_mask

        wanted = shapes(self._read(trained.state.spec.observation_space))
        plain = spec.extras.get(PLAIN_OBS, {}).get("obs")
        self._sees_plain = plain is not None and shapes(self._read(plain)) == wanted
        if not self._sees_plain and shapes(self._read(self._spec.observation_space)) != wanted:
            raise ValueError(
                f"teacher acts on observations of shape {wanted}, and env gives "
                f"{shapes(self._spec.observation_space)}; have it give the teacher's too, and "
                "choose the student's with obs_groups. Your own wrappers go within History."
            )

    def init_memory(self, num_envs: int) -> Any:
        return self._policy.init_memory(num_envs)

    def labels(self, memory: Any, rollout: Rollout) -> tuple[Any, Any]:
        """Its memory after a rollout, and its greedy action at each row, in standard form."""
        if self._sees_plain:
            obs = rollout[PLAIN_OBS]["obs"]
        else:
            obs = from_standard_obs(self._spec.observation_space, rollout.obs)

        def label(memory: Any, row: Any) -> Any:
            return self._policy.step(memory, row[0], first=row[1])

        rows = self._read(obs), jnp.asarray(rollout["first"])
        if jax.tree.leaves(memory):
            memory, actions = jax.lax.scan(label, memory, rows)
        else:
            actions = label(memory, rows)[1]
        return memory, to_standard_action(self._spec.action_space, actions)

    def _read(self, obs: Any) -> Any:
        if not (self._entries and isinstance(obs, Mapping)):
            return obs
        return {name: obs[name] for name in self._entries if name in obs}


def _opened(source: Any) -> Trained:
    if isinstance(source, Trained):
        return source
    return _loaded(source, os.getcwd(), file_stamps(teacher_files(source)))


@functools.lru_cache(maxsize=4)
def _loaded(folder: str, *_: Any) -> Trained:
    with jax.ensure_compile_time_eval():  # It may first be asked for within a trace.
        return Trained(*purerl.load(folder))
