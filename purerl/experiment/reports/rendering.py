"""An episode of a policy, as a GIF, an MP4 or Brax's HTML viewer."""

import base64
import dataclasses
import html
import importlib.util
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.files import PathLike, as_path
from purerl.envs.contract import CheckedEnv
from purerl.envs.curricula import final_request
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.hosts.launching import GPU_SUITES
from purerl.envs.ids import suite_of
from purerl.envs.registry import open_env
from purerl.experiment import disk
from purerl.training.evaluation import for_evaluation, rows_on_host
from purerl.training.policy import check_state, make_policy
from purerl.training.scheduled_agent import check_config, scheduled_agent

_WITH_RENDER_MODES = "envpool", "gymnasium", "pettingzoo"
_fps = checks.number("1 to 50 frames a second", lambda x: (x >= 1) & (x <= 50))


@dataclasses.dataclass(frozen=True)
class Rendering:
    """The file that `render` wrote. A notebook shows it inline."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        content, kind = self.path.read_bytes(), self.path.suffix.lower()
        if kind == ".html":
            page = html.escape(content.decode())
            return f'<iframe srcdoc="{page}" width="100%" height="520" style="border:0"></iframe>'
        data = base64.b64encode(content).decode()
        if kind == ".gif":
            return f'<img src="data:image/gif;base64,{data}">'
        return f'<video controls loop src="data:video/mp4;base64,{data}"></video>'


def render(
    cfg: Config,
    state: TrainState | None,
    path: PathLike,
    *,
    seed: int = 0,
    greedy: bool = True,
    max_steps: int = 1_000,
    fps: float | None = None,
) -> Rendering:
    """Play one episode, and write it to a .gif or an .mp4, or for Brax an .html.

    Args:
        state: One seed's. None is an untrained policy.
        seed: Of the episode, and of an untrained policy.
        greedy: False explores as in training.
        max_steps: A longer episode is cut here.
        fps: Steps shown in a second. By default the environment's `render_fps`, or 25.
    """
    check_config(cfg)
    file, opened = as_path("path", path), _opened(cfg)
    env: Any = opened.env if isinstance(opened, CheckedHost) else opened
    _check_kind(cfg, env, file)
    key = jax.random.key(checks.whole(0)("seed", seed))
    greedy, max_steps = checks.flag("greedy", greedy), checks.count("max_steps", max_steps)
    fps = _fps("fps", min(getattr(env, "render_fps", 25), 50) if fps is None else fps)
    if state is None:
        state = jax.jit(scheduled_agent(cfg._for_acting(), opened.spec).init)(key)
    kind = file.suffix.lower()
    if isinstance(opened, CheckedHost):
        check_state(cfg, state)
        frames = _film(opened, rows_on_host(opened, greedy, cfg, state, key), max_steps)
    else:
        env = for_evaluation(opened)
        states = _play(env, make_policy(cfg, state), key, greedy, max_steps)
        if kind == ".html":
            disk.write_text(file, env.render_html(list(states)))
            return Rendering(file)
        frames = [_picture(env.render(state)) for state in states]
    with disk.atomically(file) as partial_file:
        (_write_gif if kind == ".gif" else _write_mp4)(partial_file, frames, fps)
    return Rendering(file)


def _opened(cfg: Config) -> CheckedEnv | CheckedHost:
    id, options = final_request(cfg)
    if isinstance(id, str) and suite_of(id) in GPU_SUITES:
        raise ValueError(f"env is {id!r}; step it with purerl.make_policy, and use its own viewer.")
    if isinstance(id, str) and suite_of(id) in _WITH_RENDER_MODES:
        options["render_mode"] = "rgb_array"
    return open_env(id, options, 1)


def _film(host: CheckedHost, rows: Iterator[Any], steps: int) -> list[Image.Image]:
    """A picture after each step of the first environment, but one that may have reset it."""
    frames: list[Image.Image] = []
    with host.generators:
        for row in itertools.islice(rows, steps):
            if frames and (row["terminated"][0] or row["truncated"][0]):
                break
            frames.append(_picture(host.env.render()))  # type: ignore[attr-defined]
    return frames


def file_kinds(env: Any) -> list[str]:
    return [".gif", ".mp4"] * hasattr(env, "render") + [".html"] * hasattr(env, "render_html")


def _check_kind(cfg: Config, env: Any, file: Path) -> None:
    if not (kinds := file_kinds(env)):
        raise ValueError(
            f"env is {cfg.env!r}, which has no pictures; "
            "give it a render(state) that returns an image, in a Wrapper if it is not yours. "
            "Outside JAX, give it a render(), or make it with render_mode='rgb_array'."
        )
    if file.suffix.lower() not in kinds or file.is_dir():
        raise ValueError(f"path is {file}; for this environment, end it in {' or '.join(kinds)}.")
    if file.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise ValueError(f"{file} needs ffmpeg; run `pip install imageio-ffmpeg`, or write a .gif.")


def _play(env: CheckedEnv, policy: Any, key: jax.Array, greedy: bool, steps: int) -> Iterator[Any]:
    """The environment's states, the final one included."""

    @jax.jit
    def advance(state: Any, memory: Any, obs: Any, index: Any) -> Any:
        act_key, step_key = jax.random.split(jax.random.fold_in(key, index))
        memory, action = policy.step(memory, obs, None if greedy else act_key, first=index == 0)
        return memory, *env.step(step_key, state, action)

    (state, obs), memory, time = jax.jit(env.reset)(key), policy.init_memory(), 0
    yield jax.device_get(state)
    for index in range(steps):
        memory, state, step = advance(state, memory, obs, index)
        yield jax.device_get(state)
        obs, time = step.obs, time + (1 if step.duration is None else int(step.duration))
        if step.terminated or step.truncated or time >= (env.max_episode_steps or np.inf):
            return


def _picture(image: Any) -> Image.Image:
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(
            f"The environment's render gives {pixels.dtype}{list(pixels.shape)}; "
            "return uint8 of shape [height, width, 3]."
        )
    return Image.fromarray(pixels).convert("RGB")


def _write_gif(file: Path, frames: list[Image.Image], fps: float) -> None:
    first, *rest = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)


def _write_mp4(file: Path, frames: list[Image.Image], fps: float) -> None:
    import imageio_ffmpeg

    options = {"fps": fps, "macro_block_size": 2, "output_params": ["-f", "mp4"]}
    video = imageio_ffmpeg.write_frames(str(file.resolve()), frames[0].size, **options)
    for content in [None, *(frame.tobytes() for frame in frames)]:
        video.send(content)
    video.close()
