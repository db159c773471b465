"""The PPO settings that a task's makers tuned for it, as a config."""

import warnings
from typing import Any

from purerl.core.config import Config
from purerl.envs import ids
from purerl.experiment.configs.files import config_from
from purerl.experiment.configs.tuned.from_brax import from_brax
from purerl.experiment.configs.tuned.from_rsl_rl import from_rsl_rl

_TRANSLATORS = {"isaaclab": from_rsl_rl, "mjlab": from_rsl_rl, "playground": from_brax}


def tuned_config(env_id: str) -> Config:
    """A `PPOConfig` with the task's own tuned settings. No simulator is launched.

    They are those that Isaac Lab or mjlab registers for rsl_rl, or that MuJoCo Playground publishes
    for Brax. One warning names each that has no equal here. A task whose settings need code of its
    own, such as a model class, is refused with that reason.
    """
    return config_from(tuned_settings(env_id))


def tuned_settings(env_id: Any) -> dict[str, Any]:
    """As a config file would hold them."""
    suite, _, name = str(env_id).partition("/")
    if not isinstance(env_id, str) or suite not in _TRANSLATORS:
        raise ValueError(
            f"env is {env_id!r}, and tuned settings exist for the ids of "
            f"{', '.join(_TRANSLATORS)}; for another, start from a preset of `purerl list`."
        )
    ids.check_installed(env_id)
    adapter = ids.built_in(env_id)
    assert adapter is not None
    theirs = adapter.module.tuned_settings(name)
    try:
        fields, notes = _TRANSLATORS[suite](theirs)
    except ValueError as error:
        raise ValueError(f"The settings of {env_id} cannot be translated: {error}") from None
    if notes:
        listed = "".join(f"\n  {note}" for note in notes)
        warnings.warn(f"These settings of {env_id} have no equal in purerl:{listed}", stacklevel=3)
    return {"algorithm": "ppo", "env": env_id} | fields
