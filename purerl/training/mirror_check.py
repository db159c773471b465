"""Refusing mirror maps that are not a symmetry of the environment.

A state cannot be mirrored from outside, so steps are compared through a model of them. If stepping
commutes with the maps, one model fits real and mirrored transitions as well as two models do.
"""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.families import OnPolicyConfig
from purerl.core.fingerprint import fingerprint
from purerl.core.frozen import Static
from purerl.core.rollout import Rollout
from purerl.core.spaces import Box
from purerl.core.standard_spaces import standard_spec, to_standard_action, to_standard_obs
from purerl.envs.contract import CheckedEnv
from purerl.envs.curricula import final_request
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.ids import is_under_isaac_sim
from purerl.envs.registry import open_env
from purerl.envs.wrapping import RANDOMIZE
from purerl.learning.preprocessing import screen
from purerl.networks.observations import network_input
from purerl.ops.mirror import Mirror
from purerl.training.collection import rollout_in

_ENVS, _STEPS = 64, 64
_MAX_INPUTS, _RANDOM_FEATURES = 2048, 256
# What one model may lose against two: a share of the variance, and a share of their own error.
_OF_VARIANCE, _OF_ERROR = 0.01, 0.5
_HIDING = "ActionDelay", "ObservationNoise"
_MAX_SHIFT = 10  # Of a mean, in standard deviations.
_REMEDY = "Correct the maps, or if the task is only nearly symmetric, set check_mirror=False."


def check_mirror(cfg: Config, env: CheckedEnv | CheckedHost) -> None:
    """It plays 4,096 random steps, once for each environment and pair of maps."""
    if not isinstance(cfg, OnPolicyConfig) or cfg.mirror is None or not cfg.check_mirror:
        return
    id, options = final_request(cfg)
    # A late action or noise would hide what a step does.
    options = {name: x for name, x in options.items() if name not in _HIDING}
    if ranges := options.get(RANDOMIZE):
        options[RANDOMIZE] = {k: x for k, x in ranges.items() if not k.startswith(_HIDING)}
    if checks.is_traced(options):
        warnings.warn("mirror is not checked, since env_options are traced.", stacklevel=1)
        return
    if isinstance(env, CheckedHost) and (not isinstance(id, str) or is_under_isaac_sim(id)):
        warnings.warn(
            "mirror is not checked, since that would use up this run's only simulator. Check it "
            "once with an id that can be launched twice, and set check_mirror=False.",
            stacklevel=1,
        )
        return
    with jax.core.eval_context():  # make_train may be called within a trace.
        _check(Static((id, options, cfg.mirror)), cfg.num_envs, env, fingerprint(cfg.mirror))


