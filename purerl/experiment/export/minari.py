"""A trained policy's episodes as a Minari dataset."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from purerl.agents.imitation.minari import check_installed
from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.rollout import Rollout
from purerl.core.spaces import Box, Discrete, as_numpy
from purerl.envs.curricula import final_request
from purerl.envs.registry import open_env
from purerl.experiment.configs.algorithms import algorithm_name
from purerl.training.evaluation import recorded_episodes
from purerl.training.policy import check_state
from purerl.training.scheduled_agent import check_config
from purerl.training.states import for_own_simulator


def save_minari(
    cfg: Config,
    state: TrainState,
    key: jax.Array,
    dataset_id: str,
    episodes: int = 100,
    *,
    greedy: bool = True,
) -> Path:
    """Play whole episodes, write them as a new Minari dataset, and return its folder.

    `dataset_id` is such as "cartpole/expert-v0". The folder is in Minari's own root, which
    `MINARI_DATASETS_PATH` moves. The episodes are held in memory, and images are stored without
    loss. A team's reward is the sum of its agents'. It needs the `minari` extra.
    """
    check_config(cfg)
    check_state(cfg := cfg._pinned(), state)
    episodes, greedy = checks.count("episodes", episodes), checks.flag("greedy", greedy)
    key, folder = checks.random_key("key", key), _new_folder(dataset_id)
    import minari

    id, options = final_request(cfg)
    env = open_env(id, options, cfg.num_envs)
    state = for_own_simulator(id, spec := env.spec, state)

    def as_buffer(rows: Rollout) -> Any:
        obs = jax.tree.map(lambda x, y: np.concatenate([x, y[-1:]]), rows.obs, rows.next_obs)
        return minari.data_collector.EpisodeBuffer(
            observations=as_numpy(spec.observation_space, obs),
            actions=as_numpy(spec.action_space, rows.action),
            rewards=rows.reward,
            terminations=rows.terminated,
            truncations=rows.truncated,
        )

    played = list(map(as_buffer, recorded_episodes(env, episodes, greedy, cfg, state, key)))
    try:
        with warnings.catch_warnings(action="ignore"):  # It asks for an author and a link.
            minari.create_dataset_from_buffers(
                dataset_id,
                played,
                observation_space=_for_gymnasium(spec.observation_space),
                action_space=_for_gymnasium(spec.action_space),
                algorithm_name=algorithm_name(cfg) or type(cfg).__name__,
                description=f"Played in {id if isinstance(id, str) else type(id).__name__}.",
                jpeg_encoding=False,
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # Half a dataset would hold on to the id.
        raise
    return folder


def _new_folder(dataset_id: Any) -> Path:
    check_installed(dataset_id)
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise ValueError(
            f"dataset_id is {dataset_id!r}; use one like 'cartpole/expert-v0'."
        ) from None
    if (folder := get_dataset_path(dataset_id)).exists():
        raise FileExistsError(f"{folder} exists; choose another dataset_id, such as a new version.")
    return folder


def _for_gymnasium(space: Any) -> gymnasium.Space[Any]:
    if isinstance(space, dict):
        return gymnasium.spaces.Dict({name: _for_gymnasium(x) for name, x in space.items()})
    if isinstance(space, tuple):
        return gymnasium.spaces.Tuple(map(_for_gymnasium, space))
    if isinstance(space, Discrete):
        return gymnasium.spaces.Discrete(space.n, start=space.start)
    if not isinstance(space, Box):
        start = np.broadcast_to(space.start, space.shape)
        return gymnasium.spaces.MultiDiscrete(np.array(space.nvec), space.dtype, start=start)
    dtype: Any = space.dtype
    bounds = space.low, space.high
    if dtype.kind != "f":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        bounds = tuple(np.clip(np.array(bounds, float), *limits).astype(dtype))
    return gymnasium.spaces.Box(*bounds, space.shape, dtype)
