"""Driving among replayed traffic, after SHAIL (Jamgochian et al. 2022, arXiv:2204.01922)."""

import functools
from typing import Any

from purerl.core import checks
from purerl.core.env import Env
from purerl.core.files import digest_of
from purerl.envs.tasks.driving.env import OBSERVATIONS, Driving
from purerl.envs.tasks.driving.generated import generate
from purerl.envs.tasks.driving.scene import Scene
from purerl.envs.tasks.driving.speeds import PREDICTORS, TargetSpeeds
from purerl.envs.tasks.driving.track_files import csv_files, read_recordings

MAX_PLAN_STEPS = 100


def make_driving(
    layout: str,
    scene_seed: Any = (0,),
    tracks: Any = None,
    observation: str = "compact",
    stop_on_collision: bool = True,
    max_episode_steps: int = 400,
    target_speeds: Any = (0, 1, 2, 4, 6, 8, 10),
    option_steps: Any = (5,),
    predictor: str | None = "circle",
    brake_steps: int = 5,
    abort: bool = True,
    plan_noise: float = 0.01,
    foresight_steps: int = 0,
    sees_progress: bool = False,
) -> Env:
    seeds = checks.one_or_more("scene_seed", scene_seed, checks.whole(0))
    plan_noise = checks.non_negative("plan_noise", plan_noise)
    driving = (
        checks.one_of(*OBSERVATIONS)("observation", observation),
        checks.flag("stop_on_collision", stop_on_collision),
        checks.count("max_episode_steps", max_episode_steps),
        checks.flag("sees_progress", sees_progress),
    )
    steps = checks.one_or_more("option_steps", option_steps, checks.count)
    brake_steps = checks.whole(0)("brake_steps", brake_steps)
    if max(steps) + brake_steps > MAX_PLAN_STEPS:
        raise ValueError(
            f"option_steps is {option_steps} and brake_steps {brake_steps}; "
            f"use at most {MAX_PLAN_STEPS} together."
        )
    foresight = checks.whole(0)("foresight_steps", foresight_steps)
    if foresight and not max(steps) < foresight <= MAX_PLAN_STEPS:
        raise ValueError(
            f"foresight_steps is {foresight}; use more than the longest of option_steps, which is "
            f"{max(steps)}, and at most {MAX_PLAN_STEPS}. 0 is off."
        )
    predictor = checks.optional(checks.one_of(*PREDICTORS))("predictor", predictor)
    if target_speeds is not None:
        target_speeds = checks.one_or_more("target_speeds", target_speeds, checks.non_negative)

    if tracks is None:
        env = Driving(_generated(layout, seeds), *driving)
    else:
        env = Driving(Scene(read_recordings(files := csv_files(tracks))), *driving)
        env.data_digest = digest_of(files)
    if target_speeds is None:
        return env
    return TargetSpeeds(
        env, target_speeds, steps, predictor, brake_steps, abort, plan_noise, foresight
    )


@functools.lru_cache(maxsize=8)
def _generated(layout: str, seeds: tuple[int, ...]) -> Scene:
    return Scene([generate(layout, seed) for seed in seeds])