@functools.lru_cache(maxsize=16)
def _check(request: Static, num_envs: int, env: Any, contents: str) -> None:
    """The last two tell the cache when the environment or a map's code has changed."""
    id, options, maps = request.value
    opened = open_env(id, options, num_envs)
    mirror = Mirror(maps, spec := standard_spec(opened.spec))
    num_envs = num_envs if isinstance(opened, CheckedHost) else _ENVS
    steps = max(_STEPS, _ENVS * _STEPS // num_envs)
    actions: Any = opened.spec.action_space
    rows = rollout_in(
        opened, lambda _, key: actions.sample(key), jax.random.key(0), steps, num_envs
    )
    rows = rows[:, : 2 * _ENVS]

    real, once, twice, valid = jax.device_get(
        jax.jit(functools.partial(_images, spec, mirror))(rows)
    )
    real, once, twice = (
        {k: x[valid].astype(float) for k, x in d.items()} for d in (real, once, twice)
    )
    names = {"obs": list(_names("obs", spec.observation_space))}
    names["action"] = list(_names("action", spec.action_space))
    for part in names:
        _check_values(part, names[part], real[part], once[part], twice[part])
    if all(np.allclose(real[part], once[part]) for part in names):
        raise ValueError("mirror changes nothing; give the order and the signs of a mirror image.")
    if len(names["obs"]) > _MAX_INPUTS:
        warnings.warn(
            f"mirror's steps are not checked beyond {_MAX_INPUTS:,} inputs.", stacklevel=1
        )
        return
    # Neighbouring steps are alike, so whole stretches are held out.
    stretches = (np.arange(steps)[:, None] // _STEPS + np.arange(valid.shape[1])) % 4
    _check_steps([*names["obs"], "the reward"], real, once, (stretches == 0)[valid])


def _images(spec: EnvSpec, mirror: Mirror, rows: Rollout) -> Any:
    """As vectors: the transitions, their images and those images' images."""
    own, (rows, valid, _) = spec.origin or spec, screen(rows)

    def vector(space: Any, x: Any) -> jax.Array:
        parts = jax.tree.leaves(network_input(space, None, x))
        return jax.numpy.concatenate([part.ravel() for part in parts])

    def of_row(obs: Any, action: Any, next_obs: Any, reward: jax.Array) -> list[dict[str, Any]]:
        found = []
        for _ in range(3):
            before, after = (vector(spec.observation_space, x) for x in (obs, next_obs))
            outcome = jax.numpy.append(after - before, reward)
            found.append(
                {"obs": before, "action": vector(spec.action_space, action), "outcome": outcome}
            )
            obs, action, next_obs = mirror.obs(obs), mirror.action(action), mirror.obs(next_obs)
        return found

    obs, next_obs = (to_standard_obs(own.observation_space, x) for x in (rows.obs, rows.next_obs))
    action = to_standard_action(own.action_space, rows.action)
    return *jax.vmap(jax.vmap(of_row))(obs, action, next_obs, rows.reward), valid


def _names(name: str, space: Any) -> Iterator[str]:
    """Of the entries of those vectors."""
    for path, part in jax.tree.leaves_with_path(space):
        label = name + jax.tree_util.keystr(path)
        if isinstance(part, Box):
            yield from (f"{label}{list(index) or ''}" for index in np.ndindex(part.shape))
        else:
            yield from [label] * int(np.sum(getattr(part, "nvec", None) or part.n))


def _check_values(part: str, names: list[str], real: Any, once: Any, twice: Any) -> None:
    size = np.abs(real).max(0)
    for index in np.flatnonzero(np.abs(twice - real).max(0) > 1e-4 * size + 1e-6):
        raise ValueError(
            f"mirror[{part!r}], applied twice, does not restore {names[index]}. Entries must swap "
            "in pairs, and both of a pair need the same sign."
        )
    spread = _MAX_SHIFT * np.maximum(real.std(0), once.std(0)) + 0.01 * size + 1e-6
    for index in np.flatnonzero(np.abs(once.mean(0) - real.mean(0)) > spread):
        raise ValueError(
            f"mirror[{part!r}] gives {names[index]} values around {once[:, index].mean():.3g}, "
            f"and the environment's are around {real[:, index].mean():.3g}. {_REMEDY}"
        )


def _check_steps(names: list[str], real: Any, image: Any, is_held_out: np.ndarray) -> None:
    inputs, outcomes = (
        _standardized(
            np.stack([np.hstack([side[part] for part in parts]) for side in (real, image)])
        )
        for parts in (("obs", "action"), ("outcome",))
    )
    random = np.random.default_rng(0)
    weights = random.normal(size=(inputs.shape[-1], _RANDOM_FEATURES)) / inputs.shape[-1] ** 0.5
    hidden = np.tanh(inputs @ weights + random.normal(size=_RANDOM_FEATURES))
    features = np.concatenate([inputs, hidden, np.ones_like(hidden[..., :1])], -1)

    def error(sides: list[int]) -> np.ndarray:
        x, y = (np.concatenate(z[sides][:, ~is_held_out]) for z in (features, outcomes))
        model = np.linalg.solve(x.T @ x / len(x) + 1e-4 * np.eye(x.shape[1]), x.T @ y / len(x))
        misses = features[sides][:, is_held_out] @ model - outcomes[sides][:, is_held_out]
        return np.square(misses).mean((0, 1))

    together, apart = error([0, 1]), (error([0]) + error([1])) / 2
    excess = (together - apart) / (_OF_VARIANCE + _OF_ERROR * apart)
    if excess.max() > 1:
        worst = dict.fromkeys(
            names[index] for index in np.argsort(-excess)[:3] if excess[index] > 1
        )
        raise ValueError(
            "mirror is no symmetry of env: from mirrored observations and actions, its steps do "
            f"not give the mirror image of {', '.join(worst)}. {_REMEDY}"
        )


def _standardized(x: np.ndarray) -> np.ndarray:
    return (x - x.mean((0, 1))) / (x.std((0, 1)) + 1e-4 * np.abs(x).max((0, 1)) + 1e-6)
