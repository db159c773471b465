"""Atari games in ale-py's vector environment, with the standard preprocessing."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.env import HostEnv, TimeStep
from purerl.core.rollout import TRAINING_REWARD, TRAINING_TERMINATED
from purerl.envs.hosts.gymnasium import GymnasiumEnv
from purerl.envs.suites.options import check_name, check_options, keywords, making

# Each would hide a game's score or its end, or step only some of the environments.
_FIXED = {"reward_clipping": False, "episodic_life": False, "life_loss_info": False}
_HIDDEN = "game", "batch_size", "autoreset_mode", "life_loss_info"
_STICKY = "repeat_action_probability"


def from_name(name: str, options: Mapping[str, Any]) -> HostEnv:
    """Takes the arguments of `AtariVectorEnv`."""
    from ale_py import roms, vector_env  # Here, since EnvPool's games need only `Arcade`.

    games = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    check_name("Atari", name, games)
    takes = {k: x for k, x in keywords(vector_env.AtariVectorEnv).items() if k not in _HIDDEN}
    check_options(f"atari/{name}", options, takes)
    arguments = {"num_envs": 1, **options}
    for option in ("num_envs", "img_height", "img_width", "stack_num", "frameskip"):
        arguments[option] = checks.count(option, arguments.get(option, takes[option]))
    checks.fraction(_STICKY, arguments.get(_STICKY, 0))
    with making(f"atari/{name}", options):
        env = vector_env.AtariVectorEnv(games[name], **arguments | _FIXED)
    return Arcade(
        GymnasiumEnv(env), *(options.get(x, True) for x in ("reward_clipping", "episodic_life"))
    )


class Arcade(HostEnv):
    """An episode is a whole game with its true score. Only what an agent learns from is changed.

    Args:
        game: It gives stacks of frames, and "lives" among its metrics.
        clips_rewards: Agents learn from each reward's sign.
        ends_with_lives: To agents, the loss of a life is a termination.
    """

    render_fps = 15

    def __init__(self, game: HostEnv, clips_rewards: bool, ends_with_lives: bool) -> None:
        self._game, self.num_envs = game, game.num_envs
        self.observation_space, self.action_space = game.observation_space, game.action_space
        self.stacks_frames = True
        extras: dict[str, Any] = {TRAINING_REWARD: np.float32} if clips_rewards else {}
        extras |= {TRAINING_TERMINATED: bool} if ends_with_lives else {}
        self.extras = {name: jax.ShapeDtypeStruct((), dtype) for name, dtype in extras.items()}

    def reset(self, seed: int) -> Any:
        self._lives = np.zeros(self.num_envs)
        self._obs = self._game.reset(seed % 2**30)  # It adds each row's number, in 32 bits.
        return self._obs

    def step(self, action: Any) -> tuple[Any, TimeStep]:
        self._obs, step = self._game.step(action)
        lives, self._lives = self._lives, step.metrics["lives"]
        training = {
            TRAINING_REWARD: np.sign(step.reward),
            TRAINING_TERMINATED: self._lives < lives,
        }
        extras = {**step.extras, **{name: training[name] for name in self.extras}}
        return self._obs, step.replace(extras=extras, metrics={})

    def render(self) -> np.ndarray:
        """The latest frame, as the agent sees it."""
        return self._obs[0, -1]

    def close(self) -> None:
        self._game.close()
